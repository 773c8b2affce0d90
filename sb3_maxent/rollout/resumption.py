"""Returning to the middle of seeded trajectories, after an interruption or in a loaded model."""

from typing import TypedDict

import numpy as np
import torch as th

from sb3_maxent.rollout.collection import RolloutState
from sb3_maxent.rollout.normalization import freeze_normalization
from sb3_maxent.rollout.trajectories import TrajectoryCollector


class TrajectoryLog(TypedDict):
    """Unfinished trajectories, one per environment. ``actions`` has an entry of shape (n, ...) for each step."""

    seed: int
    members: list[int | None]
    actions: list[np.ndarray]
    policy_states: np.ndarray | None


def replay_trajectories(collector: TrajectoryCollector, log: TrajectoryLog) -> RolloutState:
    """Reset with the logged seed and repeat the logged actions. The state is exact if seeds determine the episodes."""
    env = collector.tensor_env
    collector.pin_members(log["members"])
    with freeze_normalization(None, collector.env):
        state = RolloutState.from_reset(env, log["seed"])
        for actions in log["actions"]:
            state.advance(env.step(th.as_tensor(actions, device=env.device)))
    state.policy_states = th.tensor(log["policy_states"], device=env.device)
    return state
