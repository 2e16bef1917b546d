"""Writes docs/config-keys.md from the settings classes: `python -m tests.support.config_reference`."""

import json
from typing import Literal, get_args, get_origin

from pydantic_core import to_jsonable_python

from tests.support.environment import REPOSITORY
from touchstone_core.settings import Operational, Settings, nested_settings
from touchstone_pipeline.config.recipe import Recipe
from touchstone_pipeline.config.study import Study

PAGE = REPOSITORY / "docs" / "config-keys.md"
_HEAD = """# Config keys

Generated from the source by `python -m tests.support.config_reference`. [Runs](runs.md) explains the files.
Changing a key marked † redoes nothing, and a stopped stage resumes under the new value. The same holds for
all of `local`, `cluster` and `wandb`.
"""


def _default(field):
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, Settings):
        return ""
    return f"`{json.dumps(to_jsonable_python(value), ensure_ascii=False)}`"


def _rows(section, prefix, seen, nested=True):
    for name, field in section.model_fields.items():
        inner = nested_settings(field.annotation)
        if inner and not nested:
            continue
        assert field.description, f"{section.__name__}.{name} has no docstring"
        meaning = " ".join(field.description.split())
        if get_origin(field.annotation) is Literal:
            meaning += " One of " + ", ".join(f"`{choice}`" for choice in get_args(field.annotation)) + "."
        if inner in seen:
            meaning += f" Keys as in `{seen[inner]}`."
        mark = " †" if Operational in field.metadata else ""
        yield f"| `{prefix}{name}`{mark} | {_default(field)} | {meaning.replace('|', '&#124;')} |"
        if inner and inner not in seen:
            member = {dict: ".<name>", list: ".<n>"}.get(get_origin(field.annotation), "")
            seen[inner] = f"{prefix}{name}{member}"
            yield from _rows(inner, f"{prefix}{name}{member}.", seen)


def _table(title, description, rows):
    return "\n".join(
        [f"## {title}", "", description, "", "| Key | Default | Meaning |", "|---|---|---|", *rows, ""]
    )


def reference():
    parts = [
        _HEAD,
        _table("Top level", "`extends` names a config to inherit from.", _rows(Recipe, "", {}, False)),
    ]
    for name, field in Recipe.model_fields.items():
        if section := nested_settings(field.annotation):
            parts.append(_table(f"`{name}`", field.description, _rows(section, f"{name}.", {})))
    parts.append(_table("Study files", "For `touchstone ablate`.", _rows(Study, "", {})))
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(reference())
