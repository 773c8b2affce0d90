"""Policy transfer from uncertain models: identify a task among known models, with few queries."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from sb3_maxent.common.tabular_policy import TabularPolicy
from sb3_maxent.sequential import confidence
from sb3_maxent.sequential.generative import GenerativeModel
from sb3_maxent.sequential.mdp import TabularMDP
from sb3_maxent.sequential.sample_statistics import SampleStatistics
from sb3_maxent.validation.arguments import check_choice, check_count, check_number

_MAX_TABLE_SIZE = 200_000_000
# Test after each 1% increase in a pair's sample count, which adds at most 1% to the queries.
_TEST_INTERVAL_DIVISOR = 100


@dataclass(frozen=True)
class PTUMResult:
    """
    :param policy: has SB3's ``predict`` and ``save``
    :param certified: whether it is ε-optimal with probability 1 − δ, given that the task is within Δ of a model
    :param reason: why the policy is certified or uncertified
    :param model: the index of the model whose policy it is; None for the fallback policy
    :param survivors: the indices of the models that were not eliminated
    :param n_queries: the total, including the fallback's and those for ``check_samples``
    :param identification_queries: the queries used to distinguish the models
    """

    policy: TabularPolicy
    certified: bool
    reason: str
    model: int | None
    survivors: tuple[int, ...]
    n_queries: int
    identification_queries: int


class PTUM:
    """
    :param models: the candidate models; they share their states, actions and discount
    :param epsilon: the maximum suboptimality of the policy in any state
    :param delta: the probability that the suboptimality exceeds ``epsilon``
    :param max_queries: the query budget for identification
    :param model_error: Δ, the maximum difference between the task and its model in mean rewards, expected next values,
        or their standard deviations
    :param fallback_samples: samples per state-action pair, from which the task is solved if it is not identified
    :param heuristic: identify even if Δ is too large for the guarantee. No result is then certified.
    :param queries: "informative", or "round_robin" for the baseline that cycles through all pairs
    :param reward_range: bounds on any one reward; by default 0 to 1, widened to include the models' rewards
    """

    def __init__(
        self,
        models: Sequence[TabularMDP],
        epsilon: float = 0.1,
        delta: float = 0.01,
        max_queries: int = 1_000_000,
        model_error: float = 0.0,
        fallback_samples: int = 100,
        heuristic: bool = False,
        queries: str = "informative",
        reward_range: tuple[float, float] | None = None,
    ):
        check_number("epsilon", epsilon)
        check_number("delta", delta, 1)
        check_number("model_error", model_error, allow_zero=True)
        check_count("max_queries", max_queries)
        check_count("fallback_samples", fallback_samples)
        check_choice("queries", queries, ("informative", "round_robin"))
        self.models, self.epsilon, self.delta, self.max_queries = _validate_models(models), epsilon, delta, max_queries
        self.model_error, self.fallback_samples = model_error, fallback_samples
        self.heuristic, self.queries = heuristic, queries
        rewards = np.concatenate([mdp.model.outcomes["reward"][: mdp.model.offsets[-2]] for mdp in self.models])
        low, high = self.reward_range = reward_range or (min(0.0, rewards.min().item()), max(1.0, rewards.max().item()))
        if not (low <= rewards.min() + 1e-9 and rewards.max() - 1e-9 <= high and low < high):
            raise ValueError(f"{reward_range=}: widen it to the models' rewards, {rewards.min()} to {rewards.max()}.")
        self._gamma = self.models[0].gamma
        self._precompute_tables(high - low)

    def _precompute_tables(self, reward_span: float) -> None:
        """Each model's mean and std of the reward and of every model's next value: shape (pairs, m, 1 + m)."""
        self._values = np.column_stack([model.solve().values for model in self.models])
        self._ranges = np.r_[reward_span, np.ptp(self._values, axis=0)]
        means, stds = [], []
        for model in self.models:
            table, next_values = model.transitions, model.transitions @ self._values
            deviations = self._values[table.indices] - np.repeat(next_values, np.diff(table.indptr), axis=0)
            variances = np.add.reduceat(table.data[:, None] * deviations**2, table.indptr[:-1])
            means.append(np.column_stack([model.rewards.ravel(), next_values]))
            stds.append(np.column_stack([model.reward_stds.ravel(), np.sqrt(variances)]))
        self._means, self._stds = np.stack(means, axis=1), np.stack(stds, axis=1)
        policies = [model.solve().actions for model in self.models]
        self._losses = np.array([[model.suboptimality(policy) for model in self.models] for policy in policies])

        # For models θ and θ′, the pair that best distinguishes θ from θ′, and its information index.
        margin, best_pairs, max_information = (2 if self.heuristic else 8) * self.model_error, [], []
        bounds = reward_span * np.array([1, 1 / (1 - self._gamma)])
        for index in range(len(self.models)):
            pair_means, pair_stds = self._means[..., [0, 1 + index]], self._stds[:, [index]][..., [0, 1 + index]]
            gaps = abs(pair_means[:, [index]] - pair_means) - margin
            information = confidence.compute_information(gaps, pair_stds, bounds).max(axis=2)
            best_pairs.append(information.argmax(axis=0))
            max_information.append(information.max(axis=0))
        self._best_pairs, self._information = np.array(best_pairs), np.array(max_information)

    @property
    def transfer_condition(self) -> bool:
        """Δ < ε (1 − γ) / (4 (1 + γ))."""
        return self.model_error < self.epsilon * (1 - self._gamma) / (4 * (1 + self._gamma))

    def solve(
        self, task: GenerativeModel, candidates: Iterable[int] | None = None, check_samples: int = 0
    ) -> PTUMResult:
        """
        :param candidates: the only models to consider. With a proper subset, the result is uncertified.
        :param check_samples: after identification, sample every pair up to this count, and test the result on them
        """
        return self.solve_from_samples(self.make_sample_statistics(task), candidates, check_samples)

    def make_sample_statistics(self, task: GenerativeModel) -> SampleStatistics:
        return SampleStatistics(task, self.models[0].n_actions, self._values, self.reward_range)

    def solve_from_samples(
        self, samples: SampleStatistics, candidates: Iterable[int] | None = None, check_samples: int = 0
    ) -> PTUMResult:
        """As ``solve``, but continue from ``samples``."""
        check_count("check_samples", check_samples, 0)
        model_indices, initial_queries = range(len(self.models)), samples.n_queries
        active = np.unique(list(model_indices if candidates is None else candidates))
        if not len(active) or not np.isin(active, model_indices).all():
            raise ValueError(f"candidates={active}: pass at least one model index from 0 to {len(self.models) - 1}.")
        caveat = "heuristic mode" if self.heuristic else "models were left out" * (len(active) < len(self.models))
        selected, reason = None, "the models' error is too large to transfer"
        if self.heuristic or self.transfer_condition:
            active, selected, reason = self._identify_model(samples, active)
        query_count = samples.n_queries - initial_queries
        samples.sample_up_to(check_samples)
        if selected is not None and not self._is_any_model_plausible(samples, active):
            active, selected, reason = active[:0], None, "the samples contradict every model"
        if selected is None:
            samples.sample_up_to(self.fallback_samples)
            mdp, caveat = samples.make_empirical_mdp(self._gamma), reason
        else:
            mdp = self.models[selected]
        reason, survivors = f"uncertified: {caveat}" if caveat else reason, tuple(active.tolist())
        return PTUMResult(mdp.solve().policy, not caveat, reason, selected, survivors, samples.n_queries, query_count)

    def _identify_model(self, samples: SampleStatistics, active: np.ndarray) -> tuple[np.ndarray, int | None, str]:
        n_pairs, query_limit = len(samples.counts), samples.n_queries + self.max_queries
        log_odds = math.log(8 * n_pairs * self.max_queries * (len(self.models) + 1) / self.delta)
        min_samples = confidence.compute_min_samples(log_odds)
        active = self._eliminate_models(samples, np.flatnonzero(samples.counts >= min_samples), active, log_odds)
        while len(active):
            if (selected := self._select_model(active)) is not None:
                return active, selected, "certified: the policy suits every model that is left"
            submatrix, n_active = np.ix_(active, active), len(active)
            if self._information[submatrix].max() == 0:
                return active, None, "no query tells the remaining models apart"
            best_pair = self._best_pairs[submatrix].flat[self._information[submatrix].argmax()]
            pairs = np.arange(n_pairs) if self.queries == "round_robin" else np.array([best_pair])
            while len(active) == n_active:
                count, budget = int(samples.counts[pairs].min()), (query_limit - samples.n_queries) // len(pairs)
                if budget == 0:
                    return active, None, "max_queries is spent"
                samples.sample_pairs(pairs, min(max(min_samples - count, count // _TEST_INTERVAL_DIVISOR, 1), budget))
                if samples.counts[pairs].min() >= min_samples:
                    active = self._eliminate_models(samples, pairs, active, log_odds)
        return active, None, "the samples contradict every model"

    def _eliminate_models(
        self, samples: SampleStatistics, pairs: np.ndarray, active: np.ndarray, log_odds: float
    ) -> np.ndarray:
        counts, (means, stds) = samples.counts[pairs, None, None], samples.compute_moments(pairs[:, None])
        errors = abs(means - self._means[pairs[:, None], active]), abs(stds - self._stds[pairs[:, None], active])
        mean_widths, std_widths = confidence.compute_widths(counts, stds, self._ranges, log_odds, self.model_error)
        return active[((errors[0] <= mean_widths) & (errors[1] <= std_widths)).all(axis=(0, 2))]

    def _select_model(self, active: np.ndarray) -> int | None:
        """The model whose policy has the lowest worst-case loss in ``active``, if that is ≤ ε − 2Δ(1 + γ)/(1 − γ)."""
        margin = 0 if self.heuristic else 2 * self.model_error * (1 + self._gamma) / (1 - self._gamma)
        max_losses = self._losses[np.ix_(active, active)].max(axis=1)
        return int(active[max_losses.argmin()]) if max_losses.min() <= self.epsilon - margin else None

    def _is_any_model_plausible(self, samples: SampleStatistics, active: np.ndarray) -> bool:
        """Eliminating the other models does not show that any model in ``active`` fits ``samples``."""
        pairs = np.flatnonzero(samples.counts)
        significance = self.delta / (100 * max(len(pairs), 1) * len(self._ranges))
        counts, model_stds = samples.counts[pairs, None, None], self._stds[pairs[:, None], active]
        errors = abs(samples.compute_moments(pairs[:, None])[0] - self._means[pairs[:, None], active])
        widths = confidence.compute_tight_widths(counts, model_stds, self._ranges, significance, self.model_error)
        return bool((errors <= widths).all(axis=(0, 2)).any())


def _validate_models(models: Sequence[TabularMDP]) -> list[TabularMDP]:
    models = list(models)
    if not models or not all(isinstance(model, TabularMDP) for model in models):
        raise ValueError(f"models={models!r}: pass one TabularMDP or more, such as TabularMDP.from_env(env).")
    if len(signatures := {(model.n_states, model.n_actions, model.gamma) for model in models}) > 1:
        raise ValueError(f"The models' (states, actions, gamma) are {sorted(signatures)}: make them equal.")
    if (size := models[0].rewards.size * len(models) ** 2) > _MAX_TABLE_SIZE:
        raise ValueError(f"States × actions × models² is {size:,}, above {_MAX_TABLE_SIZE:,}: use fewer models.")
    return models
