"""Saving and loading SB3 zips: saves are atomic, and bytecode of another Python version is never run."""

import base64
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable
from typing import Any, Self

from sb3_maxent.atomic_files import PathOrFile, open_atomically
from sb3_maxent.migration import needs_migration, unpickle
from sb3_maxent.serialization.archive import read_json_member, read_zip
from sb3_maxent.serialization.pickles import has_foreign_bytecode, parse_pickle, resolve_records
from sb3_maxent.validation.arguments import convert_numpy_scalars

_PICKLE_KEY = ":serialized:"
# SB3 evaluates these while it builds a model, and derives the last from the first.
_SCHEDULE_NAMES = ("learning_rate", "clip_range", "clip_range_vf", "lr_schedule")
_REQUIRED_NAMES = ("policy_class", "policy_kwargs", "observation_space", "action_space")


class UnloadedArgument:
    """Replaces a saved function or class that was not loaded. Calling it raises ``message``."""

    def __init__(self, message: str):
        self.message, self.returns_zero = message, False

    def __call__(self, *args: Any, **kwargs: Any) -> float:
        if not self.returns_zero:
            raise ValueError(self.message)
        return 0.0


def describe_foreign_bytecode(path: PathOrFile, name: str, python_version: str | None) -> str:
    source = path if not isinstance(path, io.IOBase) else "the zip"
    return (
        f"{name} in {source} holds bytecode of Python {python_version or 'of an unknown version'}, which this "
        f"interpreter cannot run: pass it again, as load(..., custom_objects={{{name!r}: ...}})."
    )


def load_model[Model](
    load: Callable[..., Model], path: PathOrFile, custom_objects: dict[str, Any] | None = None, **kwargs: Any
) -> Model:
    """
    Call an algorithm's ``load``, leaving out the attributes that hold bytecode of another Python version.

    :param custom_objects: as in SB3; with ``kwargs``, it supplies those attributes
    """
    contents, custom_objects = read_zip(path), dict(custom_objects or {})
    python_version, schedules = _read_python_version(contents), []
    for name, value in read_json_member(path, contents, "data").items():
        payload = _get_pickle(value)
        if name in custom_objects or payload is None:
            continue
        if not has_foreign_bytecode(payload, python_version):
            if needs_migration(payload):
                custom_objects[name] = unpickle(payload)
            continue
        if name in kwargs:
            custom_objects[name] = kwargs[name]
            continue
        message = describe_foreign_bytecode(path, name, python_version)
        if name in _REQUIRED_NAMES:
            raise ValueError(message)
        if name != "lr_schedule":
            warnings.warn(message, stacklevel=3)
        custom_objects[name] = placeholder = UnloadedArgument(message)
        if name in _SCHEDULE_NAMES:
            placeholder.returns_zero = True
            schedules.append(placeholder)
    model = load(contents, custom_objects=custom_objects, **kwargs)
    for placeholder in schedules:
        placeholder.returns_zero = False
    return model


def read_attributes(path: PathOrFile, contents: io.BytesIO, names: Iterable[str]) -> dict[str, Any]:
    """Read a model's saved attributes as data. Raises ``UnregisteredNameError`` if one needs unpickling."""
    data = read_json_member(path, contents, "data")
    payloads = {name: _get_pickle(data[name]) for name in names}
    return {
        name: data[name] if payload is None else resolve_records(parse_pickle(payload))
        for name, payload in payloads.items()
    }


def _get_pickle(value: Any) -> bytes | None:
    return base64.b64decode(value[_PICKLE_KEY]) if isinstance(value, dict) and _PICKLE_KEY in value else None


def _read_python_version(contents: io.BytesIO) -> str | None:
    system_info = zipfile.Path(contents, "system_info.txt")
    match = re.search(r"Python: (\S+)", system_info.read_text("utf-8")) if system_info.exists() else None
    return None if match is None else match[1]


class ModelFileMixin:
    """``save`` and ``load`` for an SB3 algorithm. List it before the SB3 class."""

    def save(
        self, path: PathOrFile, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """As in SB3. If saving fails, ``path`` is unchanged."""
        with open_atomically(path, ".zip") as file:
            super().save(file, exclude, include)  # type: ignore[misc]

    @classmethod
    @convert_numpy_scalars
    def load(
        cls,
        path: PathOrFile,
        env: Any = None,
        device: Any = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """As in SB3, which unpickles parts of the file. Functions saved by another Python version are left out."""
        kwargs |= {"env": env, "device": device, "print_system_info": print_system_info, "force_reset": force_reset}
        return load_model(super().load, path, custom_objects, **kwargs)  # type: ignore[misc]
