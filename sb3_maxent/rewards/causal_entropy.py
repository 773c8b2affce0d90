"""The causal reward, which needs only earlier states and therefore suits short rollouts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_maxent.entropy.causal import compute_causal_terms
from sb3_maxent.rewards.estimate import MAX_STANDARDIZED_REWARD, EntropyEstimate
from sb3_maxent.rewards.groups import Group
from sb3_maxent.rewards.particles import prepare_particles
from sb3_maxent.rewards.state_encoder import EncodedStates, StateEncoder
from sb3_maxent.rollout.features import EntropyFeatures
from sb3_maxent.rollout.storage import Rollout

# In units of a feature's standard deviation. With a lower value, exact repeats would dominate the rewards' variance.
_RESOLUTION = 1e-3
HISTORY_LENGTHS = (1, 4, 16)
_MAX_TERMINATION_COST = 60.0
_MAX_POOLED_ENVS = 32
_POOLED_WEIGHT = 0.5
_CONTENTS_WEIGHT, _NEW_CONTENTS_REWARD = 1.5, 5.0
_MIN_CONTENTS_COUNT, _MIN_CONTENTS_WINDOW_LENGTH = 12, 200
_WINDOW_LENGTH_LIMITS = (100, 2000)


def get_default_window_length(trajectory_length: int) -> int:
    """Short episodes are pooled, so that they are also rewarded for differing. The upper limit bounds a step's cost."""
    return int(np.clip(trajectory_length, *_WINDOW_LENGTH_LIMITS))


def compute_termination_reward(termination_rate: float, categories: np.ndarray | None) -> float:
    """
    In standard deviations of the reward. Terminating is penalized when it is frequent. With counts, the cost is limited
    by the visits per distinct state, so that it is low where resets bring new states. With distances, a reset itself
    loses much reward, so terminating is rewarded while it is rare.

    :param termination_rate: mean terminations per window
    :param categories: (W, n) the windows' states; None if some features are continuous
    """
    if categories is None:
        return max(30 * (3 - termination_rate), -_MAX_TERMINATION_COST)
    pooled = categories[:, :_MAX_POOLED_ENVS]
    visits_per_state = pooled.size / len(np.unique(pooled))
    return max(-50 * termination_rate, 1 - 2 * visits_per_state, -_MAX_TERMINATION_COST)


def compute_pooled_rewards(categories: np.ndarray, member_ids: np.ndarray, step_count: int) -> np.ndarray:
    """
    −log(n / m) for each of the last ``step_count`` steps, where n counts its state in the earlier steps of all windows
    of its member. It is centered by m, the geometric mean of n, so that it does not drift as the windows fill.

    :param categories: (W, n) labels from −1, like ``member_ids``
    """
    labels = np.unique((member_ids + 1) * (categories.max() + 2) + categories, return_inverse=True)[1]
    counts = np.bincount(labels[:-step_count].ravel(), minlength=labels.max() + 1)
    log_counts = np.log1p(counts[labels[-step_count:]])
    return log_counts.mean() - log_counts


class Window(NamedTuple):
    """The latest steps of each environment, as arrays of shape (W, n, ...)."""

    features: np.ndarray
    member_ids: np.ndarray
    terminated: np.ndarray
    rewards: np.ndarray
    information: np.ndarray


@dataclass
class CausalEstimate(EntropyEstimate[Group]):
    """
    Each group holds one environment's steps of one member, and has the entropy of that member's steps in the window.

    :param window: after the rollout
    """

    window: Window
    termination_reward: float

    def compute_rewards(self) -> np.ndarray:
        rewards = self._standardized_rewards + self.termination_reward * self.window.terminated
        return rewards.ravel()[-len(self.particles.points) :]

    def compute_reward_history(self, shape: tuple[int, int]) -> np.ndarray:
        """The means of the last 1, 4 and 16 rewards. They tell a critic whether the current states were visited."""
        rewards, count = self._standardized_rewards, shape[0] + 1
        sums = np.pad(rewards, ((HISTORY_LENGTHS[-1] + 1, 0), (0, 0))).cumsum(axis=0)
        return np.stack([(sums[-count:] - sums[:-length][-count:]) / length for length in HISTORY_LENGTHS], axis=2)

    @cached_property
    def _standardized_rewards(self) -> np.ndarray:
        """(W, n), with the statistics of the window."""
        members, rewards = self.window.member_ids.ravel() + 1, self.window.rewards.ravel()
        means = np.bincount(members, rewards) / np.maximum(np.bincount(members), 1)
        rewards = np.where(members > 0, rewards - means[members], 0)
        rewards = rewards.reshape(self.window.rewards.shape) / (rewards.std() + 1e-8)
        return np.clip(rewards, -MAX_STANDARDIZED_REWARD, MAX_STANDARDIZED_REWARD)


class CausalEntropyReward:
    """
    Each environment has a sliding window of its latest states. It extends across resets: a window that is cleared at
    each reset would reward ending episodes.

    :param member_weights: the class' weights, if its members can be pinned
    :param state: from ``get_state``
    """

    def __init__(
        self,
        features: EntropyFeatures,
        action_space: spaces.Space,
        window_length: int,
        k: int,
        member_weights: np.ndarray | None = None,
        state: dict[str, Any] | None = None,
    ):
        self.window_length, self.k, self.member_weights = window_length, k, member_weights
        self.encoder = StateEncoder(features, action_space, state and state["encoder"])
        self._window = Window(**state["window"]) if state else None

    def get_state(self) -> dict[str, Any] | None:
        """Built-in types and arrays only, which later calls do not modify."""
        return self._window and {"encoder": self.encoder.get_state(), "window": self._window._asdict()}

    def estimate_rollout(self, rollout: Rollout, rng: np.random.Generator) -> CausalEstimate:
        """Estimate the entropies, and append ``rollout`` to the windows."""
        member_ids, terminated = rollout.member_ids.numpy(force=True), rollout.terminated.numpy(force=True)
        estimate = self.estimate_entropies(self.encoder.encode(rollout, rng), member_ids, terminated)
        self._window = estimate.window
        return estimate

    def estimate_entropies(
        self, states: EncodedStates, member_ids: np.ndarray, terminated: np.ndarray
    ) -> CausalEstimate:
        """
        For steps that follow the windows, which stay unchanged.

        :param states: that each step reached
        :param member_ids: (T, n), with −1 for an invalid step
        """
        features, step_count, row_count = states.values, len(member_ids), member_ids.size
        steps = Window(features, member_ids, terminated, *np.zeros((2, 0, member_ids.shape[1])))
        window = Window(*map(np.concatenate, zip(self._window, steps, strict=True))) if self._window else steps
        features, members, terminated = window[:3]
        particles = prepare_particles(features.reshape(members.size, -1), states.is_categorical, states.is_integer)
        points = th.from_numpy(particles.points.reshape(*members.shape, particles.points.shape[1]))
        categories = th.from_numpy(np.where(members >= 0, particles.categories.reshape(members.shape), -1))
        terms = compute_causal_terms(points, categories, step_count, self.window_length, self.k, _RESOLUTION)
        rewards = terms.rewards.numpy()
        if self._counts_contents(features):
            # Rearranging objects gives endless new views, but only progress changes which objects are in view.
            contents = th.from_numpy(np.where(members >= 0, features[..., 1], -1))
            counted = compute_causal_terms(points, contents, step_count, self.window_length, 1, 0).rewards.numpy()
            rewards = rewards + _CONTENTS_WEIGHT * counted + _NEW_CONTENTS_REWARD * (counted == 0)
        elif not points.shape[2] and not self.encoder.has_contents:
            rewards = rewards + _POOLED_WEIGHT * compute_pooled_rewards(categories.numpy(), members, step_count)
        rewards = np.vstack([window.rewards, rewards])
        information = np.vstack([window.information, terms.information.numpy() + particles.log_unit_volume])
        kept_count = max(self.window_length, step_count)
        window = Window(*(array[-kept_count:] for array in (features, members, terminated, rewards, information)))

        latest = particles._replace(points=particles.points[-row_count:], categories=particles.categories[-row_count:])
        rate = window.terminated.mean() * self.window_length
        termination_reward = compute_termination_reward(rate, None if points.shape[2] else categories.numpy())
        return CausalEstimate(latest, _make_groups(member_ids, window), self.member_weights, window, termination_reward)

    def _counts_contents(self, features: np.ndarray) -> bool:
        """They only add noise if there are few objects to find, or if moving alone fills the window with new views."""
        if not self.encoder.has_contents or self.window_length < _MIN_CONTENTS_WINDOW_LENGTH:
            return False
        return len(np.unique(features[:, :_MAX_POOLED_ENVS, 1])) >= _MIN_CONTENTS_COUNT


def _make_groups(member_ids: np.ndarray, window: Window) -> list[Group]:
    groups, steps = [], np.arange(member_ids.size).reshape(member_ids.shape)
    for column, members in enumerate(member_ids.T):
        for member in sorted(set(members.tolist()) - {-1}):
            entropy = window.information[window.member_ids[:, column] == member, column].mean()
            groups.append(Group(member, steps[members == member, column], float(entropy)))
    return groups
