"""A discounted MDP with finitely many states and actions, and its exact solvers."""

from functools import cached_property
from typing import Any, NamedTuple, Self

import gymnasium as gym
import numpy as np
import scipy  # Loads its slow submodules on first use.
from numpy.typing import ArrayLike

from sb3_maxent.common.tabular_policy import TabularPolicy
from sb3_maxent.finite.model import FiniteEnv, FiniteModel, Outcomes
from sb3_maxent.finite.random_sampling import sample_outcomes
from sb3_maxent.sequential.generative import GenerativeModel
from sb3_maxent.validation.arguments import check_number

type CsrArray = scipy.sparse.csr_array


class Solution(NamedTuple):
    """Optimal actions (S,), V* (S,) and Q* (S, A)."""

    actions: np.ndarray
    values: np.ndarray
    q_values: np.ndarray

    @property
    def policy(self) -> TabularPolicy:
        policy = TabularPolicy(*map(gym.spaces.Discrete, self.q_values.shape))  # type: ignore[arg-type]
        policy.values.numpy()[:], policy.choices.numpy()[:] = self.q_values, self.actions
        return policy


class TabularMDP:
    """
    :param transitions: P(s′ | s, a), shape (S, A, S); or a SciPy sparse array with a row for each s × A + a
    :param rewards: shape (S, A), or (S, A, S) if they depend on s′; or (S, A, U), with ``reward_probabilities``
    :param start: each state's probability; by default sample_uniform
    :param reward_probabilities: for rewards that are random and independent of s′, shape (S, A, U)

    :ivar transitions: sparse, shape (S × A, S)
    :ivar rewards: their means, shape (S, A)
    """

    def __init__(
        self,
        transitions: ArrayLike | CsrArray,
        rewards: ArrayLike,
        gamma: float = 0.99,
        start: ArrayLike | None = None,
        reward_probabilities: ArrayLike | None = None,
    ):
        rewards = np.asarray(rewards, dtype=float)
        n_states, n_actions = (*rewards.shape, 0, 0)[:2]
        is_sparse, is_random = scipy.sparse.issparse(transitions), reward_probabilities is not None
        shape, n_pairs = (n_states, n_actions, n_states), n_states * n_actions
        reward_shapes = [np.asarray(reward_probabilities).shape] if is_random else [shape[:2], shape]
        has_valid_rewards = rewards.shape in reward_shapes and (rewards.ndim == 3 or not is_random)
        if np.shape(transitions) != ((n_pairs, n_states) if is_sparse else shape) or not has_valid_rewards:
            raise ValueError(
                f"Got transitions of shape {np.shape(transitions)} and rewards of {rewards.shape}: pass (S, A, S), and "
                "(S, A) or (S, A, S); or (S, A, U) for both rewards and reward_probabilities."
            )
        start = np.full(n_states, 1 / n_states) if start is None else np.asarray(start)
        if start.shape != (n_states,):
            raise ValueError(f"start has shape {start.shape}: pass a probability for each of the {n_states} states.")
        table = scipy.sparse.coo_array(transitions if is_sparse else np.reshape(transitions, (-1, n_states)))
        rows, states, probabilities = (column[:, None] for column in (table.row, table.col, table.data))
        reward_indices = (rows, states) if rewards.ndim == 3 and not is_random else table.row
        if reward_probabilities is not None:
            probabilities = probabilities * np.reshape(reward_probabilities, (n_pairs, -1))[table.row]
        steps = Outcomes(rows, probabilities, states, states, rewards.reshape(n_pairs, -1)[reward_indices])
        starts = Outcomes(0, start, np.arange(n_states), np.arange(n_states))
        self._set_model(FiniteModel.build(n_states, n_actions, n_states, steps, starts), gamma)

    @classmethod
    def from_env(cls, env: gym.Env | str, gamma: float = 0.99) -> Self:
        """
        From an environment with a ``P`` table, such as FrozenLake; or from the true states of one of ours. Terminations
        lead to an added absorbing state, which has the last index and reward 0.
        """
        core: Any = (gym.make(env) if isinstance(env, str) else env).unwrapped
        if not isinstance(core, FiniteEnv) and (not hasattr(core, "P") or getattr(core, "fickle_passenger", False)):
            raise ValueError(f"{core} has no P table that defines all its dynamics: build a TabularMDP from arrays.")
        start = getattr(core, "initial_state_distrib", None)
        finite = core.model if isinstance(core, FiniteEnv) else FiniteModel.from_table(core.P, start)
        sink, n_actions, n_steps, outcomes = finite.n_states, finite.n_actions, finite.offsets[-2], finite.outcomes
        states = np.where(outcomes["terminated"], sink, outcomes["state"])
        columns = finite.rows, finite.probabilities, states, states, outcomes["reward"], outcomes["terminated"]
        absorbing = np.broadcast_arrays(sink * n_actions + np.arange(n_actions), 1.0, sink, sink, 0.0, True)
        steps = Outcomes(*(np.r_[column[:n_steps], last] for column, last in zip(columns, absorbing, strict=True)))
        mdp, starts = cls.__new__(cls), Outcomes(*(column[n_steps:] for column in columns))
        mdp._set_model(FiniteModel.build(sink + 1, n_actions, sink + 1, steps, starts), gamma)
        return mdp

    def _set_model(self, model: FiniteModel, gamma: float) -> None:
        check_number("gamma", gamma, 1 - 1e-9, allow_zero=True)
        self.model, self.gamma, self.n_states, self.n_actions = model, gamma, model.n_states, model.n_actions
        rows, weights, rewards = model.rows, model.probabilities, model.outcomes["reward"]
        table = scipy.sparse.csr_array((weights, (rows, model.outcomes["state"])), (model.start_row + 1, self.n_states))
        self.transitions, self.start = table[:-1], table[[-1]].toarray()[0]
        means = np.bincount(rows, weights * rewards)
        stds = np.sqrt(np.bincount(rows, weights * (rewards - means[rows]) ** 2))
        self.rewards, self.reward_stds = (column[:-1].reshape(self.n_states, -1) for column in (means, stds))

    def solve(self) -> Solution:
        """Solve by policy iteration. The result is cached."""
        return self._solution

    @cached_property
    def _solution(self) -> Solution:
        actions, q_values = iterate_policy(self.transitions, self.rewards, self.gamma)
        return Solution(actions, q_values[np.arange(self.n_states), actions], q_values)

    def evaluate(self, policy: Any) -> np.ndarray:
        """Each state's value. ``policy`` is an action for each state, or anything with SB3's ``predict``."""
        states = np.arange(self.n_states)
        actions = np.asarray(policy.predict(states, deterministic=True)[0] if hasattr(policy, "predict") else policy)
        if actions.shape != (self.n_states,) or not np.isin(actions, range(self.n_actions)).all():
            raise ValueError(f"Got the actions {actions}: pass one from 0 to {self.n_actions - 1} for each state.")
        return compute_policy_values(self.transitions, self.rewards, self.gamma, actions.astype(int))

    def suboptimality(self, policy: Any) -> float:
        """max_s V*(s) − V^π(s): ``policy`` is ε-optimal if this is at most ε."""
        return float((self.solve().values - self.evaluate(policy)).max())

    def sampler(self, seed: int | None = None) -> GenerativeModel:
        return _Sampler(self.model, seed)

    def as_env(self, max_episode_steps: int = 1000) -> gym.Env:
        return gym.wrappers.TimeLimit(FiniteEnv(self.model), max_episode_steps)


def compute_policy_values(transitions: CsrArray, rewards: np.ndarray, gamma: float, actions: np.ndarray) -> np.ndarray:
    """Solve V = r_π + γ P_π V, shape (S,), given ``transitions`` of shape (S × A, S) and ``rewards`` of (S, A)."""
    rows = np.arange(len(rewards)) * rewards.shape[1] + actions
    coefficients = scipy.sparse.eye_array(len(rewards), format="csr") - gamma * transitions[rows]
    return scipy.sparse.linalg.spsolve(coefficients, rewards.ravel()[rows])


def iterate_policy(
    transitions: CsrArray, rewards: np.ndarray, gamma: float, initial_actions: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Optimal actions, shape (S,), and Q*, shape (S, A). The iteration starts from ``initial_actions``."""
    states, actions = np.arange(len(rewards)), rewards.argmax(axis=1) if initial_actions is None else initial_actions
    while True:
        values = compute_policy_values(transitions, rewards, gamma, actions)
        q_values = rewards + gamma * (transitions @ values).reshape(rewards.shape)
        # The tolerance prevents rounding errors from alternating between tied actions.
        improves = q_values.max(axis=1) > q_values[states, actions] + 1e-13 * abs(values).max() / (1 - gamma)
        if not improves.any():
            return actions, q_values
        actions = np.where(improves, q_values.argmax(axis=1), actions)


class _Sampler(GenerativeModel):
    def __init__(self, model: FiniteModel, seed: int | None):
        self._model, self._rng_state = model, np.random.default_rng(seed).bit_generator.random_raw(1)

    def query(self, state: int, action: int) -> tuple[float, int]:
        rewards, next_states = self.query_many(np.array([state]), np.array([action]))
        return rewards.item(), next_states.item()

    def query_many(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        model, shape = self._model, (self._model.n_states, self._model.n_actions)
        try:
            rows = np.ravel_multi_index((states, actions), shape)
        except ValueError:
            raise ValueError(f"Got {states=} and {actions=}: use indices within (S, A) = {shape}.") from None
        return sample_outcomes(model.offsets, model.outcomes, rows, self._rng_state)
