"""Reading pickles as data: no function that a pickle names is imported or called."""

import io
import pickle
import pickletools
import platform
import sys
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_maxent.migration import migrate_name
from sb3_maxent.serialization.manifest import ACTIVATION_CLASSES, UnregisteredNameError

_TRUSTED_PACKAGES = ("sb3_maxent", "stable_baselines3", "sb3_contrib", "torch")
_TRUSTED_BASE_CLASSES = (BaseModel, BaseFeaturesExtractor, th.optim.Optimizer, *ACTIVATION_CLASSES)


def has_foreign_bytecode(payload: bytes, python_version: str | None) -> bool:
    """
    Whether ``payload`` holds bytecode that this interpreter must not run. Cloudpickle stores the bytecode of lambdas,
    and of the functions and classes of ``__main__``.

    :param python_version: that wrote ``payload``, or None if that is unknown
    """
    if python_version is not None and tuple(python_version.split(".")[:2]) == platform.python_version_tuple()[:2]:
        return False
    return any(argument == "CodeType" for _, argument, _ in pickletools.genops(payload) if isinstance(argument, str))


class _Record:
    """A subclass stands for a global name in a pickle. An instance stands for a call of that name."""

    module_name = global_name = ""
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any, **keyword_arguments: Any) -> Any:
        if cls.module_name.startswith("cloudpickle"):
            return _make_record_class("cloudpickle", "a function or class that was saved as bytecode")
        record = super().__new__(cls)
        record.arguments = arguments
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def _ignore_items(self, *items: Any) -> None:
        pass

    __setitem__ = append = extend = _ignore_items


def _make_record_class(module_name: str, global_name: str) -> type[_Record]:
    return type("Record", (_Record,), {"module_name": module_name, "global_name": global_name})


class _RecordingUnpickler(pickle.Unpickler):
    def find_class(self, module_name: str, global_name: str) -> type[_Record]:
        return _make_record_class(*migrate_name(module_name, global_name))


def parse_pickle(payload: bytes) -> Any:
    """Return the pickle's built-in containers and values, with a record in place of each other object."""
    try:
        return _RecordingUnpickler(io.BytesIO(payload)).load()
    except Exception as error:  # Pickle's documentation lists no closed set of exceptions for bad input.
        raise UnregisteredNameError(f"a pickle that cannot be read as data ({error!r:.100})") from error


def resolve_records(value: Any) -> Any:
    """
    Convert the result of ``parse_pickle`` to arrays, spaces, slices, and the network classes of trusted packages.

    :raises UnregisteredNameError: for any other object
    """
    if isinstance(value, dict):
        return {key: resolve_records(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(resolve_records, value))
    if isinstance(value, type) and issubclass(value, _Record):
        return _resolve_class(value)
    return _resolve_instance(value) if isinstance(value, _Record) else value


def _resolve_class(record: type[_Record]) -> type:
    if record.module_name.partition(".")[0] in _TRUSTED_PACKAGES and record.module_name in sys.modules:
        resolved = vars(sys.modules[record.module_name]).get(record.global_name)
        if isinstance(resolved, type) and issubclass(resolved, _TRUSTED_BASE_CLASSES):
            return resolved
    raise UnregisteredNameError(_describe_record(record))


def _resolve_instance(record: _Record) -> Any:
    def get_field(name: str) -> Any:
        return resolve_records(record.state[name])

    match record.module_name.partition(".")[0], record.global_name, record.arguments:
        case "builtins", "slice" | "range", bounds:
            return (slice if record.global_name == "slice" else range)(*resolve_records(bounds))
        case "numpy", "dtype", (str(code), *_):
            return np.dtype(code).newbyteorder(record.state[1])
        case "numpy", "scalar", (dtype, buffer):
            return np.frombuffer(buffer, resolve_records(dtype))[0]
        case "numpy", "_frombuffer", (buffer, dtype, shape, "C" | "F" as order):
            return np.frombuffer(buffer, resolve_records(dtype)).reshape(shape, order=order).copy()
        case "numpy", "_reconstruct", _ if isinstance(record.state[-1], bytes):
            _, shape, dtype, is_fortran, buffer = record.state
            return np.frombuffer(buffer, resolve_records(dtype)).reshape(shape, order="F" if is_fortran else "C").copy()
        case "gymnasium", "Box", _:
            return spaces.Box(get_field("low"), get_field("high"), dtype=get_field("dtype"))
        case "gymnasium", "Discrete", _:
            return spaces.Discrete(get_field("n"), start=get_field("start"), dtype=get_field("dtype"))
        case "gymnasium", "MultiDiscrete", _:
            return spaces.MultiDiscrete(get_field("nvec"), get_field("dtype"), start=get_field("start"))
        case "gymnasium", "MultiBinary", _:
            return spaces.MultiBinary(get_field("n"))
        case "gymnasium", "Dict", _:
            return spaces.Dict(list(get_field("spaces").items()))
    raise UnregisteredNameError(_describe_record(type(record)))


def _describe_record(record: type[_Record]) -> str:
    return record.global_name if record.module_name == "cloudpickle" else f"{record.module_name}.{record.global_name}"
