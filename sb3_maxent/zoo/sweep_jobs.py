"""The jobs of a sweep. Only the workers import this module, which loads torch and the zoo."""

import importlib
import inspect
import io
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import Any

from sb3_maxent.evaluation.exploration import evaluate_exploration
from sb3_maxent.mepol.explorer import Explorer
from sb3_maxent.transfer.loading import load_explorer
from sb3_maxent.zoo.algorithms import EXPLORERS
from sb3_maxent.zoo.finetuning import create_finetuning_manager
from sb3_maxent.zoo.logs import read_curve
from sb3_maxent.zoo.manager import Manager
from sb3_maxent.zoo.name_validation import check_names
from sb3_maxent.zoo.registration import get_manager_class, register_with_zoo
from sb3_maxent.zoo.scored_managers import ScoredManager
from sb3_maxent.zoo.sweep_plan import Run

_CURVE_POINTS = 10
# The smallest eval_freq. Training collects whole batches, even for fewer requested steps.
_MIN_EVAL_FREQ = 2000
_CURVE_GROUP_COUNT = 2
_EVALUATION_ENV_COUNT = 50
_EVALUATION_SEED = 10**6


def _create_manager(run: Run, explorer: Explorer | None, directory: Path) -> Manager:
    for package in run.gym_packages:
        importlib.import_module(package)
    register_with_zoo()
    settings: dict[str, Any] = {"config": "the sweep", "verbose": 0, "device": "cpu"}
    run_arguments = run.env, run.entry, str(directory), run.seed
    if run.is_finetuning:
        manager: Manager = create_finetuning_manager(run.algo, explorer, *run_arguments, **settings)
    else:
        manager = get_manager_class(run.algo).from_entry(run.algo, *run_arguments, **settings)
        if isinstance(manager, ScoredManager):
            manager.n_eval_episodes = _CURVE_GROUP_COUNT
        manager.eval_freq = max(manager.read_hyperparameters()[0]["n_timesteps"] // _CURVE_POINTS, _MIN_EVAL_FREQ)
    manager.save_path, manager.params_path = str(directory), str(directory / manager.env_name)
    manager.args.gym_packages = run.gym_packages
    return manager


def check_run(run: Run, directory: Path) -> None:
    """Build the run's environments and model, which raises for invalid settings."""
    check_names(run.evaluation, list(inspect.signature(evaluate_exploration).parameters)[2:], "key", "evaluation")
    with redirect_stdout(io.StringIO()):
        _create_manager(run, None, directory).setup_experiment()[0].env.close()  # type: ignore[index, union-attr]


def train_run(run: Run, explorer_zip: bytes | None, directory: Path) -> dict[str, float]:
    with redirect_stdout(io.StringIO()):
        manager = _create_manager(run, load_explorer(io.BytesIO(explorer_zip)) if explorer_zip else None, directory)
        model = manager.train()
    if run.is_finetuning or run.algo not in EXPLORERS:
        metric, curve = read_curve(directory)
        metric = metric.removeprefix("mean ")
        return {f"final {metric}": curve.y[-1], f"{metric} over training": curve.y.mean()}
    manager.normalize = False  # The model has the statistics.
    with closing(manager.create_envs(_EVALUATION_ENV_COUNT, eval_env=True)) as env:
        result = evaluate_exploration(model, env, **{"seed": _EVALUATION_SEED + run.seed, **run.evaluation})
    return {name: getattr(result, name) for name in ("entropy", "worst", "cvar", "coverage")}
