"""Operations that apply to both array and Dict observations."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

type Observations = th.Tensor | dict[str, th.Tensor]
type ArrayObservations = np.ndarray | dict[str, np.ndarray]


def map_observations(function: Callable[..., Any], *observations: Any) -> Any:
    """Apply ``function`` to the arrays, or key by key to the dicts of arrays."""
    if isinstance(observations[0], dict):
        return {key: function(*(parts[key] for parts in observations)) for key in observations[0]}
    return function(*observations)


def get_observation_parts[Part](observations: Part | dict[str, Part]) -> list[Part]:
    return list(observations.values()) if isinstance(observations, dict) else [observations]


def split_observations(observations: Observations, keys: list[Any]) -> list[th.Tensor]:
    """The parts in the order of ``keys``, which are those of ``get_subspaces``."""
    return [observations[key] for key in keys] if isinstance(observations, dict) else [observations]


def join_observations(parts: Sequence[th.Tensor], keys: list[Any]) -> Observations:
    """The inverse of ``split_observations``."""
    return parts[0] if keys == [None] else dict(zip(keys, parts, strict=True))


def flatten_observations(observations: Observations, keys: list[Any]) -> th.Tensor:
    """(n, d): the entries of all parts, in the order of ``keys``."""
    return th.cat([part.reshape(part.shape[0], -1) for part in split_observations(observations, keys)], dim=1)


def get_subspaces(space: spaces.Space) -> dict[Any, spaces.Space]:
    """The parts of a Dict space by key, or any other space under the key None."""
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {None: space}


def copy_to_tensors(values: Any, device: th.device) -> Any:
    """Copy an array, a tensor or a dict of them. Environments may overwrite the originals at their next step."""
    if isinstance(values, dict):
        return {key: copy_to_tensors(part, device) for key, part in values.items()}
    if isinstance(values, th.Tensor):
        return values.to(device, copy=True)
    tensor = th.from_numpy(np.array(values, order="C"))
    return tensor if device.type == "cpu" else tensor.to(device)


def convert_to_arrays(tensors: Observations) -> Any:
    """On the CPU, the arrays share memory with ``tensors``."""
    return map_observations(lambda tensor: tensor.numpy(force=True), tensors)


def replace_rows(batch: Observations, rows: list[int], values: list[Any]) -> Observations:
    """Return a copy of ``batch`` in which each of ``rows`` holds its entry of ``values``."""

    def replace_part(part: th.Tensor, *row_values: Any) -> th.Tensor:
        stacked = th.stack(row_values) if isinstance(row_values[0], th.Tensor) else th.from_numpy(np.array(row_values))
        part = part.clone()
        part[rows] = stacked.to(part).view(len(rows), *part.shape[1:])
        return part

    return map_observations(replace_part, batch, *values)
