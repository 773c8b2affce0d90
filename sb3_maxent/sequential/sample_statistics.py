"""Statistics of the samples from one task. A pair's index is state × n_actions + action."""

import numpy as np
import scipy  # Loads its slow submodules on first use.

from sb3_maxent.sequential.generative import GenerativeModel
from sb3_maxent.sequential.mdp import CsrArray, TabularMDP

_BLOCK_SIZE = 500_000


class SampleStatistics:
    """
    Stores sums, so that its size does not grow with the number of samples.

    :param values: value functions, shape (S, m), to evaluate at the next states
    :ivar sums: for each pair, of the reward and then each value function; shape (S × A, 1 + m)
    :ivar squared_sums: likewise. Both are relative to the pair's first sample, so a constant's variance is exactly 0.
    """

    def __init__(self, task: GenerativeModel, n_actions: int, values: np.ndarray, reward_range: tuple[float, float]):
        if not isinstance(task, GenerativeModel):
            raise ValueError(f"Cannot query {task!r}: subclass GenerativeModel, or pass a TabularMDP's sampler().")
        self._task, self._values, self._reward_range = task, values, reward_range
        self.n_states, self.n_actions = len(values), n_actions
        self.counts = np.zeros(self.n_states * n_actions, dtype=np.int64)
        self._offsets, self.sums, self.squared_sums = np.zeros((3, len(self.counts), 1 + values.shape[1]))
        self._transition_counts = scipy.sparse.csr_array((len(self.counts), self.n_states))
        self._pending_transitions: list[np.ndarray] = []
        self.n_queries = self._n_flushed = 0

    def sample_pairs(self, pairs: np.ndarray, count: int) -> None:
        """Query each of these distinct pairs ``count`` times."""
        block_count = max(_BLOCK_SIZE // (len(pairs) * self.sums.shape[1]), 1)
        for start in range(0, count, block_count):
            self._sample_block(pairs, min(block_count, count - start))

    def sample_up_to(self, count: int) -> None:
        deficits = count - self.counts
        for deficit in np.unique(deficits[deficits > 0]).tolist():
            self.sample_pairs(np.flatnonzero(deficits == deficit), deficit)

    def _sample_block(self, pairs: np.ndarray, count: int) -> None:
        queried_pairs = np.repeat(pairs, count)
        rewards, states = map(np.asarray, self._task.query_many(*np.divmod(queried_pairs, self.n_actions)))
        self._check_samples(rewards, states, len(queried_pairs))
        samples = np.column_stack([rewards, self._values[states]]).reshape(len(pairs), count, -1)
        is_new = self.counts[pairs] == 0
        self._offsets[pairs[is_new]] = samples[is_new, 0]
        samples -= self._offsets[pairs, None]
        self.sums[pairs] += samples.sum(axis=1)
        self.squared_sums[pairs] += np.einsum("pnk,pnk->pk", samples, samples)
        self.counts[pairs] += count
        self.n_queries += len(queried_pairs)
        self._pending_transitions.append(np.stack([queried_pairs, states]))
        if self.n_queries - self._n_flushed > _BLOCK_SIZE:
            self._flush_transitions()

    def _check_samples(self, rewards: np.ndarray, states: np.ndarray, count: int) -> None:
        low, high = self._reward_range
        if rewards.shape != (count,) or states.shape != (count,) or states.dtype.kind not in "iu":
            raise ValueError(f"The task returned {rewards=}, {states=}: return a reward and an int state per query.")
        if not (rewards.min() >= low and rewards.max() <= high):
            raise ValueError(f"Got rewards in [{rewards.min()}, {rewards.max()}]: widen reward_range=({low}, {high}).")
        if states.min() < 0 or states.max() >= self.n_states:
            raise ValueError(f"Got next states {states.min()} to {states.max()}: return 0 to {self.n_states - 1}.")

    def _flush_transitions(self) -> None:
        if self._pending_transitions:
            pairs, states = np.hstack(self._pending_transitions)
            shape = self._transition_counts.shape
            self._transition_counts += scipy.sparse.csr_array((np.ones(len(pairs)), (pairs, states)), shape)
        self._pending_transitions, self._n_flushed = [], self.n_queries

    def compute_moments(self, pairs: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """Means and sample standard deviations, each of shape (pairs, 1 + m)."""
        counts = self.counts[pairs, None]
        shifted_means = self.sums[pairs] / counts
        variances = np.maximum(self.squared_sums[pairs] - counts * shifted_means**2, 0) / np.maximum(counts - 1, 1)
        return self._offsets[pairs] + shifted_means, np.sqrt(variances)

    def compute_frequencies(self) -> CsrArray:
        """Next-state frequencies, shape (S × A, S). Every pair must have been queried."""
        self._flush_transitions()
        return self._transition_counts.multiply(1 / self.counts[:, None]).tocsr()

    def make_empirical_mdp(self, gamma: float) -> TabularMDP:
        rewards = self.compute_moments(slice(None))[0][:, 0]
        return TabularMDP(self.compute_frequencies(), rewards.reshape(self.n_states, -1), gamma)
