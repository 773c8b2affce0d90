"""Imports of optional dependencies."""

import importlib
from importlib.util import find_spec
from types import ModuleType


def import_optional_module(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise _make_import_error(error.name, extra) from error


def require_optional_package(package: str, extra: str) -> None:
    """Raise ``ModuleNotFoundError`` if ``package`` is not installed, without importing it."""
    if find_spec(package) is None:
        raise _make_import_error(package, extra)


def _make_import_error(name: str | None, extra: str) -> ModuleNotFoundError:
    return ModuleNotFoundError(f'Missing {name}. In your sb3-maxent checkout, run: pip install ".[{extra}]"', name=name)
