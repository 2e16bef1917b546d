"""YAML without its surprises: `no`, `001`, `12:30` and dates stay text, and `1e-5` is a number."""

import re
from pathlib import Path
from typing import Any

import yaml

from touchstone_core.errors import UserError
from touchstone_core.reading import limits
from touchstone_core.reading.text import open_text

_TAG = "tag:yaml.org,2002:"
_WHOLE = r"(?:0|[1-9][0-9]{0,30}(?:_[0-9]{3})*)"
_ODD_SPACE = re.compile(r"(?:[A-Za-z0-9_.-]+:|-)?[\xa0\u3000]")
_PLAIN_VALUES = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": rf"-?{_WHOLE}",
    "float": rf"-?(?:{_WHOLE}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?",
    "merge": r"<<",
}


def read_yaml(path: Path) -> Any:
    with open_text(path) as stream:
        return parse_yaml(stream.read(limits.MAX_YAML_CHARACTERS + 1), str(path))


def parse_yaml(text: str, source: str) -> Any:
    if len(text) > limits.MAX_YAML_CHARACTERS:
        raise UserError(f"{source} is longer than the limit of {limits.MAX_YAML_CHARACTERS:,} characters.")
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        raise UserError(f"{source}, {_explain(error)}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise UserError(f"{source}, line {line}: remove the control character there.") from None
    except (ValueError, KeyError, AttributeError) as error:
        raise UserError(f"{source}: a value does not fit its !! tag ({error}). Remove the tag.") from None


def _explain(error: yaml.MarkedYAMLError) -> str:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    if "'\\t'" in str(error.problem):
        return f"line {line}: YAML allows no tab here. Use spaces."
    if error.context and error.context_mark:
        return f"line {line}: {error.problem} ({error.context} from line {error.context_mark.line + 1})."
    if "mapping values" in str(error.problem):
        return f"line {line}: unexpected ':'. Check the indentation, and quote a value that holds ': '."
    return f"line {line}: {error.problem}."


def _refusal(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem.rstrip("."), problem_mark=mark)


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {
        None: [(_TAG + kind, re.compile(rf"(?:{form})\Z")) for kind, form in _PLAIN_VALUES.items()]
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0
        # For each finished node, its number of values and its depth once aliases are expanded.
        self._extents: dict[yaml.Node, tuple[int, int]] = {}

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if self._depth > limits.MAX_NESTING:
            raise _refusal(limits.TOO_DEEP, event.start_mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            self._measure(node)
        elif node not in self._extents:
            raise _refusal("this alias points to a value that contains it", event.start_mark)
        return node

    def _measure(self, node: yaml.Node) -> None:
        if isinstance(node, yaml.ScalarNode) and not node.style and _ODD_SPACE.match(node.value):
            problem = "a no-break or full-width space stands where YAML needs a plain one. Type it again"
            raise _refusal(problem, node.start_mark)
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            _refuse_repeats([key for key, _ in node.value])
            children = [child for pair in node.value for child in pair]
        size = 1 + sum(self._extents[child][0] for child in children)
        depth = max((self._extents[child][1] + 1 for child in children), default=0)
        if size > limits.MAX_YAML_VALUES:
            raise _refusal(f"aliases expand to over {limits.MAX_YAML_VALUES:,} values", node.start_mark)
        if depth > limits.MAX_NESTING:
            raise _refusal(limits.TOO_DEEP, node.start_mark)
        self._extents[node] = size, depth


def _refuse_repeats(keys: list[yaml.Node]) -> None:
    lines: dict[str, int] = {}
    for key in keys:
        if isinstance(key, yaml.ScalarNode):
            if key.value in lines:
                problem = f"the key {key.value!r} is already set on line {lines[key.value]}. Keep one"
                raise _refusal(problem, key.start_mark)
            lines[key.value] = key.start_mark.line + 1
