"""The first rows of every source, through the readers that the stages use, without a download."""

import io
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from touchstone_core.errors import UserError, require_extra
from touchstone_core.reading import format_suffix
from touchstone_core.reading.limits import MAX_CHARACTERS
from touchstone_core.store.fingerprint import visible_files
from touchstone_data_prep.corpus.layout import Input, SourcePlan
from touchstone_data_prep.corpus.ledger import Ledger
from touchstone_data_prep.corpus.read.discovery import discover, source_plan
from touchstone_data_prep.corpus.read.hub import whole_split
from touchstone_data_prep.corpus.settings import CorpusSettings, Source
from touchstone_data_prep.hub.listing import HubFile, Listing, explained, list_source, origin
from touchstone_data_prep.hub.settings import SourceSettings
from touchstone_data_prep.mix.settings import GeneralSource
from touchstone_data_prep.mix.sources.general import check_general

_ROWS = 20
_HEAD_BYTES = 2**22
_LINE_FORMATS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt")
# Rough: others counted 0.36 on two compressed Chinese sets with Qwen's tokenizer.
_TOKENS_PER_PACKED_BYTE, _TOKENS_PER_BYTE = 0.35, 0.25

T = TypeVar("T")


@dataclass
class Preview:
    source: str
    # `finance`, `general` or `instructions`.
    kind: str
    files: int = 0
    bytes: int = 0
    # An estimate from the files' sizes.
    tokens: int = 0
    # Of the first documents: how many are in each language, and how the very first begins.
    languages: dict[str, int] = field(default_factory=dict)
    start: str = ""
    licence: str = ""
    warnings: list[str] = field(default_factory=list)
    error: str | None = None

    def count(self, name: str, size: int) -> None:
        suffix = Path(name).suffix.lower()
        is_packed = suffix == ".parquet" or suffix != format_suffix(Path(name))
        self.files += 1
        self.bytes += size
        self.tokens += round(size * (_TOKENS_PER_PACKED_BYTE if is_packed else _TOKENS_PER_BYTE))

    def listed(self, source: SourceSettings) -> Listing:
        listing = list_source(source)
        self.licence = str(origin(self.source, source, listing))
        for file in listing.files:
            self.count(file.name, file.size)
        return listing


def preview_corpus(settings: CorpusSettings) -> Iterator[Preview]:
    require_extra("data", "Reading the sources", "datatrove")
    on_hub = {name: source for name, source in settings.sources.items() if source.is_on_hub}
    for name, source in on_hub.items():
        plan = source_plan(name, source, settings)
        preview = Preview(name, plan.domain)
        with TemporaryDirectory() as scratch:
            try:
                _read(preview, _hub_heads(preview, source, Path(scratch)), plan)
            except UserError as error:
                preview.error = str(error)
        yield preview
    local = {name: source for name, source in settings.sources.items() if name not in on_hub}
    plans, inputs = discover(settings.model_copy(update={"sources": local}), Path(os.devnull))
    found: dict[str, tuple[Preview, list[Input]]] = {}
    for item in (item for item in inputs if not item.left_out):
        preview, sample = found.setdefault(item.source, (Preview(item.source, plans[item.source].domain), []))
        preview.count(item.name, item.size)
        # The first two and the last, however many files there are.
        sample[2:] = [item]
    for name, (preview, sample) in found.items():
        if name in local and local[name].licence:
            preview.licence = str(origin(name, local[name]))
        _read(preview, sample, plans[name])
        yield preview


def preview_instructions(general: GeneralSource) -> Preview:
    preview = Preview(general.name, "instructions")
    try:
        if general.path:
            preview.licence = str(origin(general.name, general)) if general.licence else ""
            check_general(general)
            for path in filter(Path.is_file, visible_files(general.path)):
                preview.count(path.name, path.stat().st_size)
        else:
            listing = preview.listed(general)
            with TemporaryDirectory() as scratch:
                for file in _ends(listing.files):
                    head = _copy_head(listing, file, Path(scratch))
                    try:
                        check_general(general.model_copy(update={"path": head, "files": []}))
                    except UserError as error:
                        raise UserError(str(error).replace(f"{scratch}/", "")) from None
    except UserError as error:
        preview.error = str(error)
    return preview


def _ends(items: Sequence[T]) -> Sequence[T]:
    """The first, the middle and the last."""
    return [items[index] for index in sorted({0, len(items) // 2, len(items) - 1})]


def _hub_heads(preview: Preview, source: Source, scratch: Path) -> list[Input]:
    listing, name = preview.listed(source), preview.source
    if not source.files:
        return [
            Input(name=name, source=name, size=0, hub=whole_split(source, listing.dataset, listing.commit))
        ]
    return [
        Input(name=file.name, source=name, size=0, path=str(_copy_head(listing, file, scratch)))
        for file in _ends(listing.files)
    ]


def _copy_head(listing: Listing, file: HubFile, scratch: Path) -> Path:
    """A small file that begins as the hub's does. A format that cannot be cut is copied whole."""
    from huggingface_hub import HfFileSystem
    from pyarrow import parquet

    path, suffix = scratch / file.name, format_suffix(Path(file.name))
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        explained(f"{listing.dataset}/{file.name}"),
        HfFileSystem().open(listing.address(file), "rb", block_size=2**20, compression="infer") as remote,
    ):
        if suffix == ".parquet":
            table = parquet.ParquetFile(remote, buffer_size=2**20, pre_buffer=False)
            with parquet.ParquetWriter(path, table.schema_arrow) as writer:
                for batch in islice(table.iter_batches(_ROWS, use_threads=False), 1):
                    writer.write_batch(batch)
        else:
            # The hub's files take no limit on a line.
            stream = io.BufferedReader(remote)
            is_lines = suffix in _LINE_FORMATS
            head = stream.read(_HEAD_BYTES) + stream.readline(MAX_CHARACTERS) if is_lines else stream.read()
            path = path.with_suffix("") if path.suffix.lower() != suffix else path
            path.write_bytes(head)
    return path


def _read(preview: Preview, inputs: list[Input], plan: SourcePlan) -> None:
    from touchstone_data_prep.corpus.clean.quality import language_of
    from touchstone_data_prep.corpus.phases.steps import excerpt
    from touchstone_data_prep.corpus.read.files import ReadInputs

    texts: list[str] = []
    with TemporaryDirectory() as scratch:
        for item in inputs:
            with closing(_FirstRows(Path(scratch))) as ledger, suppress(_Enough):
                documents = ReadInputs([item], {item.source: plan}, ledger).run(None)
                for document in islice(documents, _ROWS):
                    texts += [document.text] if document.text.strip() else []
            preview.warnings += [f"{each.location}: {each.reason}" for each in ledger.report.set_aside[:1]]
            preview.warnings += [
                f"{item.name}: {edit}." for edit in ledger.edits if "without the field" in edit
            ]
    if texts:
        preview.languages, preview.start = (
            dict(Counter(map(language_of, texts)).most_common()),
            excerpt(texts[0]),
        )
    else:
        preview.error, preview.warnings = next(iter(preview.warnings), "Its first rows are empty."), []


class _Enough(Exception):
    pass


class _FirstRows(Ledger):
    """Under a wrong field name no row gives a document, and the reader would go through the whole file."""

    def set_aside(self, location: str, problem: str, step: str = "read") -> None:
        super().set_aside(location, problem, step)
        if len(self.report.set_aside) >= _ROWS:
            raise _Enough
