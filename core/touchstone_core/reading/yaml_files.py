"""YAML without its surprises: `no`, `001`, `12:30` and dates stay text, and `1e-5` is a number."""

import re
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from touchstone_core.errors import UserError
from touchstone_core.reading import limits, streams

_INT = r"-?(0|[1-9][0-9]{0,30}(_[0-9]{3})*)"
_PLAIN = {"null": "~|null|Null|NULL|", "bool": "true|True|TRUE|false|False|FALSE", "merge": "<<", "int": _INT}
_PLAIN["float"] = rf"({_INT}(\.[0-9]*)?|-?\.[0-9]+)([eE][-+]?[0-9]+)?"
_RESOLVERS = [(f"tag:yaml.org,2002:{tag}", re.compile(rf"({form})\Z")) for tag, form in _PLAIN.items()]


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {None: _RESOLVERS}


def read_yaml(path: Path) -> Any:
    return parse_yaml(streams.read_text(path, limit=limits.MAX_YAML_CHARACTERS), str(path))


def parse_yaml(text: str, source: str) -> Any:
    """PyYAML takes the last of two equal keys. Neither it nor ruamel.yaml bounds what aliases expand to."""
    try:
        nodes: list[Any] = [(root, 0) for root in yaml.compose_all(text, _Loader)]
        for node, depth in nodes:
            keys: dict[str, Any] = {}
            for key, _ in node.value if node.id == "mapping" else ():
                if key.id == "scalar" and keys.setdefault(key.value, key) is not key:
                    raise UserError(f"{source}, line {key.start_mark.line + 1}: {key.value!r} is set twice.")
            if node.id != "scalar":
                nodes += [(each, depth + 1) for each in (chain(*node.value) if keys else node.value)]
            elif not node.style and re.match(r"([\w.-]+:|-)?[\xa0\u3000]", node.value, re.ASCII):
                raise UserError(f"{source}, line {node.start_mark.line + 1}: a space is no-break or wide.")
            if len(nodes) > limits.MAX_YAML_VALUES or depth > limits.MAX_YAML_NESTING:
                raise UserError(f"{source} is over the limit on values or nesting, aliases included.")
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, KeyError, AttributeError, RecursionError) as error:
        problem = str(error).replace('\n  in "<unicode string>",', " at")
        raise UserError(f"{source} is not valid YAML: {problem}") from None
