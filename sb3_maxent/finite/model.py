"""Finite models: the common representation of aliased gridworlds, .POMDP files and tabular MDPs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

_OUTCOME_FIELDS = [("cumulative", "f8"), ("reward", "f8"), ("state", "i4"), ("observation", "i4"), ("terminated", "?")]
OUTCOME_DTYPE = np.dtype(_OUTCOME_FIELDS, align=True)


class Outcomes(NamedTuple):
    """Columns of equal length, or scalars. ``rows`` is state × n_actions + action."""

    rows: ArrayLike
    probabilities: ArrayLike
    states: ArrayLike
    observations: ArrayLike
    rewards: ArrayLike = 0.0
    terminated: ArrayLike = False


@dataclass(frozen=True, eq=False)
class FiniteModel:
    """
    The outcomes of each state and action, as a CSR table. An extra last row holds the start distribution.

    :param offsets: row r's outcomes are ``outcomes[offsets[r]:offsets[r + 1]]``
    :param outcomes: of dtype ``OUTCOME_DTYPE``, with cumulative probabilities within each row
    """

    n_states: int
    n_actions: int
    n_observations: int
    offsets: np.ndarray
    outcomes: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def build(cls, n_states: int, n_actions: int, n_observations: int, steps: Outcomes, starts: Outcomes) -> Self:
        """The ``rows`` of ``starts`` are ignored. Each row is renormalized, if it sums to 1 within rounding."""
        n_rows = n_states * n_actions + 1
        parts = (np.broadcast_arrays(*map(np.atleast_1d, part)) for part in (steps, starts._replace(rows=n_rows - 1)))
        columns = [np.concatenate([part.ravel() for part in pair]) for pair in zip(*parts, strict=True)]
        if not (columns[1] >= 0).all() or not np.isfinite(columns[4]).all():
            raise ValueError("The model has a negative or NaN probability, or a non-finite reward: replace it.")
        order = np.flatnonzero(columns[1])
        order = order[np.argsort(columns[0][order], kind="stable")]
        rows, probabilities, states, observations, rewards, terminated = (column[order] for column in columns)
        if states.min(initial=0) < 0 or states.max(initial=0) >= n_states:
            raise ValueError(f"The model has the next state {max(states, key=abs)}: use 0 to {n_states - 1}.")
        totals = np.bincount(rows, probabilities, n_rows)
        for row in np.flatnonzero(abs(totals - 1) > 1e-3)[:1]:
            row_name = "the start" if row == n_rows - 1 else "state {} and action {}".format(*divmod(row, n_actions))
            raise ValueError(f"The probabilities for {row_name} sum to {totals[row]:g}: make them sum to 1.")
        probabilities = probabilities / totals[rows]
        offsets = np.searchsorted(rows, np.arange(n_rows + 1))
        outcomes, cumulative = np.zeros(len(rows), OUTCOME_DTYPE), np.cumsum(probabilities)
        outcomes["cumulative"] = cumulative - np.r_[0, cumulative][offsets[rows]]
        outcomes["reward"], outcomes["state"] = rewards, states
        outcomes["observation"], outcomes["terminated"] = observations, terminated
        return cls(n_states, n_actions, n_observations, offsets, outcomes, probabilities)

    @classmethod
    def from_table(cls, table: Any, start: ArrayLike | None = None) -> Self:
        """
        :param table: Gymnasium's ``P``, where ``P[s][a]`` lists (probability, next state, reward, terminated)
        :param start: each state's probability; by default sample_uniform
        """
        n_states, n_actions = len(table), len(table[0])
        start = 1 / n_states if start is None else start
        entries = [(s * n_actions + a, *entry) for s, a in np.ndindex(n_states, n_actions) for entry in table[s][a]]
        rows, probabilities, states, rewards, terminated = map(np.array, zip(*entries, strict=True))
        steps = Outcomes(rows, probabilities, states, states, rewards, terminated)
        return cls.build(n_states, n_actions, n_states, steps, Outcomes(0, start, *[np.arange(n_states)] * 2))

    @property
    def start_row(self) -> int:
        return self.n_states * self.n_actions

    @cached_property
    def rows(self) -> np.ndarray:
        """The row index of each outcome."""
        return np.repeat(np.arange(self.start_row + 1), np.diff(self.offsets))


def expand_rows(offsets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each entry in ``rows`` of a CSR table, return its row's index in ``rows`` and its own index in the table."""
    sizes = offsets[rows + 1] - offsets[rows]
    row_indices = np.repeat(np.arange(len(rows)), sizes)
    return row_indices, np.arange(len(row_indices)) + (offsets[rows] - np.cumsum(sizes) + sizes)[row_indices]


class FiniteEnv(gym.Env):
    """Simulates a ``FiniteModel``. Tabular learners compile it, unless a subclass overrides step or reset."""

    def __init__(self, model: FiniteModel):
        from sb3_maxent.finite.random_sampling import sample_outcome  # Deferred: importing numba is slow.

        self.model, self._sample_outcome = model, sample_outcome
        self.observation_space = gym.spaces.Discrete(model.n_observations)
        self.action_space = gym.spaces.Discrete(model.n_actions)
        self.noise, self.state = np.zeros(1, dtype=np.uint64), -1

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or self.state < 0:
            self.noise[0] = self.np_random.bit_generator.random_raw()
        return self._apply_transition(self.model.start_row)[0], {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < self.model.n_actions or self.state < 0:
            raise ValueError(f"action={action!r}: call reset first, then use 0 to {self.model.n_actions - 1}.")
        return *self._apply_transition(self.state * self.model.n_actions + int(action)), False, {}

    def _apply_transition(self, row: int) -> tuple[int, float, bool]:
        outcome = self._sample_outcome(self.model.offsets, self.model.outcomes, row, self.noise)
        self.state = outcome[0]
        return outcome[1:]
