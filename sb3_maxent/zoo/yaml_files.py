"""A YAML loader that accepts 1e-3 and None, and rejects duplicate keys."""

import re
from pathlib import Path
from typing import Any

import yaml


class _Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, first_keys = super().compose_mapping_node(anchor), dict[str, yaml.Node]()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<" and first_keys.setdefault(key.value, key) != key:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} appears twice", problem_mark=key.start_mark)
        return node


def _construct_exponent(loader: _Loader, node: yaml.ScalarNode) -> float | int:
    number = loader.construct_yaml_float(node)
    return int(number) if number.is_integer() else number


# PyYAML follows YAML 1.1, in which 1e-3 and None are strings.
_EXPONENT_PATTERN = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$")
_Loader.add_implicit_resolver("!exponent", _EXPONENT_PATTERN, list("-+.0123456789"))
_Loader.add_constructor("!exponent", _construct_exponent)
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("None$"), ["N"])


def read_mapping(path: str | Path) -> dict[Any, Any]:
    # Given bytes, PyYAML reads byte-order marks itself.
    with open(path, "rb") as file:
        try:
            contents = yaml.load(file, _Loader)
        except yaml.reader.ReaderError as error:
            raise ValueError(f"{path} is not plain text at position {error.position}: save it as UTF-8.") from None
        except yaml.YAMLError as error:
            has_nbsp = "\N{NO-BREAK SPACE}".encode() in Path(path).read_bytes()
            hint = "\nIt contains non-breaking spaces: replace them with ordinary spaces." if has_nbsp else ""
            raise ValueError(f"{path} is not valid YAML: {error}{hint}") from None
    return check_mapping(contents, str(path))


def check_mapping(value: object, source: str) -> dict[Any, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{source} contains {value!r:.80}: it needs lines of the form `key: value`.")
    return value


def ensure_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
