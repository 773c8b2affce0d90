"""Plots of the states that a model visits, with one panel per member."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sb3_maxent.evaluation.sampling import TrajectorySample, sample_trajectories
from sb3_maxent.plotting.figures import make_panels, save_figure
from sb3_maxent.rollout.features import FeatureSpec
from sb3_maxent.validation.extras import import_optional_module

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_PANELS = 40


def plot_visitation(
    model: Any,
    env: Any,
    path: str | Path | None = None,
    n_trajectories: int = 100,
    bins: int = 40,
    trajectory_length: int | None = None,
    entropy_features: FeatureSpec = None,
    deterministic: bool = False,
    seed: int | None = None,
) -> "Figure":
    """
    Heatmaps of the first two entropy features; one feature is drawn against time. Unvisited cells are white.

    :param path: of the output image, or None to skip saving
    :param n_trajectories: per member
    :param bins: along each axis

    The other arguments are those of ``evaluate_exploration``.
    """
    colors = import_optional_module("matplotlib.colors", "plot")
    batch = sample_trajectories(model, env, n_trajectories, 1, trajectory_length, entropy_features, deterministic, seed)
    figure, panels, points, limits = _make_member_panels(batch)
    color_norm = colors.LogNorm(vmin=0.03, vmax=30)
    for member, axes in panels.items():
        visits = points[batch.rollout.member_ids.numpy(force=True) == member]
        counts, x_edges, y_edges = np.histogram2d(visits[:, 0], visits[:, 1], bins=bins, range=limits)
        relative_counts = np.ma.masked_equal(counts.T, 0) / counts[counts > 0].mean()
        mesh = axes.pcolormesh(x_edges, y_edges, relative_counts, norm=color_norm, cmap="viridis")
    figure.colorbar(mesh, ax=list(panels.values()), label="visits ÷ mean of visited cells", shrink=0.85)
    return save_figure(figure, path)


def plot_trajectories(
    model: Any,
    env: Any,
    path: str | Path | None = None,
    n_trajectories: int = 5,
    trajectory_length: int | None = None,
    entropy_features: FeatureSpec = None,
    deterministic: bool = False,
    seed: int | None = None,
) -> "Figure":
    """A line for each episode, with a marker at its first state. The arguments are those of ``plot_visitation``."""
    batch = sample_trajectories(model, env, n_trajectories, 1, trajectory_length, entropy_features, deterministic, seed)
    figure, panels, points, _ = _make_member_panels(batch)
    members, episode_starts = (x.numpy(force=True) for x in (batch.rollout.member_ids, batch.rollout.episode_starts))
    for column in range(members.shape[1]):
        for steps in np.split(np.arange(len(members)), np.flatnonzero(episode_starts[:, column])[1:]):
            if (axes := panels.get(members[steps[0], column])) is not None:
                axes.plot(*points[steps, column].T, marker="o", markevery=[0], markersize=4, linewidth=0.6, alpha=0.8)
    return save_figure(figure, path)


def _make_member_panels(batch: TrajectorySample) -> tuple["Figure", dict[int, "Axes"], np.ndarray, np.ndarray]:
    """The figure, each member's axes with its walls drawn, the (T, n, 2) points to draw, and their (2, 2) limits."""
    points = batch.features[..., :2]
    limits = np.array(batch.get_bounds()).T[:2]
    labels = ["x", "y"] if batch.layout or batch.maze else ["feature 0", "feature 1"]
    if points.shape[-1] == 1:
        steps = np.broadcast_to(np.arange(len(points))[:, None, None], points.shape)
        points, limits = np.concatenate([steps, points], axis=-1), np.array([[0, len(points)], limits[0]])
        labels = ["step", "feature 0"]
    limits[limits[:, 0] == limits[:, 1]] += (-0.5, 0.5)

    members = [member for member in batch.rollout.member_ids.unique().tolist() if member >= 0][:_MAX_PANELS]
    figure, all_axes = make_panels(len(members))
    for member, axes in zip(members, all_axes, strict=True):
        axes.set(xlim=limits[0], ylim=limits[1], xlabel=labels[0], ylabel=labels[1])
        axes.locator_params(nbins=4)
        name = batch.collector.get_member_name(member)
        if len(batch.collector.member_labels) > 1:
            axes.set_title(f"member {name}" if name.isdigit() else name, parse_math=False)
        if batch.layout is not None:
            wall_mask = np.ma.masked_equal(batch.layout.walls[member].T.astype(float), 0)
            axes.imshow(wall_mask, origin="lower", extent=limits.ravel(), cmap="Greys", vmin=0, vmax=2.2, zorder=3)
        if batch.maze is not None:
            axes.plot(*batch.maze.list_wall_segments().T, color="black", linewidth=1.5, zorder=3)
            axes.set_aspect("equal")
    return figure, dict(zip(members, all_axes, strict=True)), points, limits
