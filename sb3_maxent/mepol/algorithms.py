"""The three algorithms. Each defines only its policy and its group weights."""

from typing import Any, ClassVar

import numpy as np
from stable_baselines3.common.policies import BasePolicy

from sb3_maxent.common.policies import HISTORY_POLICY_ALIASES
from sb3_maxent.entropy.risk import tail_weights
from sb3_maxent.mepol.base import EntropyPretrainer
from sb3_maxent.rewards.groups import DEFAULT_ALPHA
from sb3_maxent.validation.arguments import check_choice, check_number


class Mepol(EntropyPretrainer):
    """
    Maximizes the mean state entropy with a Markov policy (Mutti, Pratissoli & Restelli, 2021).

    The arguments are those of ``EntropyPretrainer``.
    """


class AlphaMepol(EntropyPretrainer):
    """
    Maximizes the state entropy of the worst groups, its CVaR (Mutti, Mancassola & Restelli, 2022).

    :param alpha: the fraction of lowest-entropy groups in the objective, in (0, 1]
    :param tail: "groups", as published, or "members" (ours), which ranks groups by their member's mean entropy.
        That ignores sampling noise within a member, and also trains on its high-entropy groups.

    The other arguments are those of ``EntropyPretrainer``.
    """

    def __init__(self, *args: Any, alpha: float = DEFAULT_ALPHA, tail: str = "groups", **kwargs: Any):
        self.alpha, self.tail = alpha, tail
        super().__init__(*args, **kwargs)

    def _check_arguments(self) -> None:
        check_number("alpha", self.alpha, high=1)
        check_choice("tail", self.tail, ("groups", "members"))
        super()._check_arguments()

    def _weight_groups(self, entropies: np.ndarray, probabilities: np.ndarray, members: np.ndarray) -> np.ndarray:
        if self.tail == "groups":
            return tail_weights(entropies, probabilities, self.alpha)
        member_indices = np.unique(members, return_inverse=True)[1]
        mass = np.bincount(member_indices, probabilities)
        means = np.bincount(member_indices, probabilities * entropies) / mass
        return (tail_weights(means, mass, self.alpha) / mass)[member_indices] * probabilities


class HMepol(EntropyPretrainer):
    """
    Maximizes the mean state entropy with a history-dependent policy (Maldini, 2021).

    The arguments are those of ``EntropyPretrainer``; every policy name gives a history policy.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {**HISTORY_POLICY_ALIASES}
