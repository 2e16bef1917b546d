"""Writes docs/config-keys.md from the settings classes: `python -m tests.support.config_reference`."""

import json
from collections import defaultdict
from typing import Literal, get_args, get_origin

from pydantic_core import to_jsonable_python

from tests.support.environment import REPOSITORY
from touchstone_core.settings import Operational, Settings, nested_settings
from touchstone_eval.settings import EvalSettings
from touchstone_pipeline.config.recipe import Recipe
from touchstone_pipeline.config.study import Study

PAGE = REPOSITORY / "docs" / "config-keys.md"
_HEAD = """# Config keys

Each key is followed by its default, unless that is null or empty. You can change a key marked †, or any
key of `local`, `cluster` or `wandb`, without redoing any work. [Runs](runs.md#configs) explains how to write
a config. This page is generated from the source.
"""


def _default(field):
    if field.is_required():
        return " (required)"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, Settings) or (value := to_jsonable_python(value)) in (None, "", [], {}):
        return ""
    return f" (`{value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}`)"


def _meaning(field):
    meaning = " ".join(field.description.split())
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    if any(f"`{choice}`" not in meaning for choice in choices):
        meaning += " One of " + ", ".join(f"`{choice}`" for choice in choices) + "."
    return meaning


def _lines(section, prefix, described):
    """A key that an earlier section has too, with the same default and meaning, is only named."""
    shared = defaultdict(list)
    for name, field in section.model_fields.items():
        inner = nested_settings(field.annotation)
        if inner and section is Recipe:
            continue
        assert field.description, f"{section.__name__}.{name} has no docstring"
        entry = f"{'†' if Operational in field.metadata else ''}{_default(field)}: {_meaning(field)}"
        if (first := described.setdefault((name, entry, inner), prefix)) != prefix:
            shared[first].append(f"`{prefix}{name}`")
            continue
        yield f"- `{prefix}{name}`{entry}"
        if inner:
            member = {dict: ".<name>", list: ".<n>"}.get(get_origin(field.annotation), "")
            yield from _lines(inner, f"{prefix}{name}{member}.", described)
    for first, keys in shared.items():
        yield f"- {', '.join(keys)}: As in `{first.removesuffix('.')}`."


def reference():
    described = {}
    # A stage's model has the keys of `eval`, which is where a reader looks for them.
    evaluation = list(_lines(EvalSettings, "eval.", described))
    parts = [("Top level", "`extends` names a config to inherit from.", _lines(Recipe, "", {}))]
    for name, field in Recipe.model_fields.items():
        if section := nested_settings(field.annotation):
            lines = evaluation if name == "eval" else _lines(section, f"{name}.", described)
            parts.append((f"`{name}`", field.description, lines))
    parts.append(("Study files", "`touchstone ablate` reads these keys.", _lines(Study, "", {})))
    sections = ("\n".join([f"## {title}", "", about, "", *lines, ""]) for title, about, lines in parts)
    return "\n".join([_HEAD, *sections])


if __name__ == "__main__":
    PAGE.write_text(reference())
