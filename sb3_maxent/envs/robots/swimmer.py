"""Gymnasium's Swimmer-v5 model, among walls that it collides with."""

import math
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_maxent.compilation import compile_cached
from sb3_maxent.envs.robots.bodies import Bodies
from sb3_maxent.validation.extras import import_optional_module

_SUBSTEPS, _RESET_NOISE = 4, 0.1
_ROBOTS_PER_THREAD = 4


class Swimmers(Bodies):
    """
    Observes the cosine and sine of its heading, its two joint angles and its five velocities. Swimmer-v5 gives the
    heading itself, which would leave the range that skills were trained on.
    """

    observation_size, seconds_per_step = 9, 0.04

    def __init__(self, count: int, walls: np.ndarray):
        super().__init__(count, walls)
        mujoco, rollout = import_optional_module("mujoco", "mujoco"), import_optional_module("mujoco.rollout", "mujoco")
        self._model, n_threads = _build_model(walls.tobytes()), _get_thread_count(count)
        self._thread_data = [mujoco.MjData(self._model) for _ in range(n_threads)]
        self._pool = rollout.Rollout(nthread=n_threads if n_threads > 1 else 0)
        # MuJoCo's full physics state: the time, five positions and five velocities.
        self._states = np.zeros((count, 11))

    def reset(self, row: int, generator: np.random.Generator) -> None:
        self._states[row] = 0, *generator.uniform(-_RESET_NOISE, _RESET_NOISE, 10)
        _unpack_states(self._states, np.array([row]), self.positions, self.headings, self.observations)

    def step(self, rows: np.ndarray, actions: np.ndarray) -> None:
        self._states[rows] = self.simulate_substeps(self._states.take(rows, 0), actions[:, None].repeat(_SUBSTEPS, 1))[
            :, -1
        ]
        _unpack_states(self._states, rows, self.positions, self.headings, self.observations)

    def simulate_substeps(self, states: np.ndarray, controls: np.ndarray) -> np.ndarray:
        """Return the states after each substep. One call steps every robot, on the pool's threads."""
        results = np.empty((len(states), _SUBSTEPS, states.shape[1]))
        inputs = [self._model] * len(states), self._thread_data, states, controls
        self._pool.rollout(*inputs, skip_checks=True, nstep=_SUBSTEPS, state=results)
        return results

    def get_outline(self, row: int) -> np.ndarray:
        return np.column_stack([_compute_link_ends(self._states[row], axis) for axis in (0, 1)])

    def close(self) -> None:
        if self._pool.rollout_ is not None:
            self._pool.close()


def _get_thread_count(count: int) -> int:
    if count < 2 * _ROBOTS_PER_THREAD:
        return 1
    import torch as th  # Deferred: a single robot may be in a worker, which must not import torch.

    return min(th.get_num_threads(), count // _ROBOTS_PER_THREAD)


@cache
def _build_model(walls: bytes) -> Any:
    mujoco = import_optional_module("mujoco", "mujoco")
    spec = mujoco.MjSpec.from_file(str(Path(gym.__file__).parent / "envs" / "mujoco" / "assets" / "swimmer.xml"))
    # swimmer.xml disables collisions. The links still pass through each other and the floor.
    for geom in spec.geoms:
        geom.conaffinity = int(geom.name != "floor")
    for low, high in np.frombuffer(walls).reshape(-1, 2, 2):
        box = {"pos": [*(low + high) / 2, 0], "size": [*(high - low) / 2, 1.5]}
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, contype=1, conaffinity=0, condim=1, **box)
    return spec.compile()


@compile_cached()
def _compute_link_ends(state: np.ndarray, axis: int) -> tuple[float, float, float, float]:
    """Return one coordinate of the front end, the two joints and the rear end. Each link has length 1."""
    angle = state[3] - axis * math.pi / 2
    joint_1 = state[1 + axis] + 0.5 * math.cos(angle)
    joint_2 = joint_1 - math.cos(angle + state[4])
    return joint_1 + math.cos(angle), joint_1, joint_2, joint_2 - math.cos(angle + state[4] + state[5])


@compile_cached()
def _unpack_states(
    states: np.ndarray, rows: np.ndarray, positions: np.ndarray, headings: np.ndarray, observations: np.ndarray
) -> None:
    for row in rows:
        for axis in range(2):
            front, joint_1, joint_2, rear = _compute_link_ends(states[row], axis)
            positions[row, axis] = (front + 2 * joint_1 + 2 * joint_2 + rear) / 6
        headings[row] = heading = states[row, 3]
        observations[row, 0], observations[row, 1] = math.cos(heading), math.sin(heading)
        observations[row, 2:] = states[row, 4:]
