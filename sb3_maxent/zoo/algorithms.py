"""The table of algorithms that are registered with the zoo. A new one needs a row here and a file in zoo_configs/."""

from collections.abc import Callable
from typing import Any, NamedTuple

import sb3_maxent
from sb3_maxent.zoo import search_spaces


class Algorithm(NamedTuple):
    """
    :param class_name: in ``sb3_maxent``
    :param suggest: samples an Optuna trial's parameters, given the configured hyperparameters
    :param score: the field of ``ExplorationResult`` that evaluation maximizes; None unless it is an explorer
    :param n_envs: the default for an entry without ``n_envs``; None if the manager computes it
    """

    class_name: str
    suggest: Callable[["search_spaces.Trial", dict[str, Any]], None]
    score: str | None = None
    n_envs: int | None = None

    def load_class(self) -> type:
        return getattr(sb3_maxent, self.class_name)

    def sample_hyperparams(self, trial: "search_spaces.Trial", n_actions: int, n_envs: int, configured: dict) -> dict:
        """Has the signature of the functions in the zoo's ``HYPERPARAMS_SAMPLER``."""
        self.suggest(trial, configured)
        return search_spaces.convert_trial_params(trial.params)


ALGORITHMS = {
    "mepol": Algorithm("Mepol", search_spaces.suggest_mepol, "entropy"),
    "alphamepol": Algorithm("AlphaMepol", search_spaces.suggest_alpha_mepol, "cvar"),
    "hmepol": Algorithm("HMepol", search_spaces.suggest_hmepol, "entropy"),
    "off_policy_mepol": Algorithm("OffPolicyMepol", search_spaces.suggest_off_policy_mepol, "entropy", n_envs=10),
    "recurrent_trpo": Algorithm("RecurrentTRPO", search_spaces.suggest_recurrent_trpo),
    "dual_head_dqn": Algorithm("DualHeadDQN", search_spaces.suggest_dual_head_dqn, n_envs=1),
    "dual_head_td3": Algorithm("DualHeadTD3", search_spaces.suggest_dual_head, n_envs=1),
    "ceq_lambda": Algorithm("CEQLambda", search_spaces.suggest_traces, n_envs=1),
    "sarsa_lambda": Algorithm("SarsaLambda", search_spaces.suggest_traces, n_envs=1),
    "q_lambda": Algorithm("QLambda", search_spaces.suggest_traces, n_envs=1),
    "mcesp": Algorithm("MCESP", search_spaces.suggest_mcesp, n_envs=1),
    "snn_skills": Algorithm("SnnSkills", search_spaces.suggest_trpo),
}
FINETUNING_ALGORITHMS = ("trpo", "ppo", "ppo_lstm", "sac", "td3", "dqn")
EXPLORERS = {name for name, algorithm in ALGORITHMS.items() if algorithm.score is not None}
