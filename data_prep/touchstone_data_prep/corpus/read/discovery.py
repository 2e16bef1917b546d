"""From the paths in the settings to a stream of inputs, each in a named source."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from sqlite3 import Connection

from touchstone_core.errors import UserError
from touchstone_core.progress import printable
from touchstone_core.reading import RECORD_SUFFIXES, format_suffix
from touchstone_core.store.listing import Listed, scratch_table, walk
from touchstone_data_prep.corpus.layout import Input, SourcePlan
from touchstone_data_prep.corpus.read.byte_ranges import byte_ranges
from touchstone_data_prep.corpus.read.hub import hub_inputs
from touchstone_data_prep.corpus.settings import CorpusSettings, Domain, Source

# A folder for each company or day would give thousands of sources, too small to weight or validate on.
_MAX_SOURCES = 64
# `README_zh` and `LICENSE-MIT`, and not a filing's `license-agreement`.
_NOTE = re.compile(
    r"(?i:readme([-_.][\w-]{1,10})?|(licen[cs]e|copying)([-_.](mit|apache|bsd|l?gpl|cc|data|code)[\w.-]*)?)"
    r"|SOURCES?|MANIFEST|NOTICE|CHANGELOG|CITATION|(SHA\d+|MD5)SUMS|dataset_infos?"
)
# What stands beside a filing's own documents when its folder is downloaded from EDGAR.
_VIEWER_FILE = re.compile(
    r"R\d+\.htm|Financial_Report\.xlsx?|MetaLinks\.json|.*\.(js|css|xml|xsd)|.*-xbrl\.zip"
)
NOTE = "a note about the data"
_LISTED_TWICE = "listed twice, read once"


def is_note(path: Path) -> bool:
    return bool(_NOTE.fullmatch(path.stem))


def discover(settings: CorpusSettings, out: Path) -> tuple[dict[str, SourcePlan], Iterator[Input]]:
    """A source is entered in the dictionary when its first input is reached."""
    sources: dict[str, SourcePlan] = {}

    def inputs() -> Iterator[Input]:
        with closing(scratch_table("real BLOB PRIMARY KEY, is_described")) as seen:
            for part in (_described, _found):
                for item in part(settings, out, sources, seen):
                    yield from byte_ranges(item)

    return sources, inputs()


def _described(
    settings: CorpusSettings, out: Path, sources: dict[str, SourcePlan], seen: Connection
) -> Iterator[Input]:
    for name, source in sorted(settings.sources.items()):
        sources[name] = source_plan(name, source, settings)
        if source.path is None:
            yield from hub_inputs(name, source, settings.shards, out)
            continue
        for file in _files(source.path, out):
            yield _input(file, source.path, f"{name}/{file.inside}", name, seen, is_described=True)


def _found(
    settings: CorpusSettings, out: Path, sources: dict[str, SourcePlan], seen: Connection
) -> Iterator[Input]:
    def files(root: Path) -> Iterator[Listed]:
        query = "SELECT 1 FROM rows WHERE real = ? AND is_described"
        for file in _files(root, out):
            if not settings.sources or not seen.execute(query, [os.fsencode(file.real)]).fetchone():
                yield file

    for root in settings.paths:
        entered = set()
        for file, name, source_name in _named(root, files, alone=len(settings.paths) == 1):
            item = _input(file, root, name, printable(source_name), seen, is_described=False)
            if not item.left_out and source_name not in entered:
                entered.add(source_name)
                plan = SourcePlan(
                    domain=_domain(f"{root.name} {source_name}"), text_fields=settings.text_fields
                )
                if sources.setdefault(item.source, plan) != plan:
                    raise UserError(
                        f"The source '{source_name}' under {root} has the name of another source, and not "
                        "its settings. Rename one of them."
                    )
            yield item


def source_plan(name: str, source: Source, settings: CorpusSettings) -> SourcePlan:
    return SourcePlan(
        domain="finance" if source.finance_only else source.domain or _domain(name),
        text_fields=source.text_fields or settings.text_fields,
        join=source.join,
        join_by=source.join_by,
    )


def _domain(name: str) -> Domain:
    return "general" if "general" in name.lower() else "finance"


def _files(root: Path, out: Path) -> Iterator[Listed]:
    """The output folder may lie inside an input folder, and is never input."""
    real_out, real_root = out.resolve(), root.resolve()
    if real_root == real_out:
        raise UserError(f"{root} is both an input and the output folder. Choose another --out.")
    return walk(root, [root / real_out.relative_to(real_root)] if real_out.is_relative_to(real_root) else [])


def _named(
    root: Path, files: Callable[[Path], Iterator[Listed]], *, alone: bool
) -> Iterator[tuple[Listed, str, str]]:
    """Each file with its own name and its source's."""
    if not root.is_dir():
        folder = root.parent.name or "files"
        for file in files(root):
            is_general = _domain(root.name) == "general" and _domain(folder) == "finance"
            yield file, f"{folder}/{root.name}", f"{folder}/general" if is_general else folder
        return
    top = root.resolve().name if root.name in ("", "..") else root.name
    depth = _source_depth(files(root))
    prefix = [] if alone else [top]
    for file in files(root):
        parts = file.inside.split("/")
        folder = "/".join(prefix + parts[:-1][:depth]) or top
        yield file, "/".join(prefix + parts), _own_source(folder, parts[-1])


def _source_depth(files: Iterable[Listed]) -> int:
    depth, folders = 2, set[tuple[str, ...]]()
    for file in files:
        folders.add(tuple(file.inside.split("/")[:-1][:depth]))
        while len(folders) > _MAX_SOURCES:
            depth -= 1
            folders = {folder[:depth] for folder in folders}
        if not depth:
            break
    return depth


def _own_source(folder: str, name: str) -> str:
    """`general.jsonl` beside `filings.jsonl` is general text; `general-motors-10k.txt` is not."""
    is_general = "general" in re.split(r"[^a-z]+", name.lower()) and _domain(folder) == "finance"
    is_collection = is_general and format_suffix(Path(name)) in set(RECORD_SUFFIXES) - {".json"}
    return f"{folder}/general" if is_collection else folder


def _input(
    file: Listed, root: Path, name: str, source: str, seen: Connection, *, is_described: bool
) -> Input:
    left_out, own_name = None, file.inside.rpartition("/")[2]
    if not seen.execute(
        "INSERT OR IGNORE INTO rows VALUES (?, ?)", [os.fsencode(file.real), is_described]
    ).rowcount:
        left_out = _LISTED_TWICE
    elif _NOTE.match(own_name) and is_note(Path(own_name)) and Path(file.path) != root:
        left_out = NOTE
    elif _VIEWER_FILE.fullmatch(own_name) and Path(file.path).with_name("FilingSummary.xml").exists():
        left_out = "a file of the SEC's XBRL viewer"
    return Input(
        name=printable(name),
        source=source,
        size=file.size(),
        path=file.path,
        is_special=not file.is_file,
        left_out=left_out,
    )
