"""Atomic file output. Every file that this package saves is written through ``open_atomically``."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

type PathOrFile = str | Path | BufferedIOBase


@contextmanager
def open_atomically(path: PathOrFile, default_suffix: str = "") -> Iterator[BufferedIOBase]:
    """
    Yield a binary file that replaces ``path`` if the block succeeds. Otherwise ``path`` is unchanged.

    :param path: missing parent directories are created. An open file, a device or a pipe is written directly.
    :param default_suffix: appended if ``path`` has no suffix, or names a directory
    """
    if not isinstance(path, str | os.PathLike):
        yield path
        return
    target = add_default_suffix(path, default_suffix)
    if target.exists() and not target.is_file():
        with target.open("wb") as file:
            yield file
        return
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary_path.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def add_default_suffix(path: str | Path, suffix: str) -> Path:
    return Path(path) if Path(path).suffix and not Path(path).is_dir() else Path(f"{path}{suffix}")
