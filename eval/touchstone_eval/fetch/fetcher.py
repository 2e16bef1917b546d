"""Every source in turn. One failure does not stop the rest."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests

from touchstone_core.download import FetchError, Unreachable, download, has_checksum, open_session
from touchstone_core.errors import UserError
from touchstone_core.progress import Advance, progress, say, warn
from touchstone_core.store.fingerprint import fingerprint
from touchstone_core.store.locking import exclusive
from touchstone_eval.benchmarks import DATASETS, resolve_tasks
from touchstone_eval.fetch import hub
from touchstone_eval.fetch.archives import extract
from touchstone_eval.fetch.sources import DatasetSource, Pin

GITHUB = "https://raw.githubusercontent.com"


def select_sources(tasks: Sequence[str] | None) -> list[DatasetSource]:
    ids = DATASETS if tasks is None else [task.id for task in resolve_tasks(tasks)]
    return list({source.folder: source for id in ids if (source := DATASETS[id].source)}.values())


def fetch_data(raw: Path, sources: Sequence[DatasetSource], mirror: str | None = None) -> dict[str, Any]:
    """For each dataset: its `state` (fetched, failed or manual), its `licence`, and what is left `to_do`."""
    base = _checked_address(GITHUB if mirror is None else mirror)
    datasets = {}
    steps = sum(len(source.pins) + len(source.hub) for source in sources)
    with (
        exclusive(raw),
        open_session() as session,
        progress("Fetching", steps) as advance,
    ):
        fetcher = _Fetcher(raw, base, session, advance)
        for source in sources:
            say(f"{source.folder}: {source.credit}. Licence: {source.licence}.")
            problems = [*fetcher.from_repository(source), *fetcher.from_hub(source)]
            to_do = list(map(str, problems))
            gated = all(isinstance(problem, hub.Gated) for problem in problems)
            state = "fetched" if not problems else "manual" if gated else "failed"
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
        url = urlsplit(mirror)
    except ValueError:
        url = urlsplit("")
    if url.scheme not in ("http", "https") or not url.hostname:
        raise UserError("--mirror must be an address that starts with http:// or https://.")
    return mirror.rstrip("/")


@dataclass
class _Fetcher:
    raw: Path
    base: str
    session: requests.Session
    advance: Advance
    # Without a network, waiting again for each of twenty datasets would help nobody.
    outage: Unreachable | None = None

    def from_repository(self, source: DatasetSource) -> Iterator[FetchError]:
        """Yields what to do about each download that failed."""
        downloads: dict[str, list[Pin]] = defaultdict(list)
        for pin in source.pins:
            if self._is_in_place(pin):
                self.advance(1)
            else:
                downloads[pin.address].append(pin)
        for pins in downloads.values():
            try:
                self._fetch(pins)
            except FetchError as error:
                self.outage = error if isinstance(error, Unreachable) else self.outage
                yield FetchError(
                    f"{pins[0].path}: {error}. Download {pins[0].page} and {self._placing(pins)}."
                )
            self.advance(len(pins), source.folder)

    def from_hub(self, source: DatasetSource) -> Iterator[FetchError]:
        failures: dict[str, FetchError] = {}
        for wanted in source.hub:
            target = self.raw / source.folder / hub.file_name(wanted)
            try:
                if not any(target.parent.glob(f"{target.stem}.*")):
                    if wanted.dataset in failures:
                        raise failures[wanted.dataset]
                    hub.fetch_split(wanted, target)
            except FetchError as error:
                if isinstance(error, Unreachable | hub.Gated):
                    failures[wanted.dataset] = error
                yield type(error)(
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
            if self.outage:
                raise self.outage
            download(self.session, f"{self.base}/{first.address}", part, first.checksum, self.advance)
            _put(part, archive if first.member else self.raw / first.file)
        for pin in pins if first.member else ():
            part.parent.mkdir(exist_ok=True)
            extract(archive, pin, part)
            _put(part, self.raw / pin.file)


def _put(part: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.exists():
        kept = target
        while kept.exists():
            kept = kept.with_name(f"{kept.name}.bak")
        target.rename(kept)
        warn(f"{target} is not the pinned file. It is kept as {kept.name}.")
    part.replace(target)
