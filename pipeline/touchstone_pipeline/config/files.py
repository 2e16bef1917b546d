"""From a name or a file to a checked recipe: built-in configs, `extends`, cluster profiles and `--set`."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

from touchstone_core.errors import UserError, did_you_mean
from touchstone_core.overrides import merged, parse_overrides, with_value
from touchstone_core.reading import read_yaml
from touchstone_pipeline.config.recipe import Recipe
from touchstone_pipeline.packaged import (
    CONFIGS,
    LATEST_EDITION,
    packaged_config,
    packaged_sample,
    packaged_toy,
)
from touchstone_pipeline.stages.registry import STAGE_TYPES

ConfigKind = Literal["recipes", "clusters", "ablations"]
_PACKAGED = {"${sample}": packaged_sample, "${toy}": packaged_toy}


def built_in(kind: ConfigKind) -> list[str]:
    return sorted(file.stem for file in (CONFIGS / kind).glob("*.yaml"))


def find_config(name: str, kind: ConfigKind, beside: Path = Path(), edition: int = LATEST_EDITION) -> Path:
    """A file, relative to `beside`, or else a built-in config."""
    file = beside / Path(name).expanduser()
    if file.is_file():
        return file
    if name in built_in(kind):
        return packaged_config(f"{kind}/{name}.yaml", edition)
    raise UserError(
        f"'{name}' is neither a file nor one of the built-in {kind}. {did_you_mean(name, built_in(kind))}"
    )


def read_config(
    file: Path, kind: ConfigKind, edition: int = LATEST_EDITION, descendants: tuple[Path, ...] = ()
) -> dict[str, Any]:
    """A file's values over those of the config that it `extends`."""
    if file.resolve() in descendants:
        raise UserError(f"{file} extends itself, directly or through another file.")
    values = read_yaml(file)
    if not isinstance(values, dict):
        raise UserError(f"{file} must hold keys and values, such as `seed: 0`.")
    parent = values.pop("extends", None)
    if kind == "recipes" or (kind == "ablations" and not descendants):
        values = {"name": "_".join(file.stem.split()), **values}
    if kind == "recipes" and isinstance(values.get("cluster"), str):
        values["cluster"] = _cluster(values["cluster"], file.parent, edition)
    if parent is None:
        return values
    if not isinstance(parent, str):
        raise UserError(f"{file}: 'extends' must be one file or built-in name.")
    inherited = read_config(
        find_config(parent, kind, file.parent, edition), kind, edition, (*descendants, file.resolve())
    )
    return _inherit(inherited, values)


def config_name(config: str, kind: ConfigKind, overrides: Sequence[str] = ()) -> str:
    """The name that gives a run or a study its default folder, which in turn says which edition to load."""
    file = find_config(config, kind)
    return str((read_config(file, kind) | dict(parse_overrides(overrides)))["name"])


def load_recipe(config: str, overrides: Sequence[str] = (), edition: int = LATEST_EDITION) -> Recipe:
    file = find_config(config, "recipes", edition=edition)
    return changed_recipe(file, parse_overrides(overrides), f"Config {config}", edition)


def changed_recipe(file: Path, changes: Iterable[tuple[str, Any]], source: str, edition: int) -> Recipe:
    values = read_config(file, "recipes", edition)
    for key, value in changes:
        stage, dot, _ = key.partition(".")
        if dot and stage in STAGE_TYPES and values.get(stage, {}) is None:
            raise UserError(f"{source}: {key} is set, but {stage} is null. It would turn the stage on again.")
        values = with_value(values, *with_cluster_read(key, value, edition))
    return Recipe.checked(_with_packaged_paths(values, edition), source)


def with_cluster_read(key: str, value: Any, edition: int) -> tuple[str, Any]:
    """The same change, with a profile's keys in place of its name."""
    return key, _cluster(value, Path(), edition) if key == "cluster" and isinstance(value, str) else value


class _WholeProfile(dict[str, Any]):
    """A profile given by name replaces the inherited one: another cluster's partition must not linger."""


def _cluster(name: str, beside: Path, edition: int) -> _WholeProfile:
    return _WholeProfile(read_config(find_config(name, "clusters", beside, edition), "clusters", edition))


def _inherit(inherited: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    whole = {key: value for key, value in values.items() if isinstance(value, _WholeProfile)}
    return merged(inherited, values) | whole


def _with_packaged_paths(value: Any, edition: int) -> Any:
    if isinstance(value, dict):
        return {key: _with_packaged_paths(item, edition) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_packaged_paths(item, edition) for item in value]
    for prefix, folder in _PACKAGED.items():
        if isinstance(value, str) and value.startswith(prefix):
            return str(folder(edition)) + value.removeprefix(prefix)
    return value
