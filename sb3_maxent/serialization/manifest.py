"""JSON serialization of spaces and policy arguments. Decoding imports and executes nothing that a file names."""

import json
import math
import zlib
from types import FunctionType
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, NatureCNN

from sb3_maxent.common.categorical import CategoricalExtractor
from sb3_maxent.common.extractors import DictExtractor, ImageExtractor
from sb3_maxent.common.fourier import FourierExtractor
from sb3_maxent.common.policies import MARKOV_POLICY_ALIASES

_MAX_SIZE = 10**8
ACTIVATION_CLASSES = [getattr(th.nn, name) for name in th.nn.modules.activation.__all__]
_EXTRACTORS = [FlattenExtractor, ImageExtractor, DictExtractor, CategoricalExtractor, FourierExtractor]
_EXTRACTORS += [NatureCNN, CombinedExtractor]
_REGISTERED_CLASSES = {
    cls.__name__: cls for cls in (*MARKOV_POLICY_ALIASES.values(), *ACTIVATION_CLASSES, *_EXTRACTORS)
}


class UnregisteredNameError(ValueError):
    """A value was saved by name only. The message is that name."""


def encode_value(value: Any) -> Any:
    """Convert ``value`` to JSON types. Unregistered classes, functions and other objects are stored by name only."""
    if isinstance(value, np.ndarray | np.generic | range):
        value = np.asarray(value).tolist()
    if isinstance(value, float) and not np.isfinite(value):
        return {":float:": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [encode_value(item) for item in value]
    if isinstance(value, dict):
        return {str(key): encode_value(item) for key, item in value.items()}
    if isinstance(value, slice):
        return {":slice:": encode_value([value.start, value.stop, value.step])}
    if isinstance(value, spaces.Space):
        return {":space:": _encode_space(value)}
    if isinstance(value, type) and _REGISTERED_CLASSES.get(value.__name__) is value:
        return {":class:": value.__name__}
    definition = value if hasattr(value, "__qualname__") else type(value)
    return {":user:": f"{definition.__module__}.{definition.__qualname__}"}


def describe_value(value: Any) -> str:
    """A string that is equal for equal values. A checksum distinguishes functions with one name, such as lambdas."""
    if isinstance(value, FunctionType):
        code = value.__code__
        return f"{value.__qualname__} {zlib.crc32(repr((code.co_code, code.co_consts, code.co_names)).encode()):08x}"
    return json.dumps(encode_value(value))


def decode_value(value: Any) -> Any:
    """The inverse of ``encode_value``. Raises ``UnregisteredNameError`` for a value that was stored by name only."""
    match value:
        case {":float:": text}:
            return float(text)
        case {":slice:": bounds}:
            return slice(*bounds)
        case {":space:": description}:
            return _decode_space(description)
        case {":class:": name} if name in _REGISTERED_CLASSES:
            return _REGISTERED_CLASSES[name]
        case {":class:": name} | {":user:": name}:
            raise UnregisteredNameError(name)
        case dict():
            return {key: decode_value(item) for key, item in value.items()}
        case list():
            return [decode_value(item) for item in value]
    return value


def _encode_space(space: spaces.Space) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": [[key, _encode_space(subspace)] for key, subspace in space.items()]}
    layout = {"shape": encode_value(space.shape), "dtype": str(space.dtype)}
    if isinstance(space, spaces.Box):
        low, high = (bound.flat[0] if (bound == bound.flat[0]).all() else bound for bound in (space.low, space.high))
        return {"type": "Box", "low": encode_value(low), "high": encode_value(high), **layout}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), **layout}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "n": encode_value(space.nvec), "start": encode_value(space.start), **layout}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": encode_value(space.n)}
    raise ValueError(f"{space} is not supported: use Box, Discrete, MultiDiscrete, MultiBinary or a Dict of them.")


def _decode_space(description: dict[str, Any]) -> spaces.Space:
    match decode_value(description):
        case {"type": "Dict"}:
            return spaces.Dict([(key, _decode_space(subspace)) for key, subspace in description["spaces"]])
        case {"type": "Box", "low": low, "high": high, "shape": shape, "dtype": dtype} if math.prod(shape) <= _MAX_SIZE:
            return spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), tuple(shape), dtype)
        case {"type": "Discrete", "n": n, "start": start, "dtype": dtype}:
            return spaces.Discrete(n, start=start, dtype=dtype)
        case {"type": "MultiDiscrete", "n": n, "start": start, "dtype": dtype}:
            return spaces.MultiDiscrete(n, dtype=dtype, start=start)
        case {"type": "MultiBinary", "n": n}:
            return spaces.MultiBinary(n)
    raise ValueError(f"Cannot read the space {description!r}: the file is damaged, or from a newer release.")
