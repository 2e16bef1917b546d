"""From the paths in the settings to a list of inputs, each in a named source."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.progress import printable
from touchstone_core.reading import RECORD_SUFFIXES, format_suffix
from touchstone_core.store.fingerprint import visible_files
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


def discover(settings: CorpusSettings, out: Path) -> tuple[dict[str, SourcePlan], list[Input]]:
    sources: dict[str, SourcePlan] = {}
    inputs: list[Input] = []
    seen: set[Path] = set()
    for name, source in sorted(settings.sources.items()):
        sources[name] = source_plan(name, source, settings)
        if source.path is None:
            inputs += hub_inputs(name, source, settings.shards, out)
            continue
        for file in _files(source.path, out):
            inside = file.relative_to(source.path if source.path.is_dir() else file.parent)
            inputs.append(_input(file, source.path, f"{name}/{inside.as_posix()}", name, seen))
    described = set(seen)
    for root in settings.paths:
        files = [file for file in _files(root, out) if _real(file) not in described]
        for file, name, source_name in _named(root, files, alone=len(settings.paths) == 1):
            inputs.append(_input(file, root, name, printable(source_name), seen))
            if not inputs[-1].left_out:
                plan = SourcePlan(
                    domain=_domain(f"{root.name} {source_name}"), text_fields=settings.text_fields
                )
                if sources.setdefault(inputs[-1].source, plan) != plan:
                    raise UserError(
                        f"The source '{source_name}' under {root} has the name of another source, and not "
                        "its settings. Rename one of them."
                    )
    return sources, [piece for item in inputs for piece in byte_ranges(item)]


def source_plan(name: str, source: Source, settings: CorpusSettings) -> SourcePlan:
    return SourcePlan(
        domain=source.domain or _domain(name),
        text_fields=source.text_fields or settings.text_fields,
        join=source.join,
        join_by=source.join_by,
    )


def _real(file: Path) -> Path:
    """`Path.resolve` fails on a link to itself."""
    return Path(os.path.realpath(file))


def _domain(name: str) -> Domain:
    return "general" if "general" in name.lower() else "finance"


def _files(root: Path, out: Path) -> list[Path]:
    """The output folder may lie inside an input folder, and is never input."""
    real_out, real_root = out.resolve(), root.resolve()
    if real_root == real_out:
        raise UserError(f"{root} is both an input and the output folder. Choose another --out.")
    if not real_out.is_relative_to(real_root):
        return visible_files(root)
    own = root / real_out.relative_to(real_root)
    return [file for file in visible_files(root) if not file.is_relative_to(own)]


def _named(root: Path, files: list[Path], *, alone: bool) -> Iterator[tuple[Path, str, str]]:
    """Each file with its own name and its source's."""
    if not root.is_dir():
        folder = root.parent.name or "files"
        for file in files:
            is_general = _domain(file.name) == "general" and _domain(folder) == "finance"
            yield file, f"{folder}/{file.name}", f"{folder}/general" if is_general else folder
        return
    top = root.resolve().name if root.name in ("", "..") else root.name
    insides = [file.relative_to(root).parts for file in files]
    depth = next(d for d in (2, 1, 0) if len({parts[:-1][:d] for parts in insides}) <= _MAX_SOURCES)
    prefix = () if alone else (top,)
    for file, parts in zip(files, insides, strict=True):
        folder = "/".join(prefix + parts[:-1][:depth]) or top
        yield file, "/".join(prefix + parts), _own_source(folder, file)


def _own_source(folder: str, file: Path) -> str:
    """`general.jsonl` beside `filings.jsonl` is general text; `general-motors-10k.txt` is not."""
    is_general = "general" in re.split(r"[^a-z]+", file.name.lower()) and _domain(folder) == "finance"
    is_collection = format_suffix(file) in RECORD_SUFFIXES and format_suffix(file) != ".json"
    return f"{folder}/general" if is_general and is_collection else folder


def _input(file: Path, root: Path, name: str, source: str, seen: set[Path]) -> Input:
    left_out = None
    if (real := _real(file)) in seen:
        left_out = _LISTED_TWICE
    elif file != root and is_note(file):
        left_out = NOTE
    elif _VIEWER_FILE.fullmatch(file.name) and file.with_name("FilingSummary.xml").exists():
        left_out = "a file of the SEC's XBRL viewer"
    seen.add(real)
    is_special = not file.is_file()
    size = 0 if is_special else file.stat().st_size
    return Input(
        name=printable(name),
        source=source,
        size=size,
        path=str(file),
        is_special=is_special,
        left_out=left_out,
    )
