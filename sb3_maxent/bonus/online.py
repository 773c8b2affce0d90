"""A count bonus for the tabular learners, which update at each step."""

import math
from collections import Counter
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_maxent.bonus.on_policy import StateReader
from sb3_maxent.rewards.estimate import MAX_STANDARDIZED_REWARD
from sb3_maxent.rollout.features import FeatureSpec


class OnlineBonus:
    """The replay reward of discrete features, −log n, standardized over all visits so far."""

    def __init__(self, model: BaseAlgorithm, entropy_features: FeatureSpec):
        self._reader, self._scale = StateReader(model.env, entropy_features), 0.0
        self._counts = Counter[bytes]()
        self._moments = [0.0, 0.0, 0.0]  # Σ n (log n)^p over the states, for p = 0, 1, 2.

    def reset_rollout(self) -> None:
        pass

    def record_step(self, step: dict[str, Any]) -> None:
        features, is_valid = self._reader.read_features(step)
        for row in np.flatnonzero(is_valid):
            self._counts[key := features[row].numpy().tobytes()] += 1
            count, log_count = self._counts[key], math.log(self._counts[key])
            for power in range(3):
                self._moments[power] += count * log_count**power - (count - 1) * math.log(max(count - 1, 1)) ** power
            mean, mean_square = (moment / self._moments[0] for moment in self._moments[1:])
            score = (mean - log_count) / math.sqrt(abs(mean_square - mean**2) + 1e-8)
            step["rewards"][row] += self._scale * min(max(score, -MAX_STANDARDIZED_REWARD), MAX_STANDARDIZED_REWARD)

    def apply_bonus(self, scale: float) -> None:
        self._scale = scale
