"""Typed config sections: frozen, closed to unknown keys, and able to say what decides their result."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from touchstone_core.errors import UserError, did_you_mean

# A file or folder that the user supplies. The pipeline checks that it exists and fingerprints its content.
InputPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


class Operational:
    """Marks a field that changes how work is done and not what comes out: `Annotated[int, Operational]`.

    Changing such a field redoes nothing, and a stopped stage resumes under the new value.
    """


class Settings(BaseModel):
    """Give each field a docstring: the config reference is made from them."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    @classmethod
    def checked(cls, values: Any, source: str) -> Self:
        """Validate a user's values. `source` names where they came from."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = dict.fromkeys(_explain(cls, details) for details in error.errors())
            raise UserError(f"{source}: " + "\n  ".join(problems)) from None

    def identity(self, digest: Callable[[Path], str]) -> dict[str, Any]:
        """The values that decide the result, with each path replaced by the `digest` of its content.

        Defaults are left out, so that a key added in a later release does not redo finished work.
        A released default must therefore never change.
        """
        identity = {}
        for name, field in type(self).model_fields.items():
            if Operational not in field.metadata:
                value = _identity(getattr(self, name), digest)
                if value != _identity(field.get_default(call_default_factory=True), digest):
                    identity[name] = value
        return identity

    def deciding_values(self) -> dict[str, Any]:
        """For people to read: every key that decides the result, with paths by their last part."""
        return {
            name: _identity(getattr(self, name), lambda path: path.name)
            for name, field in type(self).model_fields.items()
            if Operational not in field.metadata
        }

    def input_paths(self) -> Iterator[tuple[str, Path]]:
        """Each path that decides the result, with its dotted key."""
        for name, field in type(self).model_fields.items():
            if Operational not in field.metadata:
                yield from _paths(name, getattr(self, name))


def differing_keys(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Compares two results of `Settings.identity`, which leaves out a key that is at its default."""
    unset = object()
    return sorted(key for key in {*before, *now} if before.get(key, unset) != now.get(key, unset))


def _identity(value: Any, digest: Callable[[Path], str]) -> Any:
    if isinstance(value, Settings):
        return value.identity(digest)
    if isinstance(value, Path):
        return digest(value)
    if isinstance(value, dict):
        return {key: _identity(item, digest) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_identity(item, digest) for item in value]
    return value


def _paths(key: str, value: Any) -> Iterator[tuple[str, Path]]:
    if isinstance(value, Path):
        yield key, value
    elif isinstance(value, Settings):
        yield from ((f"{key}.{inner}", path) for inner, path in value.input_paths())
    elif isinstance(value, dict | list | tuple):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _paths(f"{key}.{name}", item)


def nested_settings(annotation: Any) -> type[Settings] | None:
    """The section type inside an annotation such as `dict[str, Source] | None`."""
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        return annotation
    return next(filter(None, map(nested_settings, get_args(annotation))), None)


def _explain(root: type[Settings], details: ErrorDetails) -> str:
    key = ".".join(map(str, details["loc"]))
    if details["type"] == "extra_forbidden":
        section = root
        for part in map(str, details["loc"][:-1]):
            if part in section.model_fields:
                section = nested_settings(section.model_fields[part].annotation) or section
        return f"unknown key '{key}'. {did_you_mean(str(details['loc'][-1]), list(section.model_fields))}"
    if details["type"] == "missing":
        return f"'{key}' is required."
    if details["type"] == "value_error":
        message = details["msg"].removeprefix("Value error, ")
        return f"'{key}': {message}" if key else message
    message = "Input should be a section of keys" if details["type"] == "model_type" else details["msg"]
    return f"'{key or 'the top level'}' is {repr(details['input'])[:80]}. {message}."
