"""Validation of an entry before the zoo uses it, since the zoo's own errors are raised late and name no remedy."""

import inspect
import re

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_maxent.validation.arguments import check_count
from sb3_maxent.zoo.entries import Entry
from sb3_maxent.zoo.name_validation import check_names
from sb3_maxent.zoo.yaml_files import check_mapping

_ZOO_KEYS = {
    *("n_timesteps", "n_envs", "n_workers", "normalize", "frame_stack", "env_wrapper", "vec_env_wrapper", "callback"),
    *("env_kwargs", "monitor_kwargs", "noise_type", "noise_std"),
}
_FLAG_KEYS = {"env", "seed", "verbose", "device", "tensorboard_log"}
_SCHEDULE_KEYS = {"learning_rate", "clip_range"}


def validate_entry(entry: Entry, algorithm: type[BaseAlgorithm], source: str) -> Entry:
    """Return ``entry`` in the form that the zoo accepts, or raise ValueError that names its ``source``."""
    for key in _FLAG_KEYS.intersection(entry):
        raise ValueError(f"{source} sets {key}, which is a command-line flag: use --{key.replace('_', '-')}.")
    check_names(entry, (_ZOO_KEYS | _get_argument_names(algorithm)) - _FLAG_KEYS, "key", source)
    if not isinstance(policy_name := entry.get("policy", ""), str):
        raise ValueError(f"policy={policy_name!r} in {source}: give a name such as MlpPolicy, or remove the key.")
    # For these keys, None selects the default. An algorithm's other arguments get None.
    entry = {key: value for key, value in entry.items() if value is not None or key not in _SCHEDULE_KEYS | _ZOO_KEYS}
    if "n_timesteps" not in entry:
        raise ValueError(f"{source} has no n_timesteps: add it, or pass -n.")
    if isinstance(entry["n_timesteps"], float) and entry["n_timesteps"].is_integer():
        entry["n_timesteps"] = int(entry["n_timesteps"])
    for key in {"n_timesteps", "n_envs", "n_workers"} & entry.keys():
        check_count(key, entry[key])
    for key in _SCHEDULE_KEYS:
        if isinstance(entry.get(key), str) and not re.fullmatch(r"lin_\d*\.?\d+([eE][-+]?\d+)?", entry[key]):
            raise ValueError(f"{key}={entry[key]!r} in {source}: use a number, or lin_<number> to decay to zero.")
    check_mapping(entry.get("env_kwargs", {}), f"env_kwargs in {source}")
    policy = algorithm.policy_aliases.get(entry.get("policy", "MlpPolicy"))
    if policy is not None and isinstance(entry.get("policy_kwargs"), dict):
        check_names(entry["policy_kwargs"], _get_argument_names(policy), "key", f"policy_kwargs of {source}")
    return entry


def _get_argument_names(cls: type) -> set[str]:
    """Return the constructor's argument names, and those of the base classes that receive its ``**kwargs``."""
    names = set()
    for constructor in (vars(base)["__init__"] for base in cls.__mro__ if "__init__" in vars(base)):
        _, *parameters = inspect.signature(constructor).parameters.values()
        names |= {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name[0] != "_"}
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
            break
    return names
