"""Compiling functions with numba, with a disk cache that cannot go stale."""

import ast
import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit

_PACKAGE_PARENT = Path(__file__).parents[1]


def compile_cached(**options: Any) -> Callable[[Any], Any]:
    """
    ``numba.njit(cache=True, **options)``, with two differences.

    Numba invalidates a cache entry only if the function's own file changes. Here the entry's name includes a digest
    of every module of this package that the file imports. Without a writable cache directory, nothing is cached.
    """

    def decorate(function: Any) -> Any:
        function.__qualname__ += f"_{_compute_source_digest(Path(function.__code__.co_filename))}"
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # Numba's error for "no locator available".
            return njit(**options)(function)

    return decorate


@cache
def _compute_source_digest(path: Path) -> str:
    paths, pending_paths = {path}, [path]
    while pending_paths:
        new_paths = _find_imported_files(pending_paths.pop()) - paths
        paths |= new_paths
        pending_paths += new_paths
    return hashlib.sha256(b"".join(source.read_bytes() for source in sorted(paths))).hexdigest()[:12]


@cache
def _find_imported_files(path: Path) -> set[Path]:
    imports = [node for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.ImportFrom)]
    module_names = [
        name
        for node in imports
        if node.module is not None and node.module.startswith("sb3_maxent.")
        for name in (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
    ]
    return set(filter(Path.is_file, (_PACKAGE_PARENT / f"{name.replace('.', '/')}.py" for name in module_names)))
