"""Solve a sequence of tasks, and estimate their models and the Markov chain that generates them."""

import inspect
import io
import math
import warnings
import zipfile
from dataclasses import replace
from typing import Any, Self

import numpy as np
import scipy  # Loads its slow submodules on first use.

from sb3_maxent.atomic_files import PathOrFile
from sb3_maxent.sequential.generative import GenerativeModel
from sb3_maxent.sequential.mdp import CsrArray, TabularMDP
from sb3_maxent.sequential.ptum import PTUM, PTUMResult
from sb3_maxent.sequential.sample_statistics import SampleStatistics
from sb3_maxent.sequential.spectral import UnidentifiableError, estimate_hmm, match_columns, project_onto_simplex
from sb3_maxent.sequential.summaries import decode_summary, encode_summary
from sb3_maxent.serialization.archive import read_archive, write_archive
from sb3_maxent.serialization.manifest import decode_value, encode_value
from sb3_maxent.validation.arguments import check_count, check_number

_REFIT_GROWTH = 1.1
_HEURISTIC_RHO = 0.1


class SequentialTransfer:
    """
    ``epsilon``, ``delta``, ``max_queries`` and ``reward_range`` are as for ``PTUM``.

    :param n_models: the number of distinct tasks
    :param samples_per_pair: samples of each state-action pair in every task, to estimate its model
    :param startup_tasks: solved from those samples alone. Models are then fitted, and again after each 10% more tasks.
    :param rho: the models' error after h tasks is taken as Δ = ρ √(ln(π² h² d / δ) / h). Without it PTUM runs in
        heuristic mode, with ρ = 0.1; with it, PTUM falls back unless the transfer condition holds.
    :param pre_eliminate: False is static transfer, which considers every model for every task
    :param eta: a model is considered if its probability of being next, plus a margin, exceeds this
    :param rho_chain: scales the part of that margin which accounts for the estimation error of ``chain``
    :param min_candidates: the number of most probable models that are always considered

    :ivar models: the learned ``TabularMDP``s, whose indices are stable across fits; empty during start-up
    :ivar chain: ``chain[j, i]`` is the probability that task j follows task i; None during start-up
    """

    def __init__(
        self,
        n_models: int,
        n_states: int,
        n_actions: int,
        gamma: float = 0.99,
        epsilon: float = 0.1,
        delta: float = 0.01,
        max_queries: int = 1_000_000,
        reward_range: tuple[float, float] = (0.0, 1.0),
        samples_per_pair: int = 50,
        startup_tasks: int = 300,
        rho: float | None = None,
        pre_eliminate: bool = True,
        eta: float = 0.05,
        rho_chain: float = 0.0,
        min_candidates: int = 2,
        seed: int | None = None,
    ):
        self.n_models, self.n_states, self.n_actions, self.gamma = n_models, n_states, n_actions, gamma
        self.epsilon, self.delta, self.max_queries = epsilon, delta, max_queries
        self.samples_per_pair, self.startup_tasks, self.rho = samples_per_pair, startup_tasks, rho
        self.pre_eliminate, self.eta = pre_eliminate, eta
        self.rho_chain, self.min_candidates = rho_chain, min_candidates
        if np.shape(reward_range) != (2,) or not 0 < reward_range[1] - reward_range[0] < math.inf:
            raise ValueError(f"reward_range={reward_range!r}: pass finite (min_reward, max_reward).")
        self.reward_range = float(reward_range[0]), float(reward_range[1])
        self.seed = int(np.random.default_rng().integers(2**31)) if seed is None else seed
        for name in ("n_models", "n_states", "n_actions", "max_queries", "samples_per_pair", "min_candidates"):
            check_count(name, getattr(self, name))
        check_count("startup_tasks", startup_tasks, n_models + 2)
        check_number("gamma", gamma, 1 - 1e-9, allow_zero=True)
        check_number("epsilon", epsilon)
        check_number("delta", delta, 1)
        for name, value in {"rho": rho or 0, "eta": eta, "rho_chain": rho_chain}.items():
            check_number(name, value, allow_zero=True)
        self.models: list[TabularMDP] = []
        self.chain: Any = None
        self._summaries: list[CsrArray] = []
        self._survivors: tuple[int, ...] = ()
        self._n_fitted = self._n_attempted = 0

    @property
    def n_tasks(self) -> int:
        return len(self._summaries)

    def solve(self, task: GenerativeModel) -> PTUMResult:
        """Solve the next task of the stream, and learn from it."""
        if self.models:
            samples = self._ptum.make_sample_statistics(task)
            result, summary = self._solve_with_models(samples)
        else:
            samples = SampleStatistics(task, self.n_actions, np.zeros((self.n_states, 0)), self.reward_range)
            samples.sample_up_to(self.samples_per_pair)
            policy = samples.make_empirical_mdp(self.gamma).solve().policy
            summary = encode_summary(samples, self.reward_range)
            result = PTUMResult(policy, False, "uncertified: no models yet", None, (), samples.n_queries, 0)
        self._summaries.append(summary)
        self._survivors = () if result.model is None else result.survivors
        if self.n_tasks >= max(self.startup_tasks, _REFIT_GROWTH * self._n_attempted):
            self.fit()
        return result

    def _solve_with_models(self, samples: SampleStatistics) -> tuple[PTUMResult, CsrArray]:
        candidates = self.get_candidates()
        result = self._ptum.solve_from_samples(samples, candidates, self.samples_per_pair)
        summary = encode_summary(samples, self.reward_range)
        # If `candidates` excludes the true model, PTUM can identify a wrong one.
        nearest = ((self._means**2).sum(axis=0) - 2 * (summary[:, self._columns] @ self._means)[0]).argmin()
        if len(candidates) < self.n_models and (result.model is None or nearest not in candidates):
            retry = self._ptum.solve_from_samples(samples)
            result = replace(retry, identification_queries=result.identification_queries + retry.identification_queries)
        return result, summary

    def get_candidates(self) -> list[int]:
        """The indices of the models that PTUM considers for the next task."""
        if not self.pre_eliminate or not self._survivors:
            return list(range(len(self.models)))
        probabilities = self.chain[:, self._survivors].sum(axis=1)
        margin = self.rho_chain * self.n_models * self._compute_error_rate()
        top_indices = np.argsort(-probabilities, kind="stable")[: self.min_candidates]
        return np.union1d(np.flatnonzero(probabilities + margin > self.eta), top_indices).tolist()

    def _compute_error_rate(self) -> float:
        size = self.n_states * self.n_actions * (self.n_states + 2)
        return math.sqrt(math.log((math.pi * self._n_fitted) ** 2 * size / self.delta) / self._n_fitted)

    def fit(self) -> None:
        """Estimate the models and the chain from all tasks so far. If that fails, the previous estimates are kept."""
        check_count("n_tasks", self.n_tasks, self.n_models + 2)
        self._n_attempted = self.n_tasks
        summaries = scipy.sparse.vstack(self._summaries, format="csr")
        columns = np.unique(summaries.indices)  # The columns that any summary uses.
        generator = np.random.default_rng([self.seed, self.n_tasks])
        try:
            means, chain = estimate_hmm(summaries[:, columns], self.n_models, generator)
        except UnidentifiableError as error:
            warnings.warn(
                f"Could not fit models after {self.n_tasks} tasks: {error}. It requires n_models={self.n_models} "
                "linearly independent tasks, in a non-independent order, and enough of each. The fit will be retried.",
                stacklevel=2,
            )
            return
        order = np.arange(self.n_models)
        if self.models:
            order = match_columns(self._means, means[np.searchsorted(columns, self._columns)])
        chain = project_onto_simplex(chain.T).T
        self._set_estimates(columns, means[:, order], chain[np.ix_(order, order)], self.n_tasks)

    def _set_estimates(self, columns: np.ndarray, means: np.ndarray, chain: np.ndarray, n_fitted: int) -> None:
        self._columns, self._means, self.chain, self._n_fitted = columns, means, chain, n_fitted
        shape = self.n_states, self.n_actions
        self.models = [decode_summary(columns, mean, shape, self.gamma, self.reward_range) for mean in means.T]
        rho = _HEURISTIC_RHO if self.rho is None else self.rho
        error = rho * self._compute_error_rate() * np.ptp(self.reward_range)
        self._ptum = PTUM(
            self.models, self.epsilon, self.delta, self.max_queries, error, self.samples_per_pair,
            heuristic=self.rho is None, reward_range=self.reward_range,
        )  # fmt: skip

    def save(self, path: PathOrFile) -> None:
        """Write a zip of JSON and NumPy arrays, from which ``load`` resumes exactly. It contains no code."""
        contents = io.BytesIO()
        with zipfile.ZipFile(contents, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            if self._summaries:
                with archive.open("summaries.npz", "w", force_zip64=True) as file:
                    scipy.sparse.save_npz(file, scipy.sparse.vstack(self._summaries, format="csr"), compressed=False)
            if self.models:
                with archive.open("fit.npz", "w", force_zip64=True) as file:
                    np.savez(file, columns=self._columns, means=self._means, chain=self.chain)
        arguments = {name: getattr(self, name) for name in inspect.signature(SequentialTransfer).parameters}
        progress = {"survivors": self._survivors, "n_fitted": self._n_fitted, "n_tried": self._n_attempted}
        manifest = {"algorithm": "SequentialTransfer", "hyperparameters": arguments, **progress}
        write_archive(path, contents, encode_value(manifest))

    @classmethod
    def load(cls, path: PathOrFile) -> Self:
        manifest, contents = read_archive(path, ["SequentialTransfer"])
        transfer = cls(**decode_value(manifest["hyperparameters"]))
        with zipfile.ZipFile(contents) as archive:
            if "summaries.npz" in archive.namelist():
                table = scipy.sparse.load_npz(io.BytesIO(archive.read("summaries.npz")))
                transfer._summaries = [table[row : row + 1] for row in range(table.shape[0])]
            if manifest["n_fitted"]:
                transfer._set_estimates(**np.load(io.BytesIO(archive.read("fit.npz"))), n_fitted=manifest["n_fitted"])
        transfer._survivors, transfer._n_attempted = tuple(manifest["survivors"]), manifest["n_tried"]
        return transfer
