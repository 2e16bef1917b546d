"""A stage's last act: the record of what it was made from. A folder with a manifest is finished."""

from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from touchstone_core.store.stored import Stored

MANIFEST_FILE = "manifest.json"
_LIBRARIES = (
    "touchstone-gpt",
    "torch",
    "transformers",
    "tokenizers",
    "datatrove",
    "megatron-core",
    "transformer-engine",
    "llamafactory",
    "deepspeed",
)


class Manifest(Stored):
    FORMAT = "touchstone-manifest"

    stage: str
    # The digest of `inputs`.
    key: str
    # All that decides the result: settings, digests of users' files, and the keys of earlier stages.
    inputs: dict[str, Any]
    config: dict[str, Any]
    counts: dict[str, Any]
    libraries: dict[str, str]
    finished_at: str


def write_manifest(
    folder: Path, stage: str, key: str, inputs: dict[str, Any], config: dict[str, Any], counts: dict[str, Any]
) -> None:
    Manifest(
        stage=stage,
        key=key,
        inputs=inputs,
        config=config,
        counts=counts,
        libraries=_installed_versions(),
        finished_at=datetime.now(UTC).isoformat(timespec="seconds"),
    ).save(folder / MANIFEST_FILE)


def read_manifest(folder: Path) -> Manifest | None:
    return Manifest.load(folder / MANIFEST_FILE) if (folder / MANIFEST_FILE).is_file() else None


def _installed_versions() -> dict[str, str]:
    versions = {}
    for library in _LIBRARIES:
        try:
            versions[library] = version(library)
        except PackageNotFoundError:
            continue
    return versions
