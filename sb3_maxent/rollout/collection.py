"""The step loop that training, evaluation, plots and replay share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import torch as th

from sb3_maxent.rollout.features import EntropyFeatures
from sb3_maxent.rollout.storage import Rollout, RolloutRecorder
from sb3_maxent.spaces.checks import check_finite_observations
from sb3_maxent.spaces.observations import Observations
from sb3_maxent.vec_env.tensor_env import StepResult, TensorVecEnv


@dataclass
class RolloutState:
    """
    Where collection continues from.

    :param started_rows: the indices at which ``episode_starts`` is set
    :param policy_states: after the latest step, and not yet cleared for new episodes; None before the first step
    :param step_count: since the state was created
    """

    observations: Observations
    episode_starts: th.Tensor
    started_rows: list[int]
    policy_states: th.Tensor | None = None
    step_count: int = 0

    @classmethod
    def from_reset(cls, env: TensorVecEnv, seed: int | None = None) -> Self:
        return cls(env.reset(seed), th.ones(env.num_envs, dtype=th.bool, device=env.device), list(range(env.num_envs)))

    def advance(self, step: StepResult) -> None:
        if step.ended_rows or self.started_rows:
            self.episode_starts = step.terminated | step.truncated
        self.observations, self.started_rows = step.observations, step.ended_rows
        self.step_count += 1


class Decision(NamedTuple):
    """
    :param clipped_actions: in the shape and bounds of the action space; valid until the actor's next step
    :param records: this step's values for fields of ``Rollout``, which no later step modifies
    """

    clipped_actions: th.Tensor
    records: dict[str, Observations]


class Actor(Protocol):
    def begin(self, seeds: range, n_steps: int) -> None:
        """Prepare the randomness of ``n_steps`` steps, with one seed for each environment."""

    def act(self, state: RolloutState, action_masks: th.Tensor) -> Decision:
        """Choose the next actions, and advance ``state.policy_states``."""


type StepHook = Callable[[Decision, StepResult], bool]


def collect_rollout(
    env: TensorVecEnv,
    actor: Actor,
    state: RolloutState,
    n_steps: int,
    seed: int,
    on_step: StepHook | None = None,
    features: EntropyFeatures | None = None,
) -> Rollout:
    """
    Take ``n_steps`` steps in each environment, and update ``state`` in place.

    :param seed: of the first environment's actions; the others count up from it
    :param on_step: called after each step. If it returns False, the rollout ends there.
    :param features: read from each reached state
    """
    actor.begin(range(seed, seed + env.num_envs), n_steps)
    check_finite_observations(state.observations)
    recorder = RolloutRecorder(n_steps)
    for _ in range(n_steps):
        action_masks = env.get_action_masks()
        decision = actor.act(state, action_masks)
        step = env.step(decision.clipped_actions)
        check_finite_observations(step.observations)
        values: dict[str, Observations] = {"rewards": step.rewards, "terminated": step.terminated, "valid": step.valid}
        values |= {"episode_starts": state.episode_starts, "action_masks": action_masks}
        if features is not None:
            values["features"] = features(step.raw_observations, step.infos)
        recorder.append(values | decision.records)
        state.advance(step)
        if on_step is not None and not on_step(decision, step):
            break
    rollout = recorder.get_rollout()
    if features is not None:
        features.check_finite(rollout.features)
    return rollout
