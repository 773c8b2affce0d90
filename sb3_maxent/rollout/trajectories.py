"""Collecting seeded trajectories, and assigning their steps to members."""

from collections.abc import Hashable, Sequence

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.rollout.collection import Actor, Decision, RolloutState, StepHook, collect_rollout
from sb3_maxent.rollout.features import EntropyFeatures, FeatureSpec
from sb3_maxent.rollout.member_labels import bin_labels, is_randomized, make_hashable
from sb3_maxent.rollout.storage import Rollout
from sb3_maxent.vec_env.conversion import convert_to_tensor_env
from sb3_maxent.vec_env.tensor_env import StepResult
from sb3_maxent.wrappers.horizon import find_horizon
from sb3_maxent.wrappers.members import find_member_weights


class TrajectoryCollector:
    """
    A trajectory is a fixed number of steps. It starts at a reset, and continues with the next episode if one ends.

    :param length: steps in a trajectory; by default the environment's episode limit
    :param known_labels: the recurring values of ``info["member"]`` so far, to which new ones are appended
    :param embed_images: as for ``EntropyFeatures``
    :ivar member_labels: of the latest batch's members: ``known_labels``, or the ranges of binned labels
    :ivar state: at the end of the latest rollout
    """

    state: RolloutState

    def __init__(
        self,
        env: VecEnv,
        features: FeatureSpec,
        length: int | None,
        device: th.device,
        known_labels: list[Hashable] | None = None,
        embed_images: bool = True,
    ):
        if (length := length or find_horizon(env)) is None:
            raise ValueError("The environment has no episode limit: pass trajectory_length, or wrap it in a TimeLimit.")
        self.env, self.length, self.tensor_env = env, length, convert_to_tensor_env(env, device)
        self.features = EntropyFeatures(self.tensor_env.raw_observation_space, features, embed_images=embed_images)
        self.member_labels = self._known_labels = [] if known_labels is None else known_labels
        self.member_weights = find_member_weights(env)
        self._member_names: Sequence[str] = ()
        self._pinned_members: list[int | None] = [None] * env.num_envs
        if self.member_weights is not None:
            self._member_names = env.get_attr("member_names", 0)[0]
            self.member_labels[:] = range(len(self._member_names))

    @property
    def has_binned_members(self) -> bool:
        return self.member_labels is not self._known_labels

    def get_member_name(self, member: int) -> str:
        return self._member_names[member] if member < len(self._member_names) else str(self.member_labels[member])

    def pin_members(self, members: Sequence[int | None]) -> None:
        """Set each environment's member from its next reset on. None draws it by weight."""
        for row, member in enumerate(members):
            if member != self._pinned_members[row]:
                self.env.env_method("pin_member", member, indices=row)
        self._pinned_members = list(members)

    def unpin_members(self) -> None:
        self.pin_members([None] * self.env.num_envs)

    def collect(
        self,
        planned_members: Sequence[int | None],
        actor: Actor,
        seed: int,
        group_size: int,
        on_step: StepHook | None = None,
        n_steps: int | None = None,
        state: RolloutState | None = None,
    ) -> Rollout | None:
        """
        Collect a trajectory for each of ``planned_members``, in rounds of one per environment.

        :param seed: of the first trajectory; the others count up from it
        :param n_steps: collect only this many steps of a single round
        :param state: continue these trajectories instead of resetting
        :return: None if ``on_step`` stopped collection before the last step
        """
        env, n_steps, rollouts, label_indices = self.tensor_env, n_steps or self.length, [], dict[Hashable, int]()
        for first in range(0, len(planned_members), env.num_envs):
            self.pin_members(planned_members[first : first + env.num_envs])
            self.state = state or RolloutState.from_reset(env, seed + first)
            tracker = _LabelTracker(self, n_steps, label_indices, on_step)
            rollouts.append(collect_rollout(env, actor, self.state, n_steps, seed + first, tracker, self.features))
            if tracker.was_stopped and (rollouts[-1].shape[0] < n_steps or first + env.num_envs < len(planned_members)):
                return None
            rollouts[-1].member_ids = th.from_numpy(tracker.step_labels)
        rollout = Rollout.concatenate(rollouts)
        members = self._assign_members(list(label_indices), rollout.member_ids.numpy(), group_size)
        rollout.member_ids = th.where(rollout.valid, th.from_numpy(members).to(env.device), -1)
        return rollout

    def _assign_members(self, labels: list[Hashable], step_labels: np.ndarray, group_size: int) -> np.ndarray:
        """Convert indices into this batch's ``labels`` to indices into ``member_labels``."""
        if self.member_weights is None and is_randomized(labels, step_labels):
            ranges, members = bin_labels(labels, step_labels, group_size)
            self.member_labels = [*ranges]
            return members
        indices = {label: index for index, label in enumerate(map(make_hashable, self._known_labels))}
        members = np.array([indices.setdefault(label, len(indices)) for label in labels])[step_labels]
        self._known_labels[:] = indices
        self.member_labels = self._known_labels
        return members


class _LabelTracker:
    """A step hook that labels each episode with ``info["member"]`` of its last step, or else of its reset."""

    def __init__(
        self, collector: TrajectoryCollector, n_steps: int, label_indices: dict[Hashable, int], on_step: StepHook | None
    ):
        self._env, self._label_indices, self._on_step = collector.tensor_env, label_indices, on_step
        self.step_labels = np.empty((n_steps, self._env.num_envs), dtype=np.int64)
        self._start_steps, self._reset_infos = [0] * self._env.num_envs, list(self._env.reset_infos)
        self._step_count, self.was_stopped = 0, False

    def __call__(self, decision: Decision, step: StepResult) -> bool:
        self._step_count += 1
        for row in range(self._env.num_envs) if self._step_count == len(self.step_labels) else step.ended_rows:
            label = make_hashable(step.infos[row].get("member", self._reset_infos[row].get("member", 0)))
            index = self._label_indices.setdefault(label, len(self._label_indices))
            self.step_labels[self._start_steps[row] : self._step_count, row] = index
            self._start_steps[row], self._reset_infos[row] = self._step_count, self._env.reset_infos[row]
        self.was_stopped = self._on_step is not None and not self._on_step(decision, step)
        return not self.was_stopped
