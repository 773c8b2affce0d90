"""The tabular learners."""

from typing import Any, ClassVar

import numpy as np

from sb3_maxent.tabular import state
from sb3_maxent.tabular.base import TabularAlgorithm
from sb3_maxent.tabular.state import Learner
from sb3_maxent.validation.arguments import check_choice, check_count, check_number
from sb3_maxent.wrappers.horizon import find_horizon

_CONTINUING_TRIAL_LENGTH = 1000


class TraceAlgorithm(TabularAlgorithm):
    """
    ε-greedy TD learning with eligibility traces.

    :param trace_decay: λ
    :param traces: "replacing" or "accumulating"
    :param exploration_fraction: the fraction of training over which ε decays from its initial to its final value
    """

    method: ClassVar[int]

    def __init__(
        self,
        *args: Any,
        trace_decay: float = 0.9,
        traces: str = "replacing",
        exploration_fraction: float = 2 / 3,
        exploration_initial_eps: float = 0.2,
        exploration_final_eps: float = 0.0,
        **kwargs: Any,
    ):
        self.trace_decay, self.traces, self.exploration_fraction = trace_decay, traces, exploration_fraction
        self.exploration_initial_eps, self.exploration_final_eps = exploration_initial_eps, exploration_final_eps
        super().__init__(*args, **kwargs)

    def _get_hyperparameters(self) -> dict[str, float]:
        for name in ("trace_decay", "exploration_fraction", "exploration_initial_eps", "exploration_final_eps"):
            check_number(name, getattr(self, name), 1, allow_zero=True)
        check_choice("traces", self.traces, ("replacing", "accumulating"))
        return {
            "method": self.method, "trace_decay": self.trace_decay, "accumulating": self.traces == "accumulating",
            "initial_epsilon": self.exploration_initial_eps, "final_epsilon": self.exploration_final_eps,
            "exploration_steps": self.exploration_fraction * self._total_timesteps,
        }  # fmt: skip

    def _record_progress(self, shared: np.void) -> bool:
        if not np.isfinite(self._learner.values[self._learner.env_states["observation"]]).all():
            raise ValueError("The Q-values diverged: use traces='replacing', or a lower learning_rate or gamma.")
        self.logger.record("rollout/exploration_rate", float(shared["epsilon"]))
        return True


class SarsaLambda(TraceAlgorithm):
    """SARSA(λ): on-policy, so it learns the values of its ε-greedy behavior policy."""

    method = state.SARSA


class QLambda(TraceAlgorithm):
    """Watkins's Q(λ): it learns the greedy policy's values, and clears its traces at each non-greedy action."""

    method = state.WATKINS


class CEQLambda(TraceAlgorithm):
    """
    Consistent-exploration Q(λ). It repeats an exploratory action whenever the same observation recurs, until the next
    exploratory action.

    :param isolation: once the overridden observation has recurred, other observations set no traces (ours)
    :param target: "followed" bootstraps from the action that the policy will take; "max" from the greedy action
    :param max_override_steps: the maximum number of steps for which an exploratory action overrides the table
    """

    method = state.CEQ

    def __init__(
        self,
        *args: Any,
        isolation: bool = True,
        target: str = "followed",
        max_override_steps: int | None = None,
        **kwargs: Any,
    ):
        self.isolation, self.target, self.max_override_steps = isolation, target, max_override_steps
        super().__init__(*args, **kwargs)

    def _get_hyperparameters(self) -> dict[str, float]:
        check_choice("target", self.target, ("followed", "max"))
        check_choice("isolation", self.isolation, (True, False))
        check_count("max_override_steps", 1 if self.max_override_steps is None else self.max_override_steps)
        fields = {"isolation": self.isolation, "max_target": self.target == "max"}
        return super()._get_hyperparameters() | fields | {"max_override_steps": self.max_override_steps or 0}


class MCESP(TabularAlgorithm):
    """
    Local search over deterministic policies, from Monte Carlo returns. "saa" and "palo" end ``learn`` early when no
    single-action change improves the policy; ``converged`` is then True.

    :param variant: "saa" switches on the means of ``n_samples`` trials; "palo" when, with probability 1 − ``delta``,
        the change is an improvement; "ce" whenever a running average is greater by ``threshold``
    :param trial_length: the maximum steps in a trial; by default one episode, or 1000 without a time limit. After a
        truncated trial the next starts from the same state, so in an episodic task reduce the time limit instead.
    :param return_range: for "palo", the minimum and maximum discounted return of a trial
    :param epsilon: for "palo", the smallest improvement in value that must be detected
    :param learning_rate_decay: for "ce", the i-th sample's step size is ``learning_rate`` × i^−decay
    """

    _VARIANTS: ClassVar = {"saa": state.SAA, "palo": state.PALO, "ce": state.CE}

    def __init__(
        self,
        *args: Any,
        variant: str = "saa",
        trial_length: int | None = None,
        n_samples: int = 20,
        return_range: tuple[float, float] | None = None,
        epsilon: float = 0.1,
        delta: float = 0.1,
        learning_rate_decay: float = 0.0,
        threshold: float = 0.0,
        **kwargs: Any,
    ):
        self.variant, self.trial_length, self.n_samples = variant, trial_length, n_samples
        self.return_range, self.epsilon, self.delta = return_range, epsilon, delta
        self.learning_rate_decay, self.threshold = learning_rate_decay, threshold
        self.converged, self._counters = False, {"cursor": 0, "n_switches": 0}
        super().__init__(*args, **kwargs)

    def _get_hyperparameters(self) -> dict[str, float]:
        check_choice("variant", self.variant, tuple(self._VARIANTS))
        check_count("n_samples", self.n_samples)
        check_count("trial_length", 1 if self.trial_length is None else self.trial_length)
        trial_length = self.trial_length or (self.env and find_horizon(self.env)) or _CONTINUING_TRIAL_LENGTH
        check_number("epsilon", self.epsilon)
        check_number("delta", self.delta, 1)
        for name in ("learning_rate_decay", "threshold"):
            check_number(name, getattr(self, name), allow_zero=True)
        low, high = self.return_range if np.shape(self.return_range) == (2,) else (0, 0)  # type: ignore[arg-type, misc]
        if self.variant == "palo" and not 0 < high - low < np.inf:
            raise ValueError(f"return_range={self.return_range!r}: variant='palo' requires (min_return, max_return).")
        return {
            "method": self._VARIANTS[self.variant], "trial_length": trial_length, "n_samples": self.n_samples,
            "return_span": high - low, "palo_epsilon": self.epsilon, "palo_delta": self.delta, "converged": False,
            "learning_rate_decay": self.learning_rate_decay, "threshold": self.threshold,
        }  # fmt: skip

    def _make_learner(self) -> Learner:
        """Resume the search from ``policy.choices``, with all sample counts at 0."""
        learner = super()._make_learner()
        visited = np.argsort(learner.choices < 0, kind="stable")
        for name, value in (self._counters | {"n_visited": np.count_nonzero(learner.choices >= 0)}).items():
            learner.shared[name] = value
        return learner._replace(sample_counts=np.zeros(learner.values.shape, np.int64), visited=visited)

    def _record_progress(self, shared: np.void) -> bool:
        self.converged, self._counters = bool(shared["converged"]), {name: int(shared[name]) for name in self._counters}
        self.logger.record("train/policy_changes", self._counters["n_switches"])
        return not self.converged
