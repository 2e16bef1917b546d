"""Download hub sources once, so that no job needs the network.

The hub's client discards a file that a stopped process had half received, and some files have 11 GB. So it
only lists them, and `core`'s download fetches them.
"""

import re
import shutil
from collections.abc import Mapping
from multiprocessing.pool import ThreadPool
from pathlib import Path

from touchstone_core.download import FetchError, download, open_session
from touchstone_core.errors import TouchstoneError, UserError, require_extra
from touchstone_core.formats.corpus import Provenance
from touchstone_core.progress import Advance, progress, say
from touchstone_core.store.fingerprint import fingerprint
from touchstone_core.store.locking import exclusive
from touchstone_data_prep.hub.listing import HubFile, Listing, downloads_folder, list_source, origin
from touchstone_data_prep.hub.settings import SourceSettings

# In a stage's folder: the listing of each hub source, which keeps the stage on one commit.
LISTINGS = "hub-sources"
_AT_ONCE = 4

SourcesByName = Mapping[str, SourceSettings]


def download_sources(stages: Mapping[Path | None, SourcesByName]) -> None:
    """By their stage's folder, if there is one. All are listed and shown before any is fetched."""
    found = [
        (name, source, stored_listing(source, out))
        for out, sources in stages.items()
        for name, source in sources.items()
        if source.is_on_hub
    ]
    listings = [listing for _, _, listing in found]
    if not _missing(listings):
        return
    for name, source, listing in found:
        say(f"{origin(name, source, listing)} Files: {len(listing.files):,}, {listing.size / 1e9:,.2f} GB.")
    with exclusive(downloads_folder(), wait=True):
        missing = _missing(listings)
        _check_room(missing)
        with (
            progress(f"Downloading into {downloads_folder()}", len(missing)) as advance,
            ThreadPool(_AT_ONCE) as pool,
        ):
            for _ in pool.imap_unordered(lambda each: _fetch(*each, advance), missing.values()):
                advance(1)


def stored_listing(source: SourceSettings, out: Path | None) -> Listing:
    """The hub is asked only if neither the stage nor, for a commit, an earlier download has the answer."""
    name = f"{fingerprint([source.dataset, source.revision, source.files, source.subset_and_split])}.json"
    if out and (out / LISTINGS / name).is_file():
        kept = Listing.load(out / LISTINGS / name)
        if not _missing([kept]):
            return kept
    else:
        kept = None
    require_extra("hub", f"Reading {source.dataset}", "huggingface_hub")
    from huggingface_hub import constants

    shared = downloads_folder() / ".listings" / name
    is_fixed = constants.HF_HUB_OFFLINE or re.fullmatch("[0-9a-f]{7,40}", source.revision or "")
    if not (listing := kept or (Listing.load(shared) if is_fixed and shared.is_file() else None)):
        listing = list_source(source)
        listing.save(shared)
    # The downloads may have been moved.
    listing.folder = downloads_folder() / listing.dataset / listing.commit
    if out:
        listing.save(out / LISTINGS / name)
    return listing


def origins(sources: SourcesByName, out: Path) -> list[Provenance]:
    """Of the sources that come from the hub or state a licence."""
    return [
        origin(name, source, stored_listing(source, out) if source.is_on_hub else None)
        for name, source in sources.items()
        if source.is_on_hub or source.licence
    ]


def _missing(listings: list[Listing]) -> dict[Path, tuple[Listing, HubFile]]:
    return {
        path: (listing, file)
        for listing in listings
        for file in listing.files + listing.cards
        if not (path := listing.folder / file.name).is_file() or path.stat().st_size != file.size
    }


def _part(path: Path) -> Path:
    return path.with_name(f".{path.name}.part")


def _received(path: Path) -> int:
    return _part(path).stat().st_size if _part(path).exists() else 0


def _check_room(missing: Mapping[Path, tuple[Listing, HubFile]]) -> None:
    needed = sum(file.size - _received(path) for path, (_, file) in missing.items())
    if needed > (free := shutil.disk_usage(downloads_folder()).free):
        raise UserError(
            f"The sources need {needed / 1e9:,.1f} GB more, and {downloads_folder()} has {free / 1e9:,.1f} "
            "GB free. Set HF_ASSETS_CACHE to a folder on a larger disk."
        )


def _fetch(listing: Listing, file: HubFile, advance: Advance) -> None:
    from huggingface_hub import constants, hf_hub_url
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    path = listing.folder / file.name
    if constants.HF_HUB_OFFLINE:
        raise UserError(
            f"{path} is missing, and HF_HUB_OFFLINE is set. Run `touchstone download CONFIG` on a machine "
            "that reaches the hub and shares that folder."
        )
    url = hf_hub_url(listing.dataset, file.name, repo_type="dataset", revision=listing.commit)
    with open_session() as session:
        session.headers.update(build_hf_headers())
        # A large file may break off many times. It is tried for as long as it grows.
        while True:
            received = _received(path)
            try:
                download(session, url, _part(path), file.checksum, advance)
                break
            except FetchError as error:
                if _received(path) <= received:
                    raise TouchstoneError(
                        f"{file.name} of {listing.dataset} could not be downloaded: {error}. Run the same "
                        "command again, and it goes on where it stopped."
                    ) from None
    _part(path).replace(path)
