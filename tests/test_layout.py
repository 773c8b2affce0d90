"""The package's import order, and its use of torch."""

import ast
import pkgutil
import re
from pathlib import Path

import pytest

import sb3_maxent
from sb3_maxent.migration import MOVED_NAMES

PACKAGE_DIRECTORY = Path(sb3_maxent.__file__).parent
# A package imports only from later rows.
LAYERS = [
    "__main__", "__init__", "api", "zoo", "transfer plotting",
    "mepol bonus skills dual_head tabular sequential", "evaluation",
    "rewards", "rollout", "serialization", "optim",
    "common", "envs", "vec_env", "finite", "wrappers", "entropy", "spaces",
    "validation", "atomic_files compilation migration zoo_configs",
]  # fmt: skip
LAYER_INDICES = {name: index for index, row in enumerate(LAYERS) for name in row.split()}
SOURCE_PATHS = sorted(PACKAGE_DIRECTORY.rglob("*.py"))


def find_imported_names(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_to_later_layers():
    edges = {
        (path.relative_to(PACKAGE_DIRECTORY).parts[0].removesuffix(".py"), name.split(".")[1])
        for path in SOURCE_PATHS
        for name in find_imported_names(path)
        if name.startswith("sb3_maxent.")
    }
    assert len(edges) > 50
    assert [(a, b) for a, b in sorted(edges) if a != b and LAYER_INDICES[a] >= LAYER_INDICES[b]] == []


@pytest.mark.parametrize(("old_path", "new_path"), MOVED_NAMES.items())
def test_moved_name_exists_only_at_its_new_path(old_path, new_path):
    assert callable(pkgutil.resolve_name(new_path))
    with pytest.raises((ImportError, AttributeError)):
        pkgutil.resolve_name(old_path)


def test_no_private_torch_name_is_used():
    pattern = re.compile(r"\b(?:torch|th)(?:\.\w+)*\._(?!foreach_|_)\w+")
    assert pattern.search("from torch.utils._pytree import x") and not pattern.search("th._foreach_add_")
    assert [match for path in SOURCE_PATHS for match in pattern.findall(path.read_text("utf-8"))] == []
