"""Ask the hub which files a source names, at which commit and under what licence."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel

from touchstone_core.errors import UserError, require_extra
from touchstone_core.formats.corpus import Provenance
from touchstone_core.progress import listed
from touchstone_core.store.stored import Stored
from touchstone_data_prep.hub.settings import SourceSettings

# They tell `datasets` how a subset's files are parsed.
_CARDS = ("README.md", ".huggingface.yaml")


class HubFile(BaseModel):
    name: str
    size: int
    checksum: str


class Listing(Stored):
    FORMAT = "touchstone-hub-listing"

    dataset: str
    commit: str
    licence_tags: list[str]
    files: list[HubFile]
    cards: list[HubFile]
    # Where they are downloaded to. It is stored, since a job may have another HF_HOME.
    folder: Path

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def address(self, file: HubFile) -> str:
        """For `HfFileSystem`."""
        return f"datasets/{self.dataset}@{self.commit}/{file.name}"


def downloads_folder() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE).absolute() / "touchstone-gpt"


def origin(name: str, source: SourceSettings, listing: Listing | None = None) -> Provenance:
    """A tag that the config's licence does not mention is shown beside it, in case the terms have changed."""
    tags = ", ".join(listing.licence_tags) if listing else ""
    licence = source.licence or tags or ("none stated" if listing else "not given in the config")
    if tags.lower() not in licence.lower():
        licence += f" (the hub's tag: {tags})"
    dataset = source.dataset if source.is_on_hub else None
    revision = listing.commit if listing else dataset and source.revision
    return Provenance(source=name, dataset=dataset, revision=revision, licence=licence)


def list_source(source: SourceSettings) -> Listing:
    assert source.dataset
    require_extra("hub", f"Reading {source.dataset}", "datasets", "huggingface_hub")
    from huggingface_hub import HfApi, HfFileSystem

    with explained(source.dataset):
        api = HfApi()
        hub: Any = HfFileSystem()
        info = api.dataset_info(
            source.dataset, revision=source.revision, expand=["sha", "tags", "gated"], timeout=60
        )
        if info.gated:
            api.auth_check(info.id, repo_type="dataset")
        assert info.sha
        root = f"datasets/{info.id}@{info.sha}/"
        if source.files:
            files, cards = [file for glob in source.files for file in _matches(hub, root, glob)], []
        else:
            files = list(map(hub.info, _split_files(source, info.id, info.sha)))
            cards = [hub.info(root + name) for name in _CARDS if hub.isfile(root + name)]
        return Listing(
            dataset=info.id,
            commit=info.sha,
            licence_tags=[tag.partition(":")[2] for tag in info.tags or [] if tag.startswith("license:")],
            files=list({file["name"]: _hub_file(file, root) for file in files}.values()),
            cards=[_hub_file(card, root) for card in cards],
            folder=downloads_folder() / info.id / info.sha,
        )


def _matches(hub: Any, root: str, glob: str) -> list[dict[str, Any]]:
    found = hub.glob(root + glob, detail=True)
    names = (name for name in sorted(found) if "/." not in name and name != root + _CARDS[0])
    if files := [found[name] for name in names if found[name]["type"] == "file"]:
        return files
    folders = (root + str(folder) for folder in PurePosixPath(glob).parents[:-1])
    nearest = next(filter(hub.isdir, folders), root)
    there = [name.removeprefix(root) for name in sorted(hub.ls(nearest, detail=False))]
    raise UserError(f"no file matches '{glob}'; there are {listed(there)}")


def _split_files(source: SourceSettings, dataset: str, commit: str) -> list[str]:
    from datasets import load_dataset_builder

    subset, split = source.subset_and_split
    splits = load_dataset_builder(dataset, subset, revision=commit).config.data_files
    if split not in splits:
        raise UserError(f"it has no split '{split}', only {listed(list(map(str, splits)))}")
    return list(splits[split])


def _hub_file(entry: dict[str, Any], root: str) -> HubFile:
    name = entry["name"].removeprefix(root)
    if name.startswith("/") or ".." in name.split("/"):
        raise UserError(f"its file {name} lies outside it")
    checksum = f"sha256:{entry['lfs']['sha256']}" if entry["lfs"] else f"git:{entry['blob_id']}"
    return HubFile(name=name, size=entry["size"], checksum=checksum)


@contextmanager
def explained(dataset: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client passes on the errors of its HTTP library and of Arrow.
        cause = " ".join(str(error).split())[:400].removesuffix(".") or type(error).__name__
        raise UserError(
            f"The dataset '{dataset}' could not be read ({cause}). Check its name, revision, files, subset "
            "and split, and that this machine reaches the hub. A gated one needs HF_TOKEN."
        ) from None
