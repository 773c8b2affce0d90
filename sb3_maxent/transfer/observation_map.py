"""Extending an explorer's policy to a task whose observation has more entries."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_maxent.common.policies import MlpPolicy
from sb3_maxent.common.transfer_extractors import MappedExtractor
from sb3_maxent.rollout.features import Indices, select_columns
from sb3_maxent.spaces.observations import get_subspaces

ObservationMap = Indices | str | Sequence[str] | Mapping[str, Indices | None]


def get_extractor_kwargs(policy: MlpPolicy) -> dict[str, Any]:
    """The arguments of an ``ExplorerExtractor`` that equals the extractor of ``policy``."""
    return {"extractor_class": policy.features_extractor_class, "extractor_kwargs": policy.features_extractor_kwargs}


def map_policy(source: MlpPolicy, task_space: spaces.Space, observation_map: ObservationMap) -> MlpPolicy:
    """A policy for ``task_space`` that acts as ``source`` does. The weights of the other entries are zero."""
    columns = _find_columns(observation_map, task_space, source.observation_space)
    extractor_kwargs = {"source_space": source.observation_space, "columns": columns, **get_extractor_kwargs(source)}
    arguments: dict[str, Any] = source._get_constructor_parameters() | {"observation_space": task_space}
    arguments |= {"features_extractor_class": MappedExtractor, "features_extractor_kwargs": extractor_kwargs}
    with th.random.fork_rng(devices=[]):
        target: Any = type(source)(**arguments)
    for name in ("pi_features_extractor", "vf_features_extractor"):
        getattr(target, name).extractor.source.load_state_dict(getattr(source, name).state_dict())

    width, added_width = source.features_dim, target.features_dim - source.features_dim
    parameter_names, source_tensors = dict(target.named_parameters()), source.state_dict()
    for name, tensor in target.state_dict().items():
        if "features_extractor." in name:
            continue
        if tensor.shape == source_tensors[name].shape:
            tensor.copy_(source_tensors[name])
            continue
        # The last axis starts with one or two blocks of features, each of which has grown at its end.
        indices = th.arange(source_tensors[name].shape[-1])
        block_count = (tensor.shape[-1] - len(indices)) // added_width
        if name in parameter_names:
            tensor.zero_()
        tensor[..., indices + added_width * (indices // width).clamp(max=block_count)] = source_tensors[name].cpu()
    return target


def _find_columns(observation_map: Any, task_space: spaces.Space, source_space: spaces.Space) -> list[int]:
    parts, source_keys = get_subspaces(task_space), list(get_subspaces(source_space))
    selection = [observation_map] if isinstance(observation_map, str) else observation_map
    if isinstance(selection, Sequence) and all(isinstance(key, str) for key in selection):
        selection = dict.fromkeys(selection)
    elif not isinstance(selection, Mapping):
        selection = {None: selection}
    if not selection or not selection.keys() <= parts.keys():
        choices = "indices" if None in parts else f"keys from {list(parts)}, or a dict from those keys to indices"
        raise ValueError(f"observation_map={observation_map!r} does not apply to {task_space}: give {choices}.")
    sizes = {key: spaces.flatdim(part) for key, part in parts.items()}
    offsets = dict(zip(sizes, np.cumsum([0, *sizes.values()]), strict=False))
    columns: list[int] = []
    for key in source_keys if set(source_keys) == set(selection) else selection:
        if selection[key] is not None and not isinstance(parts[key], spaces.Box | spaces.MultiBinary):
            raise ValueError(f"observation_map indexes {parts[key]}, which is one-hot encoded: select all of it.")
        indices = np.arange(sizes[key])[select_columns(selection[key], sizes[key], "observation_map")]
        columns += (offsets[key] + indices).tolist()
    if len(columns) != spaces.flatdim(source_space):
        raise ValueError(
            f"observation_map={observation_map!r} selects {len(columns)} entries: select the "
            f"{spaces.flatdim(source_space)} that correspond to the explorer's {source_space}, in its order."
        )
    return columns
