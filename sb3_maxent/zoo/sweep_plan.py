"""Expansion of a sweep's YAML file into runs."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from sb3_maxent.zoo.algorithms import EXPLORERS
from sb3_maxent.zoo.entries import FINETUNING_CONFIG, Entry, find_config, list_configs, merge_configs, read_entry
from sb3_maxent.zoo.name_validation import check_names
from sb3_maxent.zoo.yaml_files import check_mapping, ensure_list, read_mapping

_KEYS = ("algorithms", "envs", "seeds", "n_timesteps", "hyperparams", "evaluation", "goals", "finetune", "gym_packages")
_ENV_KEYS = ("env_kwargs", "env_wrapper", "vec_env_wrapper", "frame_stack")
_MAX_RUNS = 100_000
SCRATCH = "scratch"


@dataclass
class Run:
    """
    :param label: the algorithm's name in the sweep
    :param is_finetuning: whether it trains on a goal
    :param explorer: the name of the run that it is initialized from, if any
    """

    label: str
    algo: str
    env: str
    seed: int
    entry: Entry
    gym_packages: list[str]
    evaluation: dict[str, Any] = field(default_factory=dict)
    is_finetuning: bool = False
    explorer: str | None = None

    @cached_property
    def name(self) -> str:
        """The run's relative directory. It contains a hash of the settings, so that stale results are never reused."""
        try:
            settings = json.dumps([self.algo, self.env, self.entry, self.evaluation, self.explorer], sort_keys=True)
        except TypeError as error:
            raise ValueError(f"{self.label} needs JSON settings, with classes as dotted names: {error}.") from None
        digest = hashlib.sha256(settings.encode()).hexdigest()[:10]
        stage = "finetuned" if self.is_finetuning else "trained"
        return f"{stage}/{self.label}/{self.env.replace('/', '-')}_{self.seed}_{digest}"


def plan_sweep(path: Path) -> list[Run]:
    sweep = {key: value for key, value in read_mapping(path).items() if value is not None}
    check_names(sweep, _KEYS, "key", str(path))
    for key in {"algorithms", "envs"} - {key for key, value in sweep.items() if value}:
        raise ValueError(f"{path} has no {key}: add a line such as `{key}: [...]`.")
    algorithms, envs = _parse_algorithms(sweep["algorithms"]), ensure_list(sweep["envs"])
    goals = [check_mapping(goal, "A goal (its env_kwargs)") for goal in ensure_list(sweep.get("goals", []))]
    seeds, packages = _parse_seeds(sweep.get("seeds", 3)), ensure_list(sweep.get("gym_packages", []))
    if (run_count := len(algorithms) * len(envs) * len(seeds) * (1 + len(goals))) > _MAX_RUNS:
        raise ValueError(f"{path} specifies {run_count} runs: keep a sweep to {_MAX_RUNS}.")
    for key in ("hyperparams", "evaluation", "finetune"):
        check_mapping(sweep.setdefault(key, {}), f"{key} in {path}")
    shared_settings = sweep["hyperparams"] | {key: sweep[key] for key in sweep.keys() & {"n_timesteps"}}
    has_scratch = algorithms.pop(SCRATCH, None) is not None
    if not goals and (has_scratch or sweep["finetune"]):
        raise ValueError(f"{path} specifies fine-tuning or scratch runs, but has no goals: add `goals: [...]`.")

    runs = []
    for env in map(str, envs):
        training_runs = []
        for label, settings in algorithms.items():
            algo, entry = _resolve_entry(merge_configs(shared_settings, settings), label, env, path)
            if goals and algo not in EXPLORERS:
                raise ValueError(f"{label} is not an explorer, which goals need: for a baseline, list `{SCRATCH}`.")
            training_runs += [Run(label, algo, env, seed, entry, packages, sweep["evaluation"]) for seed in seeds]
        runs += training_runs
        algo, entry = _resolve_entry({"conf_file": str(FINETUNING_CONFIG), **sweep["finetune"]}, "trpo", env, path)
        # Scratch runs use the _ENV_KEYS of the first explorer.
        scratch_entry = training_runs[0].entry if training_runs else shared_settings
        sources = [(run.label, run.seed, run.entry, run.name) for run in training_runs]
        sources += [(SCRATCH, seed, scratch_entry, None) for seed in seeds if has_scratch]  # type: ignore[misc]
        for (label, seed, source_entry, explorer), goal in product(sources, goals):
            env_entry = {key: source_entry[key] for key in _ENV_KEYS if key in source_entry}
            task_entry = merge_configs(merge_configs(env_entry, entry), {"env_kwargs": goal})
            runs.append(Run(label, algo, env, seed, task_entry, packages, is_finetuning=True, explorer=explorer))
    return list({run.name: run for run in runs}.values())


def _resolve_entry(settings: Entry, default_algo: str, env: str, path: Path) -> tuple[str, Entry]:
    algo, config = settings.get("algo", default_algo), settings.get("conf_file")
    check_names([algo], [*list_configs(), SCRATCH], "algorithm", str(path))
    if config is not None and (path.parent / str(config)).is_file():
        config = str(path.parent / config)
    overrides = {key: value for key, value in settings.items() if key not in ("algo", "conf_file")}
    return algo, merge_configs(read_entry(find_config(algo, config), env), overrides)


def _parse_algorithms(value: Any) -> dict[str, Entry]:
    """Map labels to settings. ``value`` is a name, a mapping of labels to settings, or a list of both."""
    algorithms: dict[str, Entry] = {}
    for item in ensure_list(value):
        for label, settings in (item if isinstance(item, dict) else {str(item): None}).items():
            if not re.fullmatch(r"\w[-\w. ]{0,79}", str(label)) or str(label).lower() in map(str.lower, algorithms):
                raise ValueError(f"{label!r} names a directory: use it once, with letters, digits, spaces and -_.")
            algorithms[str(label)] = check_mapping({} if settings is None else settings, f"The algorithm {label}")
    if algorithms.get(SCRATCH):
        raise ValueError(f"{SCRATCH} takes its settings from `finetune`: move {algorithms[SCRATCH]} there.")
    return algorithms


def _parse_seeds(value: Any) -> range | list[int]:
    if not value or not all(type(seed) is int and 0 <= seed < 2**32 for seed in ensure_list(value)):
        raise ValueError(f"seeds={value!r}: use a count, or a list of non-negative integers.")
    return value if isinstance(value, list) else range(value)
