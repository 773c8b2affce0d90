"""``train``, ``enjoy`` and ``finetune``: the commands that delegate to the zoo."""

import argparse
import importlib
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from huggingface_sb3 import EnvironmentName
from rl_zoo3 import ALGOS
from rl_zoo3.utils import StoreDict, get_model_path

from sb3_maxent.evaluation.exploration import evaluate_exploration
from sb3_maxent.zoo.algorithms import EXPLORERS
from sb3_maxent.zoo.entries import FINETUNING_CONFIG, merge_configs, read_entry
from sb3_maxent.zoo.finetuning import create_finetuning_manager
from sb3_maxent.zoo.name_validation import check_names
from sb3_maxent.zoo.saved_runs import SavedRun

_ENJOY_GROUP_COUNT, _ENJOY_ENV_COUNT = 2, 10


def _parse_known_arguments(arguments: list[str]) -> argparse.Namespace:
    """Parse a subset of the zoo's flags before the zoo does, to suggest a correction for --algo and --env."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--algo", default="ppo")
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--env-kwargs", nargs="+", action=StoreDict)
    parser.add_argument("--gym-packages", nargs="+", default=[])
    parser.add_argument("-f", "--folder", default="logs")
    for flag, default in {"--exp-id": 0, "--seed": 0, "--load-checkpoint": None}.items():
        parser.add_argument(flag, type=int, default=default)
    for flag in ("--deterministic", "--load-best", "--load-last-checkpoint"):
        parser.add_argument(flag, action="store_true")
    args, _ = parser.parse_known_args(arguments)
    for package in args.gym_packages:
        importlib.import_module(package)
    check_names([args.algo], ALGOS, "algorithm")
    check_names([args.env], gym.registry, "environment")
    return args


def _run_zoo_script(name: str, arguments: list[str]) -> None:
    original_argv, sys.argv = sys.argv, [f"sb3-maxent {name}", *arguments]
    try:
        getattr(importlib.import_module(f"rl_zoo3.{name}"), name)()
    finally:
        sys.argv = original_argv


def run_zoo_train(arguments: list[str]) -> None:
    _parse_known_arguments(arguments)
    _run_zoo_script("train", arguments)


def run_zoo_enjoy(arguments: list[str]) -> None:
    """Default --folder to the log directory of ``train``. For an explorer, sample actions and print the entropy."""
    args = _parse_known_arguments(arguments)
    if args.algo not in EXPLORERS:
        return _run_zoo_script("enjoy", ["--folder", args.folder, *arguments])
    env_name, load_flags = EnvironmentName(args.env), (args.load_best, args.load_checkpoint, args.load_last_checkpoint)
    try:
        _, model_path, run_path = get_model_path(args.exp_id, args.folder, args.algo, env_name, *load_flags)
    except AssertionError as error:
        raise FileNotFoundError(f"{error}: train first, or set the log directory with -f.") from None
    sampling_flags = [] if args.deterministic else ["--stochastic"]
    _run_zoo_script("enjoy", ["--folder", args.folder, "--verbose", "0", *sampling_flags, *arguments])
    saved_run = SavedRun(Path(run_path))
    model = saved_run.load_model(Path(model_path))
    with closing(saved_run.make_env(_ENJOY_ENV_COUNT, **args.env_kwargs or {})) as env:
        print(evaluate_exploration(model, env, _ENJOY_GROUP_COUNT, deterministic=args.deterministic, seed=args.seed))


def finetune_explorer(args: argparse.Namespace) -> None:
    check_names([args.env], gym.registry, "environment")
    config = args.conf_file or str(FINETUNING_CONFIG)
    entry = merge_configs(read_entry(config, args.env), {"env_kwargs": args.env_kwargs})
    seed = int(np.random.default_rng().integers(2**31)) if args.seed is None else args.seed
    summaries = []
    for name, explorer in {"finetuned": args.explorer, **({"scratch": None} if args.scratch else {})}.items():
        manager = create_finetuning_manager(
            args.algo, explorer, args.env, entry, f"{args.log_folder}/{name}", seed, config=config,
            n_timesteps=args.n_timesteps or 0, hyperparams=args.hyperparams, n_eval_episodes=args.eval_episodes,
            tensorboard_log=args.tensorboard_log, verbose=args.verbose, device=args.device, show_progress=args.progress,
        )  # fmt: skip
        manager.args.gym_packages = args.gym_packages
        step_count = manager.train().num_timesteps
        callback: Any = manager.callbacks[-1]
        if not callback.has_ended:
            raise KeyboardInterrupt  # The zoo has caught it, and saved the model.
        initial, final = (np.mean(callback.evaluations_results[index]) for index in (0, -1))
        summaries.append(f"{name}: mean reward {initial:.2f} at the start, {final:.2f} after {step_count} steps")
    print(*summaries, sep="\n")
