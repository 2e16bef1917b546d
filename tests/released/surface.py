"""What users' programs may rely on. `python -m tests.released.surface` adds what is new to the record."""

import inspect
import json
from pathlib import Path
from typing import Literal, get_args, get_origin

import click
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

import touchstone_eval
from touchstone_core.settings import Settings, nested_settings
from touchstone_eval.benchmarks import SUITES, TASKS
from touchstone_eval.importer.own_tasks import TaskRecord
from touchstone_eval.prompts.templates import TEMPLATE_NAMES
from touchstone_pipeline.cli import touchstone
from touchstone_pipeline.config.files import built_in
from touchstone_pipeline.config.recipe import Recipe
from touchstone_pipeline.config.study import Study

RECORD = Path(__file__).with_suffix(".txt")


def _commands(command, name):
    yield name
    for place, parameter in enumerate(command.params):
        flags = parameter.opts if isinstance(parameter, click.Option) else [f"argument {place}"]
        yield from (f"{name} {flag}" for flag in flags)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for word in command.list_commands(context):
            if not (inner := command.get_command(context, word)).hidden:
                yield from _commands(inner, f"{name} {word}")


def _keys(section, prefix):
    """With their defaults: a stage's key leaves those out, so a new default would reuse old results."""
    for name, field in section.model_fields.items():
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        # Bare too, so that a required key may become optional.
        yield f"{prefix}{name}"
        if not field.is_required() and not isinstance(default, Settings):
            yield f"{prefix}{name} = {json.dumps(to_jsonable_python(default))}"
        if get_origin(field.annotation) is Literal:
            yield from (f"{prefix}{name} takes {choice}" for choice in get_args(field.annotation))
        if inner := nested_settings(field.annotation):
            yield from _keys(inner, f"{prefix}{name}.")


def _parameters(function, name):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        where = f" at {place}" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        yield f"python {name}({parameter.name}{where}{default})"


def _fields(annotation, seen):
    """Those of a result type and of the types in it. They are the keys of `--json` too."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel) and annotation not in seen:
        seen.add(annotation)
        members = (name for name, value in vars(annotation).items() if isinstance(value, property))
        yield from (f"python {annotation.__name__}.{name}" for name in (*annotation.model_fields, *members))
        for field in annotation.model_fields.values():
            yield from _fields(field.annotation, seen)
    for inner in get_args(annotation):
        yield from _fields(inner, seen)


def _python():
    from touchstone_pipeline.callback import EvaluationCallback

    yield from _parameters(EvaluationCallback, "EvaluationCallback")
    for name in touchstone_eval.__all__:
        value = getattr(touchstone_eval, name)
        yield from _fields(value, set()) if isinstance(value, type) else _parameters(value, name)


def surface():
    names = {"task": [*TASKS, *SUITES], "template": TEMPLATE_NAMES}
    names |= {kind: built_in(kind) for kind in ("recipes", "clusters", "ablations")}
    return {
        *_commands(touchstone, "touchstone"),
        *_keys(Recipe, "config "),
        *_keys(Study, "study "),
        *_keys(TaskRecord, "own task "),
        *_python(),
        *(f"{kind} {name}" for kind in names for name in names[kind]),
    }


def released():
    return set(RECORD.read_text().splitlines())


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in sorted(released() | surface())))
