"""Loading of explorers and agents without running any code from their zips."""

import io
import pickle
from itertools import pairwise
from typing import Any, NamedTuple

import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import load_from_zip_file

from sb3_maxent.atomic_files import PathOrFile
from sb3_maxent.common.policies import MlpPolicy
from sb3_maxent.common.policy_copies import build_policy, copy_policy
from sb3_maxent.common.stepwise_policy import StepwisePolicy
from sb3_maxent.mepol.algorithms import AlphaMepol, HMepol, Mepol
from sb3_maxent.mepol.base import EntropyPretrainer
from sb3_maxent.mepol.explorer import Explorer
from sb3_maxent.mepol.off_policy import OffPolicyMepol
from sb3_maxent.rollout.normalization import Statistics, get_model_statistics, match_normalization
from sb3_maxent.serialization.archive import (
    EXPLORER_NAMES,
    identify_algorithm,
    read_archive,
    read_json_member,
    read_zip,
)
from sb3_maxent.serialization.manifest import UnregisteredNameError, decode_value
from sb3_maxent.serialization.model_files import read_attributes

_ALGORITHMS = {cls.__name__: cls for cls in (Mepol, AlphaMepol, HMepol, OffPolicyMepol, EntropyPretrainer)}
_DAMAGE_ERRORS = (KeyError, TypeError, AttributeError, RuntimeError, pickle.UnpicklingError)


class Source(NamedTuple):
    """
    :param statistics: of the VecNormalize that the policy's observations need
    :param policy_kwargs: of the model, for a policy class that is not ours
    """

    policy: BasePolicy
    statistics: Statistics | None
    policy_kwargs: dict[str, Any]


def load_explorer(path: PathOrFile, device: th.device | str = "auto") -> Explorer:
    """
    Open an explorer's zip without running any code from it.

    The model takes unnormalized observations, even if it was trained under VecNormalize.
    Its optimizers and seed are new: to resume a run exactly, use the algorithm's ``load``.
    """
    explorer = _rebuild_explorer(path, device)
    explorer.match_normalization()
    return explorer


def load_source(explorer: Any) -> Source:
    """:param explorer: an explorer, a fine-tuned agent, a policy, or the path of a zip"""
    if not hasattr(explorer, "predict"):
        if identify_algorithm(explorer, contents := read_zip(explorer)) in (
            None,
            "TRPO",
            "PPO",
            "RecurrentTRPO",
            "RolloutTRPO",
        ):
            return _read_agent(explorer, contents)
        explorer = _rebuild_explorer(explorer, "cpu")
    policy = getattr(explorer, "policy", explorer)
    if isinstance(policy, MlpPolicy):
        return Source(policy, get_model_statistics(explorer), {})
    if not isinstance(policy, BasePolicy) or isinstance(policy, StepwisePolicy):
        raise ValueError(_describe_unsupported_source(explorer))
    return Source(policy, get_model_statistics(explorer), getattr(explorer, "policy_kwargs", {}))


def _describe_unsupported_source(source: object) -> str:
    return (
        f"The {type(source).__name__} has no explorer policy: pass an explorer, or a TRPO or PPO that warm_start "
        "returned, or the path of its zip."
    )


def _read_agent(path: PathOrFile, contents: io.BytesIO) -> Source:
    class_name = identify_algorithm(path, contents) or "its algorithm's class"
    remedy = f"if you trust the file, open it with the load() of {class_name}, which unpickles it, and pass that model"
    data = read_json_member(path, contents, "data")
    # In zips that warm_start did not mark, only VecNormalize and the off-policy algorithms set `_last_original_obs`.
    if data.get("normalizes_observations", data.get("_last_original_obs") is not None):
        raise ValueError(
            f"{path} may need VecNormalize statistics, which it does not hold: {remedy}, with that wrapper."
        )
    try:
        attributes = read_attributes(
            path, contents, ["policy_class", "policy_kwargs", "observation_space", "action_space"]
        )
        policy_class, policy_kwargs = attributes.pop("policy_class"), attributes.pop("policy_kwargs")
        weights: Any = load_from_zip_file(contents, load_data=False, device="cpu")[1]["policy"]
        _check_network_size(policy_kwargs, weights)
        arguments = {"lr_schedule": BasePolicy._dummy_schedule, **attributes, **policy_kwargs}
        policy = build_policy(policy_class, arguments | ({"use_sde": True} if data.get("use_sde") else {}), weights)
    except UnregisteredNameError as error:
        raise ValueError(f"{path} needs {error}, which is not part of sb3_maxent: {remedy}.") from None
    except _DAMAGE_ERRORS as error:
        raise ValueError(f"{path} is damaged or was modified ({error!r:.200}): restore the original file.") from error
    return Source(policy, None, {} if isinstance(policy, MlpPolicy) else policy_kwargs)


def copy_standalone_policy(explorer: Any) -> MlpPolicy:
    """A copy of the policy of a model or a zip, which takes unnormalized observations."""
    original, statistics, _ = load_source(explorer)
    if not isinstance(original, MlpPolicy):
        raise ValueError(_describe_unsupported_source(explorer if hasattr(explorer, "predict") else original))
    policy = copy_policy(original)
    match_normalization(statistics, None, policy)
    return policy


def _rebuild_explorer(path: PathOrFile, device: th.device | str) -> Explorer:
    manifest, contents = read_archive(path, EXPLORER_NAMES)
    try:
        # Without its data member, SB3 reads only tensors, with torch's weights-only loader.
        weights: dict[str, Any] = load_from_zip_file(contents, load_data=False, device="cpu")[1]
        policy_class, policy_kwargs = decode_value(manifest["policy_class"]), decode_value(manifest["policy_kwargs"])
        _check_network_size(policy_kwargs, weights["policy"])
        explorer: Any = _ALGORITHMS[manifest["algorithm"]](
            policy_class, None, policy_kwargs=policy_kwargs, device=device, _init_setup_model=False,
            **_decode_hyperparameters(manifest["hyperparameters"]),
        )  # fmt: skip
        for name in ("observation_space", "action_space", "n_envs", "num_timesteps"):
            setattr(explorer, name, decode_value(manifest[name]))
        explorer.vec_normalize_statistics = decode_value(manifest["vec_normalize"])
        explorer._trained_timesteps = explorer.num_timesteps
        explorer._setup_model()
        for name in explorer._get_torch_save_params()[0]:
            if not name.endswith("optimizer"):
                getattr(explorer, name).load_state_dict(weights[name])
    except UnregisteredNameError as error:
        raise ValueError(
            f"{path} needs {error}, which is not part of sb3_maxent. If you trust the file, make that importable and "
            f"call {manifest['algorithm']}.load({str(path)!r}), which unpickles it; then pass that model on."
        ) from None
    except _DAMAGE_ERRORS as error:
        raise ValueError(f"{path} is damaged or was modified ({error!r:.200}): restore the original file.") from error
    return explorer


def _decode_hyperparameters(encoded: dict[str, Any]) -> dict[str, Any]:
    """Schedules were saved by name only, and are reset to their defaults."""
    arguments = {}
    for name, value in encoded.items():
        try:
            arguments[name] = decode_value(value)
        except UnregisteredNameError:
            if name == "entropy_features":
                arguments[name] = _raise_unsaved_features
    # With the saved seed, loading would reseed the global random number generators.
    return {**arguments, "seed": None, "tensorboard_log": None, "verbose": 0}


def _raise_unsaved_features(observations: Any) -> Any:
    raise ValueError(
        "This explorer's entropy_features was a function, which load_explorer does not run: "
        "pass entropy_features=..., or set that attribute of the model."
    )


def _check_network_size(policy_kwargs: dict[str, Any], weights: dict[str, th.Tensor]) -> None:
    """Reject a manifest that would allocate a much larger network than ``weights`` contains."""
    net_arch, history_size = policy_kwargs.get("net_arch") or [], policy_kwargs.get("history_size", 0)
    layer_widths = [*(net_arch.values() if isinstance(net_arch, dict) else [net_arch]), [history_size] * 2]
    weight_count = max(sum(a * b for a, b in pairwise([1, *widths])) for widths in layer_widths)
    if weight_count > sum(tensor.numel() for tensor in weights.values()):
        raise RuntimeError(f"the manifest specifies {weight_count} weights, more than the file contains")
