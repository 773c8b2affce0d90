"""Rendering a rollout as an animated GIF."""

from pathlib import Path
from typing import Any

from sb3_maxent.atomic_files import open_atomically
from sb3_maxent.evaluation.sampling import sample_trajectories
from sb3_maxent.rollout.trajectories import TrajectoryCollector
from sb3_maxent.validation.extras import import_optional_module

_MAX_FRAMES = 250
_MIN_DURATION_MS = 20  # Browsers lengthen shorter frame durations.


def animate_rollout(
    model: Any,
    env: Any,
    path: str | Path,
    trajectory_length: int | None = None,
    deterministic: bool = False,
    seed: int | None = None,
) -> None:
    """
    Save a GIF of a trajectory in each member, in sequence. Steps are subsampled to at most 250 frames per member.

    :param env: one environment, or a function for it, with ``render_mode="rgb_array"``

    The other arguments are those of ``evaluate_exploration``.
    """
    if Path(path).suffix.lower() != ".gif":
        raise ValueError(f"path={str(path)!r}: a rollout is saved as a .gif file.")
    pil, frames, n_steps, duration_ms = import_optional_module("PIL.Image", "plot"), [], 0, 0.0

    def capture_frame(collector: TrajectoryCollector) -> None:
        nonlocal n_steps, duration_ms
        if (render_mode := collector.env.render_mode) != "rgb_array":
            raise ValueError(f"The environment has render_mode={render_mode!r}: make it with 'rgb_array'.")
        stride = -(-collector.length // _MAX_FRAMES)
        if n_steps % stride == 0:
            frames.append(pil.fromarray(collector.env.get_images()[0]).quantize(method=pil.Quantize.FASTOCTREE))
        n_steps += 1
        frame_rate = collector.env.get_attr("metadata", 0)[0].get("render_fps", 30)
        duration_ms = max(1000 * stride / frame_rate, _MIN_DURATION_MS)

    sample_trajectories(model, env, 1, 1, trajectory_length, None, deterministic, seed, capture_frame)
    with open_atomically(path) as file:
        frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=duration_ms, loop=0)
