"""Registration of our algorithms and managers with RL Zoo."""

import argparse
import importlib
from typing import TYPE_CHECKING, Any

import sb3_maxent
from sb3_maxent.validation.extras import import_optional_module
from sb3_maxent.zoo.algorithms import ALGORITHMS, EXPLORERS
from sb3_maxent.zoo.search_spaces import convert_trial_params

if TYPE_CHECKING:
    from sb3_maxent.zoo.manager import Manager


def register_with_zoo() -> None:
    """
    Add our algorithms and search spaces to the zoo's registries, and bind our manager in ``rl_zoo3.train``.

    ``rl_zoo3.train.train()`` then trains as ``sb3-maxent train`` does, and the zoo's ``enjoy`` loads our models.
    ``rl_zoo3.exp_manager.ExperimentManager`` is unchanged: a script that instantiates it gets the zoo's behavior.
    """
    zoo, optimization = import_optional_module("rl_zoo3", "zoo"), importlib.import_module("rl_zoo3.hyperparams_opt")
    for name, algorithm in ALGORITHMS.items():
        zoo.ALGOS[name] = algorithm.load_class()
        optimization.HYPERPARAMS_SAMPLER[name] = algorithm.sample_hyperparams
        optimization.HYPERPARAMS_CONVERTER[name] = convert_trial_params
    # The zoo's train() has no parameter for the manager. It reads this global at each call.
    vars(importlib.import_module("rl_zoo3.train"))["ExperimentManager"] = _create_script_manager


def get_manager_class(algo: str) -> type["Manager"]:
    from sb3_maxent.mepol.base import EntropyPretrainer
    from sb3_maxent.zoo import scored_managers  # This imports the zoo.

    algorithm = ALGORITHMS[algo].load_class() if algo in ALGORITHMS else object
    if issubclass(algorithm, sb3_maxent.SnnSkills):
        return scored_managers.SkillManager
    if issubclass(algorithm, EntropyPretrainer):
        return scored_managers.OnPolicyExplorerManager
    return scored_managers.ExplorerManager if algo in EXPLORERS else scored_managers.Manager


def _create_script_manager(args: argparse.Namespace, algo: str, *zoo_args: Any, **kwargs: Any) -> "Manager":
    manager = get_manager_class(algo)(args, algo, *zoo_args, **kwargs)
    # `args` cannot distinguish an omitted flag from one that is set to its default, such as `--eval-episodes 5`.
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--eval-freq")
    parser.add_argument("--eval-episodes")
    flags, _ = parser.parse_known_args()
    manager.has_default_eval_freq = flags.eval_freq is None and not args.optimize_hyperparameters
    manager.has_default_eval_episodes = flags.eval_episodes is None
    return manager
