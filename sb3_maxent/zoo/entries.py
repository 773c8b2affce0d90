"""Lookup of an experiment's entry in a config file."""

import importlib
import runpy
from copy import deepcopy
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium as gym

import sb3_maxent.zoo_configs
from sb3_maxent.zoo.name_validation import check_names
from sb3_maxent.zoo.yaml_files import check_mapping, read_mapping

CONFIG_DIRECTORY = Path(sb3_maxent.zoo_configs.__file__).parent
FINETUNING_CONFIG = CONFIG_DIRECTORY / "finetune" / "default.yml"
Entry = dict[str, Any]


def find_zoo_directory() -> Path | None:
    spec = find_spec("rl_zoo3")  # Importing it takes seconds.
    return Path(spec.origin).parent if spec and spec.origin else None


def list_configs() -> dict[str, Path]:
    """Map each algorithm to its config file: the zoo's own, or ours."""
    zoo_paths = directory.glob("hyperparams/*.yml") if (directory := find_zoo_directory()) else ()
    return {path.stem: path for path in [*zoo_paths, *CONFIG_DIRECTORY.glob("*.yml")]}


def find_config(algo: str, config: str | None) -> str:
    """:param config: as ``--conf-file``: a file, a module, "published", "manager", or None for the algorithm's own"""
    if config in ("published", "manager"):
        if not (path := CONFIG_DIRECTORY / config / f"{algo}.yml").exists():
            choices = ", ".join(sorted(path.stem for path in CONFIG_DIRECTORY.glob(f"{config}/*.yml")))
            raise ValueError(f"There are no {config} settings for {algo}: choose from {choices}.")
        return str(path)
    if config is None:
        check_names([algo], list_configs(), "algorithm")
    return config or str(list_configs()[algo])


def read_entry(config: str, env_id: str, fallback_key: str = "default") -> Entry:
    if config.lower().endswith((".yml", ".yaml")):
        entries = read_mapping(config)
    elif config.endswith(".py"):
        entries = runpy.run_path(config)["hyperparams"]
    else:
        entries = importlib.import_module(config).hyperparams
    key = env_id if env_id in entries else fallback_key if fallback_key in entries else "default"
    if key != env_id and env_id in gym.registry:
        _check_key_spelling(entries, env_id, config)
    if key not in entries:
        raise ValueError(f"{config} has no entry for {env_id}: add one under that id, or under `default`.")
    return deepcopy(check_mapping(entries[key], f"The entry {key} of {config}"))


def merge_configs(entry: Entry, overrides: Entry) -> Entry:
    """As ``entry | overrides``, but mappings such as ``policy_kwargs`` are merged key by key."""
    nested_keys = [key for key in overrides if isinstance(entry.get(key), dict) and isinstance(overrides[key], dict)]
    return entry | overrides | {key: entry[key] | overrides[key] for key in nested_keys}


def _check_key_spelling(entries: dict[Any, Any], env_id: str, config: str) -> None:
    """Raise if a key of ``entries`` is a misspelling of ``env_id``, which would silently select the default entry."""
    # Other versions of an id, and ids of packages that are not loaded, are not misspellings.
    base_id = _strip_version(env_id)
    keys = {str(key).lower(): key for key in entries if key not in gym.registry and _strip_version(key) != base_id}
    keys |= {env_id.lower(): key for key in entries if key in (base_id, env_id.partition("/")[2])}
    for typo in get_close_matches(env_id.lower(), keys, n=1, cutoff=0.92):
        raise ValueError(f"Unknown environment {keys[typo]!r} in {config}: did you mean {env_id!r}?")


def _strip_version(env_id: object) -> str:
    return str(env_id).rpartition("-v")[0] or str(env_id)
