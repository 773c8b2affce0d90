"""Sampling of one skill index per episode during rollout collection."""

import numpy as np
import torch as th

from sb3_maxent.rollout.actors import PolicyActor
from sb3_maxent.skills.policy import SkillPolicy


class SkillActor(PolicyActor):
    """Samples skill indices from random permutations of ``range(n_skills)``, so that each batch is balanced (ours)."""

    def __init__(self, policy: SkillPolicy):
        super().__init__(policy)
        self._skill_queue: list[int] = []

    def begin(self, seeds: range, n_steps: int) -> None:
        super().begin(seeds, n_steps)
        self._generator = np.random.default_rng(seeds.start)

    def _start_episodes(self, states: th.Tensor, rows: list[int]) -> None:
        while len(self._skill_queue) < len(rows):
            self._skill_queue += self._generator.permutation(self.policy.state_dim).tolist()
        states[rows] = 0
        states[rows, self._skill_queue[: len(rows)]] = 1
        del self._skill_queue[: len(rows)]
