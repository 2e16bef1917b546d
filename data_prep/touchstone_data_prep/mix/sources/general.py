"""Users' instruction files as a source. What cannot be read is set aside, named and counted."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import Language
from touchstone_core.progress import listed
from touchstone_core.reading import RECORD_SUFFIXES, Record, format_suffix, read_records
from touchstone_core.reading.record import folded
from touchstone_core.store.fingerprint import visible_files
from touchstone_data_prep.corpus.read.discovery import is_note
from touchstone_data_prep.hub.download import stored_listing
from touchstone_data_prep.mix.examples import Example, SourceRows, count
from touchstone_data_prep.mix.settings import FieldMap, GeneralSource, MixSettings
from touchstone_data_prep.mix.sources.conversations import (
    TOOL_COLUMNS,
    conversation_language,
    read_conversation,
)
from touchstone_data_prep.mix.sources.layouts import KNOWN_COLUMNS, usual_fields
from touchstone_data_prep.mix.sources.marks import MARK_KEYS, RowMarks, may_be_a_mark, single

UNREADABLE = "unreadable"
MARKED_BAD = "marked as bad"
_METADATA = ("meta", "metadata")
_MEDIA = ("image", "images", "video", "videos", "audio", "audios")
_CURE = "Rows need a list of turns, or a request and an answer, or a `fields` entry that names their columns."


def on_disk(general: GeneralSource, out: Path) -> GeneralSource:
    """A hub source with the folder of its download as its path, and its files by name."""
    if not general.dataset:
        return general
    listing = stored_listing(general, out)
    return general.model_copy(update={"path": listing.folder, "files": [file.name for file in listing.files]})


def check_general(general: GeneralSource) -> None:
    """Refuse a source without one usable row. Reads no further than the first."""
    problems: list[UserError] = []
    for file in _files(general):
        try:
            for record in _records(general, file, problems.append):
                for fields in general.fields or usual_fields(record):
                    try:
                        read_conversation(record, fields)
                        return
                    except UserError as error:
                        problems.append(error)
        except UserError as error:
            problems.append(error)
    cause = problems[0] if problems else "It has no rows."
    raise UserError(f"{general.place} has no usable instructions. {cause} {_CURE}")


def read_general(general: GeneralSource, settings: MixSettings, notes: list[str]) -> SourceRows:
    source = SourceRows.named(general.name)
    root = general.place if general.place.is_dir() else general.place.parent
    files = _files(general)
    failed: dict[Path, str] = {}
    unused: set[str] = set()
    for file in files:
        before = source.counts.model_copy(deep=True), len(source.examples)
        try:
            unused |= _read_file(source, general, file, root, settings, notes)
        except UserError as error:
            source.counts, source.examples = before[0], source.examples[: before[1]]
            failed[file] = str(error)
            notes.append(f"{general.name}: a file is set aside. {_relative(error, root)}")
    limit = f"more than max_bad_share ({settings.max_bad_share:g})"
    if _size(list(failed)) > settings.max_bad_share * _size(files):
        largest = max(failed, key=lambda file: _size([file]))
        raise UserError(f"Unreadable files are {limit} of {general.place}. The largest: {failed[largest]}")
    if bad := source.counts.dropped.get(UNREADABLE):
        found = f"{bad:,} of {source.counts.read:,} rows"
        first = source.counts.examples[UNREADABLE][0]
        if bad > settings.max_bad_share * source.counts.read:
            raise UserError(f"{general.place}: {found} are unreadable, {limit}. The first: {first}")
        notes.append(f"{general.name}: {found} are set aside. The first: {first}")
    if unused:
        names = listed(sorted(unused), 10)
        notes.append(
            f"{general.name}: these columns are not used: {names}. Name them in `fields` to use them."
        )
    if others := not general.files and [
        file.name for file in sorted({*visible_files(general.place)} - {*files}) if not is_note(file)
    ]:
        notes.append(f"{general.name}: not read, as they are not tables or JSON: {listed(others, 10)}")
    return source


def _read_file(
    source: SourceRows,
    general: GeneralSource,
    file: Path,
    root: Path,
    settings: MixSettings,
    notes: list[str],
) -> set[str]:
    """Returns the columns that were passed over: one may be the context that the answers need."""

    def set_aside(error: UserError) -> None:
        source.counts.read += 1
        source.drop(UNREADABLE, _relative(error, root))

    # A lone file's name stays out of its rows' ids, so that the same rows saved another way mix the same.
    prefix = f"{file.relative_to(root).as_posix()}:" if general.place.is_dir() else ""
    read: list[tuple[Example, set[str], Language | None]] = []
    marks = RowMarks()
    unused: set[str] = set()
    for number, record in enumerate(_records(general, file, set_aside), start=1):
        layouts = general.fields or usual_fields(record)
        others = _other_columns(record, layouts)
        for index, fields in enumerate(layouts):
            try:
                _refuse_media(record, others)
                conversation = read_conversation(record, fields)
            except UserError as error:
                set_aside(error)
                continue
            given = record.get(fields.input) if fields.input and not fields.messages else None
            subject = "" if isinstance(given, list | dict | None) else record.text(str(fields.input))
            group = f"{prefix}{number}"
            name = f"{group}/{fields.language or index}" if len(layouts) > 1 else group
            example = Example(name, conversation.turns, subject, group, conversation.tools)
            read.append((example, conversation.edits, fields.language))
            if not general.fields:
                used = (*_METADATA, *(TOOL_COLUMNS if conversation.tools else ()))
                unused.update(
                    key
                    for key, value in others.items()
                    if folded(key) not in used and (_has_content(value) or may_be_a_mark(key, value))
                )
            unused.update(f"{key} (in turns)" for key in conversation.unused_keys)
            if conversation.turns:
                marks.add(name, _marks(others, layouts), conversation.turns[-1]["content"])
    if not read:
        raise UserError(f"{file} has no usable rows. {_CURE}")
    bad = dict(marks.bad_rows())
    for column, rows in Counter(bad.values()).items():
        notes.append(
            f"{general.name}: '{column}' marks {rows:,} rows of {file.name} as bad, so they are left out. "
            "If it means something else, name it in `ignore_columns`."
        )
    source.counts.read += len(read)
    both = len(set(settings.languages)) == 2
    for example, edits, language in read:
        if example.id in bad or not example.messages:
            source.drop(MARKED_BAD, example.id)
        elif both or (language or conversation_language(example.messages)) in settings.languages:
            source.examples.append(example)
            for edit in sorted(edits):
                count(source.counts.edits, edit)
        else:
            source.drop("other language", example.id)
    return unused - {*bad.values()}


def _other_columns(record: Record, layouts: list[FieldMap]) -> dict[str, Any]:
    used = _used_columns(tuple(layouts))
    return {name: value for name, value in record.fields.items() if folded(name) not in used}


@lru_cache(maxsize=256)
def _used_columns(layouts: tuple[FieldMap, ...]) -> set[str]:
    return {"id", *(folded(column) for fields in layouts for column in fields.columns)}


def _has_content(value: Any) -> bool:
    return bool(value.strip("[] \n") if isinstance(value, str) else isinstance(value, list | dict) and value)


def _refuse_media(record: Record, others: dict[str, Any]) -> None:
    for name, value in others.items():
        if folded(name) in _MEDIA and _has_content(value):
            raise record.error(
                f"it has '{name}', and tuning takes only text. `ignore_columns` overrides this."
            )


def _marks(others: dict[str, Any], layouts: list[FieldMap]) -> dict[str, Any]:
    nested = (value for name, value in others.items() if folded(name) in _METADATA)
    marks = {
        name: single(value)
        for values in (others, *nested)
        if isinstance(values, dict)
        for name, value in values.items()
        if folded(str(name)) in MARK_KEYS and not isinstance(single(value), list | dict | None)
    }
    # In a preference pair `rejected` is the other answer, which may well be "yes".
    is_pair = folded(layouts[0].output or "") == "chosen"
    return {
        name: value
        for name, value in marks.items()
        if folded(name) != "rejected" or (not is_pair and str(value).lower() in ("true", "1", "1.0"))
    }


def _files(general: GeneralSource) -> list[Path]:
    if not general.place.exists():
        raise UserError(f"The instruction source {general.place} does not exist.")
    if general.files:
        return [general.place / name for name in general.files]
    if not general.place.is_dir():
        return [general.place]
    return [file for file in visible_files(general.place) if format_suffix(file) in RECORD_SUFFIXES]


def _records(
    general: GeneralSource, file: Path, on_bad_line: Callable[[UserError], None]
) -> Iterator[Record]:
    # A misspelt `input` must not pass for an empty one.
    named = [column for fields in general.fields for column in fields.columns]
    ignored = set(map(folded, general.ignore_columns))
    for record in read_records(file, named or [KNOWN_COLUMNS], on_bad_line=on_bad_line):
        if ignored:
            record.fields = {
                name: value for name, value in record.fields.items() if folded(name) not in ignored
            }
        yield record


def _relative(error: UserError, root: Path) -> str:
    return str(error).replace(f"{root}/", "")


def _size(files: list[Path]) -> int:
    return sum(file.stat().st_size for file in files if file.exists())
