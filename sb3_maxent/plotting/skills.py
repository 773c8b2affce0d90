"""A plot of each skill's trajectories."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sb3_maxent.plotting.figures import make_panels, save_figure
from sb3_maxent.skills.evaluation import evaluate_skills

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_skills(skills: Any, env: Any, path: str | Path | None = None, n_episodes: int = 20, **kwargs: Any) -> "Figure":
    """
    Plot each episode's first two features, colored by its skill; or a single feature against time.

    :param kwargs: for ``evaluate_skills``
    """
    figure, [axes] = make_panels(1, (4.2, 4.0))
    plot_skill_trajectories(axes, evaluate_skills(skills, env, n_episodes, **kwargs).tracks)
    figure.legend(loc="outside right center", title="skill", frameon=False)
    return save_figure(figure, path)


def plot_skill_trajectories(axes: Any, tracks: np.ndarray) -> None:
    """:param tracks: as in ``SkillResult``"""
    for skill, episodes in enumerate(tracks):
        x, y = (np.arange(episodes.shape[1]), episodes[..., 0].T) if episodes.shape[-1] == 1 else episodes[..., :2].T
        axes.plot(x, y, color=f"C{skill}", alpha=0.4, linewidth=0.8)
        axes.plot([], [], color=f"C{skill}", label=str(skill))
    axes.set(**({"xlabel": "step", "ylabel": "feature"} if tracks.shape[-1] == 1 else {"xlabel": "x", "ylabel": "y"}))
    if tracks.shape[-1] > 1 and 0.2 < np.divide(*np.nanstd(tracks[..., :2], axis=(0, 1, 2)) + 1e-9) < 5:
        axes.set_aspect("equal", "datalim")
