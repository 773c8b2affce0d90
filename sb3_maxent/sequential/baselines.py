"""Online learners with optimistic initial values, as baselines for model identification."""

from collections.abc import Sequence
from typing import Self

import gymnasium as gym
import numpy as np
import scipy  # Loads its slow submodules on first use.
from numpy.typing import ArrayLike

from sb3_maxent.common.tabular_policy import TabularPolicy
from sb3_maxent.sequential.mdp import Solution, TabularMDP, iterate_policy
from sb3_maxent.validation.arguments import check_count


class RMax:
    """
    Acts greedily in its own model, where a pair that is not yet known has an optimistic value.

    :param env: with Discrete states and actions, such as ``TabularMDP.as_env()``
    :param known_after: the visit count at which a pair's model is estimated. It is not updated afterwards.
    :param optimism: the values of unknown pairs, a number or of shape (S, A); by default 1 / (1 − γ)
    """

    def __init__(
        self,
        env: gym.Env,
        gamma: float = 0.99,
        known_after: int = 10,
        optimism: ArrayLike | None = None,
        seed: int | None = None,
    ):
        check_count("known_after", known_after)
        self.env, self.gamma, self.known_after = env, gamma, known_after
        shape = gym.spaces.flatdim(env.observation_space), gym.spaces.flatdim(env.action_space)
        self._rewards = np.broadcast_to(1 / (1 - gamma) if optimism is None else optimism, shape).astype(float)
        # An unknown pair's row is empty: its reward is its optimistic value, and it has no successor state.
        self._transitions = scipy.sparse.csr_array((self._rewards.size, shape[0]))
        self._samples: list[list[tuple[float, int, bool]]] = [[] for _ in range(self._rewards.size)]
        self._actions, self._q_values = iterate_policy(self._transitions, self._rewards, gamma)
        self._state = env.reset(seed=seed)[0]

    def learn(self, total_timesteps: int) -> Self:
        for _ in range(total_timesteps):
            action = self._actions[self._state]
            pair = self._state * self._rewards.shape[1] + action
            self._state, reward, terminated, truncated, _ = self.env.step(action)
            if len(samples := self._samples[pair]) < self.known_after:
                samples.append((float(reward), self._state, terminated))
                if len(samples) == self.known_after:
                    self._update_model(pair)
            if terminated or truncated:
                self._state = self.env.reset()[0]
        return self

    def _update_model(self, pair: int) -> None:
        rewards, states, terminated = map(np.array, zip(*self._samples[pair], strict=True))
        self._rewards.flat[pair] = rewards.mean()
        entries = ~terminated / len(states), (np.full(len(states), pair), states)
        self._transitions += scipy.sparse.csr_array(entries, self._transitions.shape)
        self._actions, self._q_values = iterate_policy(self._transitions, self._rewards, self.gamma, self._actions)

    @property
    def policy(self) -> TabularPolicy:
        """The current greedy policy."""
        return Solution(self._actions, self._q_values.max(axis=1), self._q_values).policy


class MaxQInit(RMax):
    """RMax whose ``optimism`` is the maximum Q* over ``models`` (Abel et al., 2018): the jumpstart baseline."""

    def __init__(self, env: gym.Env, models: Sequence[TabularMDP], known_after: int = 10, seed: int | None = None):
        max_q_values = np.max([model.solve().q_values for model in models], axis=0)
        super().__init__(env, models[0].gamma, known_after, max_q_values, seed)
