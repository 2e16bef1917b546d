"""`--set a.b=value`, and the merging of one config over another."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from touchstone_core.errors import UserError
from touchstone_core.reading import parse_yaml

# Anything else, such as a path that holds "#" or ": ", is text as typed.
_YAML_VALUE = re.compile(r"""[\[{"'].*|[\w.+~-]+""", re.DOTALL)


def parse_overrides(overrides: Sequence[str]) -> list[tuple[str, Any]]:
    parsed = []
    for override in overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        if not equals or not all(key.split(".")):
            raise UserError(f"--set {override}: expected KEY=VALUE, as in --set pretrain.steps=100.")
        is_yaml = _YAML_VALUE.fullmatch(text) and text != "-"
        parsed.append((key, parse_yaml(text, f"--set {key}") if is_yaml else text))
    return parsed


def apply_overrides(values: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    for key, value in parse_overrides(overrides):
        values = with_value(values, key, value)
    return values


def with_value(values: Any, key: str, value: Any) -> Any:
    """A copy of `values` in which the dotted `key` has `value`. A number picks an item of a list."""
    name, _, rest = key.partition(".")
    if isinstance(values, list):
        if not name.isdecimal() or int(name) >= len(values):
            raise UserError(f"Cannot set '{key}' in a list of {len(values)} items, which count from 0.")
        index = int(name)
        return [
            *values[:index],
            with_value(values[index], rest, value) if rest else value,
            *values[index + 1 :],
        ]
    if values is not None and not isinstance(values, dict):
        raise UserError(f"Cannot set '{key}' inside {values!r}, which is a value and not a section.")
    section = values or {}
    return {**section, name: with_value(section.get(name), rest, value) if rest else value}


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Sections merge key by key; lists and values replace."""
    result = dict(base)
    for key, value in changes.items():
        both_sections = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both_sections else value
    return result
