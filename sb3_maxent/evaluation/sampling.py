"""Sampling new trajectories of any model, for evaluation and plots."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.common.policies import MlpPolicy
from sb3_maxent.envs.layouts import Layout
from sb3_maxent.envs.maze_layouts import MazeLayout
from sb3_maxent.rewards.groups import assign_members_round_robin
from sb3_maxent.rollout.actors import TransformedActor, make_actor
from sb3_maxent.rollout.algorithm import limit_threads
from sb3_maxent.rollout.features import FeatureSpec
from sb3_maxent.rollout.normalization import freeze_normalization, get_model_statistics, normalize_observations
from sb3_maxent.rollout.storage import Rollout
from sb3_maxent.rollout.trajectories import TrajectoryCollector
from sb3_maxent.spaces.actions import UNBOUNDED
from sb3_maxent.spaces.checks import check_spaces_match
from sb3_maxent.validation.arguments import check_count
from sb3_maxent.vec_env.batch import EnvIdOrFactory, is_id_or_factory, make_env_batch
from sb3_maxent.vec_env.conversion import CPU, AnyEnv, convert_to_vec_env
from sb3_maxent.wrappers.horizon import has_env_attribute

_MAX_ENVS = 50


@dataclass
class TrajectorySample:
    """
    A rollout of fresh trajectories, with what evaluation and plots need to interpret it.

    :param layout: of the built-in gridworld, if the features are its coordinates
    :param maze: likewise for Maze2d
    """

    rollout: Rollout
    collector: TrajectoryCollector
    layout: Layout | None = None
    maze: MazeLayout | None = None

    @cached_property
    def features(self) -> np.ndarray:
        return self.rollout.features.double().numpy(force=True)

    def get_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's lowest and highest value: the space's where it is bounded, and otherwise those observed."""
        columns = self.features.reshape(-1, self.features.shape[-1]).T
        observed = np.array([[column.min(), column.max()] for column in columns]).T
        declared = self.collector.features.get_bounds()
        low, high = observed if declared is None else np.where(np.abs(declared) < UNBOUNDED, declared, observed)
        return low, high


def sample_trajectories(
    model: Any,
    env: AnyEnv | EnvIdOrFactory,
    n_trajectories: int,
    group_size: int,
    length: int | None,
    features: FeatureSpec,
    deterministic: bool,
    seed: int | None,
    on_step: Callable[[TrajectoryCollector], None] | None = None,
) -> TrajectorySample:
    """
    At least ``n_trajectories`` of each member; in total, if the members cannot be pinned.

    :param on_step: called after each step

    The other arguments are those of ``evaluate_exploration``.
    """
    check_count("n_trajectories", n_trajectories)
    length = getattr(model, "trajectory_length", None) if length is None else length
    if length is not None:
        check_count("trajectory_length", length)
    features = getattr(model, "entropy_features", None) if features is None else features
    base_seed, policy = int(np.random.default_rng(seed).integers(2**30)), getattr(model, "policy", model)

    with open_vec_env(env, min(n_trajectories, _MAX_ENVS)) as vec_env, ExitStack() as stack:
        stack.enter_context(th.random.fork_rng(devices=[]))
        th.default_generator.manual_seed(base_seed)
        actor, device = make_actor(model, vec_env.action_space, deterministic), CPU
        if isinstance(policy, MlpPolicy):
            check_spaces_match(policy, vec_env)
            device = policy.device
            stack.enter_context(limit_threads(policy))
        if (statistics := stack.enter_context(freeze_normalization(get_model_statistics(model), vec_env))) is not None:
            actor = TransformedActor(actor, partial(normalize_observations, statistics))
        collector = TrajectoryCollector(vec_env, features, length, device)
        stack.callback(collector.unpin_members)
        members: list[int | None] = [None] * n_trajectories
        if (weights := collector.member_weights) is not None:
            members = [
                *assign_members_round_robin(
                    weights, n_trajectories * int(np.count_nonzero(weights)), group_size, epoch=0
                )
            ]
        members += [None] * (-len(members) % vec_env.num_envs)
        step_callback = None if on_step is None else lambda *_: not on_step(collector)
        rollout = collector.collect(members, actor, base_seed, group_size, step_callback)
        layout = vec_env.get_attr("layout", 0)[0] if has_env_attribute(vec_env, "layout") else None

    assert rollout is not None
    bounds: Any = collector.features.get_bounds() if features is None else None
    # The layout applies only if the observations are still its coordinates after all wrappers.
    if isinstance(layout, Layout) and np.array_equal(bounds, layout.half_width * np.array([[-1, -1], [1, 1]])):
        return TrajectorySample(rollout, collector, layout)
    if isinstance(layout, MazeLayout) and np.array_equal(bounds, [(0, 0), layout.free_cells.shape]):
        return TrajectorySample(rollout, collector, maze=layout)
    return TrajectorySample(rollout, collector)


@contextmanager
def open_vec_env(env: AnyEnv | EnvIdOrFactory, n_envs: int) -> Iterator[VecEnv]:
    """Wrap ``env`` as for training. For an id or a factory, ``n_envs`` copies are built, and closed afterwards."""
    with closing(make_env_batch(env, n_envs)) if is_id_or_factory(env) else nullcontext(env) as opened_env:
        yield convert_to_vec_env(opened_env, monitor_wrapper=False)  # type: ignore[arg-type]
