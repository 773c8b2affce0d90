"""Evaluation of skill diversity by mutual information."""

import math
import os
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from numpy.typing import ArrayLike

from sb3_maxent.evaluation.sampling import open_vec_env
from sb3_maxent.evaluation.score_callback import ScoreCallback
from sb3_maxent.rollout.collection import Actor, Decision, RolloutState, collect_rollout
from sb3_maxent.rollout.features import EntropyFeatures, FeatureSpec
from sb3_maxent.rollout.normalization import convert_keeping_frames, freeze_normalization
from sb3_maxent.skills import information
from sb3_maxent.skills.controller import Controller
from sb3_maxent.skills.frozen import read_skills
from sb3_maxent.skills.skill_rewards import SkillFeatures
from sb3_maxent.spaces.observations import convert_to_arrays
from sb3_maxent.validation.arguments import check_count, convert_numpy_scalars
from sb3_maxent.vec_env.conversion import CPU
from sb3_maxent.vec_env.tensor_env import StepResult, TensorVecEnv, get_vec_normalize
from sb3_maxent.wrappers.horizon import find_horizon

_MAX_ENVS = 120


@dataclass(frozen=True)
class SkillResult:
    """
    :param mutual_information: between skill and cell, in nats; fitted on half of the episodes, scored on the rest
    :param tracks: the features after each step, (skills, episodes, steps, d); NaN after the end of an episode
    """

    mutual_information: float
    tracks: np.ndarray

    @property
    def ends(self) -> np.ndarray:
        """The mean final features of each skill's episodes, shape (skills, d)."""
        last_indices = np.isfinite(self.tracks[..., :1]).sum(axis=2, keepdims=True) - 1
        return np.take_along_axis(self.tracks, last_indices, axis=2)[:, :, 0].mean(axis=1)

    def __str__(self) -> str:
        return f"mutual information {self.mutual_information:.2f} of {math.log(len(self.tracks)):.2f} nats"


@convert_numpy_scalars
def evaluate_skills(
    skills: Any,
    env: Any,
    n_episodes: int = 200,
    cell_size: ArrayLike | None = None,
    mi_features: FeatureSpec = None,
    episode_length: int | None = None,
    seed: int | None = None,
) -> SkillResult:
    """
    :param skills: as for ``SkillWrapper``
    :param env: an id, a factory, an environment, a VecEnv or a VectorEnv
    :param n_episodes: the number of episodes per skill
    :param cell_size: as for ``SnnSkills``; likewise ``mi_features``. By default the model's.
    :param episode_length: by default the environment's time limit
    """
    check_count("n_episodes", n_episodes, 2)
    if isinstance(skills, str | os.PathLike):
        skills = read_skills(skills)
    mi_features = getattr(skills, "mi_features", None) if mi_features is None else mi_features
    cell_size = getattr(skills, "cell_size", None) if cell_size is None else cell_size
    with open_vec_env(env, min(6 * n_episodes, _MAX_ENVS)) as vec_env, ExitStack() as stack:
        length: Any = episode_length or find_horizon(vec_env)
        check_count("episode_length", length)
        controller = Controller.from_env(vec_env, skills, 1, None, False)
        members, statistics = controller.skills.members, controller.skills.members[0].statistics
        if any(member.statistics != statistics for member in members[1:]) and get_vec_normalize(vec_env):
            raise ValueError("The skills have different VecNormalize statistics: pass the environment without it.")
        if stack.enter_context(freeze_normalization(statistics, vec_env)) is None:
            members[:] = [m._replace(statistics=None) if m.statistics == statistics else m for m in members]
        tensor_env, generator = convert_keeping_frames(vec_env, CPU), np.random.default_rng(seed)
        n_skills, features = controller.skills.n_skills, SkillFeatures(tensor_env.raw_observation_space, mi_features)
        batches = []
        for offset in range(0, n_skills * n_episodes, vec_env.num_envs):
            actor = _FixedSkillActor(controller, (offset + np.arange(vec_env.num_envs)) // n_episodes % n_skills)
            batch_seed = int(generator.integers(2**30))
            batches.append(_collect_skill_trajectories(tensor_env, actor, length, batch_seed, features))
    tracks = np.concatenate(batches)[: n_skills * n_episodes].reshape(n_skills, n_episodes, length, -1)
    skill_indices, episode_indices, _ = indices = np.isfinite(tracks[..., 0]).nonzero()
    cells = information.find_cells(tracks[indices], features.is_categorical, cell_size, n_skills)
    is_held_out = episode_indices % 2 == 1
    return SkillResult(information.estimate_held_out_information(cells, skill_indices, is_held_out, n_skills), tracks)


class SkillEvalCallback(ScoreCallback):
    """As ``ExplorationEvalCallback``, but the score is the mutual information from ``evaluate_skills``."""

    evaluate_model = staticmethod(evaluate_skills)
    score_names = ("mutual_information",)
    protocol_arguments = ("mi_features", "cell_size")


@dataclass
class _FixedSkillActor:
    controller: Controller
    skills: np.ndarray

    def begin(self, seeds: range, n_steps: int) -> None:
        self._act = self.controller.start_skills(self.skills, np.random.default_rng([seeds.start, 1]))

    def act(self, state: RolloutState, action_masks: th.Tensor) -> Decision:
        actions = self._act(self.controller.get_agent_view(convert_to_arrays(state.observations)), action_masks)
        return Decision(th.from_numpy(actions), {})


def _collect_skill_trajectories(
    env: TensorVecEnv, actor: Actor, length: int, seed: int, features: EntropyFeatures
) -> np.ndarray:
    """The features of each environment's first episode, shape (n, length, d), padded with NaN."""
    running_rows = set(range(env.num_envs))

    def has_running_episode(decision: Decision, step: StepResult) -> bool:
        running_rows.difference_update(step.ended_rows)
        return bool(running_rows)

    state = RolloutState.from_reset(env, seed)
    rollout = collect_rollout(env, actor, state, length, seed, has_running_episode, features)
    is_first_episode = (rollout.episode_starts.cumsum(dim=0) == 1) & rollout.valid
    masked_features = th.where(is_first_episode[..., None], rollout.features.double(), th.nan).swapaxes(0, 1).numpy()
    return np.pad(masked_features, [(0, 0), (0, length - rollout.shape[0]), (0, 0)], constant_values=np.nan)
