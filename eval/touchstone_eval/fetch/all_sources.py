"""Every source in turn. One failure does not stop the rest."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from touchstone_core.errors import UserError
from touchstone_core.progress import Advance, progress, say, warn
from touchstone_core.store.fingerprint import fingerprint
from touchstone_core.store.locking import exclusive
from touchstone_eval.benchmarks import DATASETS, resolve_tasks
from touchstone_eval.fetch import hub
from touchstone_eval.fetch.archives import NoUnpacker, extract
from touchstone_eval.fetch.download import Downloader, FetchError, Unreachable, has_checksum
from touchstone_eval.fetch.sources import Pin, Source

GITHUB = "https://raw.githubusercontent.com"


def select_sources(tasks: Sequence[str] | None) -> list[Source]:
    ids = DATASETS if tasks is None else [task.id for task in resolve_tasks(tasks)]
    return list({source.folder: source for id in ids if (source := DATASETS[id].source)}.values())


def fetch_data(raw: Path, sources: Sequence[Source], mirror: str | None = None) -> dict[str, Any]:
    """For each dataset: its `state` (fetched, failed or manual), its `licence`, and what is left `to_do`."""
    base = _checked_address(GITHUB if mirror is None else mirror)
    datasets = {}
    steps = sum(len(source.pins) + len(source.hub) for source in sources)
    with (
        exclusive(raw),
        httpx.Client(follow_redirects=True, timeout=httpx.Timeout(60, connect=10)) as client,
        progress("Fetching", steps) as advance,
    ):
        fetcher = _Fetcher(raw, base, Downloader(client, advance), advance)
        for source in sources:
            say(f"{source.folder}: {source.credit}. Licence: {source.licence}.")
            to_do = [*fetcher.from_repository(source), *fetcher.from_hub(source)]
            state = "failed" if to_do else "fetched"
            if source.by_hand and not any((raw / source.folder).glob("[!.]*")):
                state, to_do = "manual", [source.by_hand.format(folder=raw / source.folder)]
            datasets[source.folder] = {
                "state": state,
                "licence": source.licence,
                "to_do": to_do,
                "remark": source.remark,
            }
    return {"datasets": datasets}


def _checked_address(mirror: str) -> str:
    try:
        url = httpx.URL(mirror)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise UserError("--mirror must be an address that starts with http:// or https://.")
    return mirror.rstrip("/")


@dataclass
class _Fetcher:
    raw: Path
    base: str
    downloader: Downloader
    advance: Advance

    def from_repository(self, source: Source) -> Iterator[str]:
        """Yields what to do about each download that failed."""
        downloads: dict[str, list[Pin]] = defaultdict(list)
        for pin in source.pins:
            if self._is_in_place(pin):
                self.advance(1)
            else:
                downloads[pin.address].append(pin)
        failure: FetchError | None = None
        for pins in downloads.values():
            try:
                if isinstance(failure, Unreachable):
                    raise failure
                self._fetch(pins)
            except FetchError as error:
                failure = error
                yield f"{pins[0].path}: {error}. Download {pins[0].page} and {self._placing(pins)}."
            self.advance(len(pins), source.folder)

    def from_hub(self, source: Source) -> Iterator[str]:
        failures: dict[str, FetchError] = {}
        for wanted in source.hub:
            target = self.raw / source.folder / hub.file_name(wanted)
            try:
                if not any(target.parent.glob(f"{target.stem}.*")):
                    if wanted.dataset in failures:
                        raise failures[wanted.dataset]
                    hub.fetch_split(wanted, target)
            except FetchError as error:
                if isinstance(error, Unreachable):
                    failures[wanted.dataset] = error
                yield (
                    f"{wanted.dataset}: {error}. Or download its {target.stem} split from "
                    f"https://huggingface.co/datasets/{wanted.dataset} and save it in {target.parent} "
                    f"as {target.stem}.parquet, .csv or .jsonl."
                )
            self.advance(1, source.folder)

    def _is_in_place(self, pin: Pin) -> bool:
        target = self.raw / pin.file
        return target.is_file() and has_checksum(target, pin.member_checksum if pin.member else pin.checksum)

    def _placing(self, pins: Sequence[Pin]) -> str:
        if pins[0].member is None:
            return f"save it as {self.raw / pins[0].file}"
        return f"save it as {self._saved_archive(pins[0])}, then fetch again to unpack it"

    def _saved_archive(self, pin: Pin) -> Path:
        return self.raw / Path(pin.file).parts[0] / Path(pin.path).name

    def _fetch(self, pins: Sequence[Pin]) -> None:
        """The pins of one download: a file, or the members of one archive."""
        first = pins[0]
        part = self.raw / ".downloads" / fingerprint(first.address)
        archive = self._saved_archive(first)
        if first.member is None or not (archive.is_file() and has_checksum(archive, first.checksum)):
            self.downloader.download(f"{self.base}/{first.address}", part, first.checksum)
            _put(part, archive if first.member else self.raw / first.file)
        if first.member is None:
            return
        part.parent.mkdir(exist_ok=True)
        try:
            for pin in pins:
                extract(archive, pin.member or "", part)
                if not has_checksum(part, pin.member_checksum):
                    raise FetchError(f"{pin.member} in the archive does not have the pinned checksum")
                _put(part, self.raw / pin.file)
        except FetchError as error:
            # An archive that nothing vouches for may be the fault: the next try gets a new one.
            if first.checksum is None and not isinstance(error, NoUnpacker):
                _set_aside(archive)
            raise
        finally:
            part.unlink(missing_ok=True)


def _put(part: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.exists():
        _set_aside(target)
    part.replace(target)


def _set_aside(path: Path) -> None:
    kept = path.with_name(f"{path.name}.bak")
    while kept.exists():
        kept = kept.with_name(f"{kept.name}.bak")
    path.rename(kept)
    warn(f"{path} is not the pinned file. It is kept as {kept.name}.")
