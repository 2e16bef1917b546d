"""Users' instruction files as a source. What cannot be read is set aside, named and counted."""

from collections.abc import Callable, Iterator
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.progress import listed
from touchstone_core.reading import RECORD_SUFFIXES, Record, format_suffix, read_records
from touchstone_core.reading.record import folded
from touchstone_core.store.fingerprint import visible_files
from touchstone_data_prep.corpus.read.discovery import is_note
from touchstone_data_prep.mix.examples import Example, Source, count
from touchstone_data_prep.mix.settings import FieldMap, GeneralSource, MixSettings
from touchstone_data_prep.mix.sources.conversations import (
    KNOWN_COLUMNS,
    language_of,
    read_turns,
    usual_fields,
)

UNREADABLE = "unreadable"
_ROWS_LOOKED_AT = 100
_CURE = "Rows need Alpaca, ShareGPT or `messages` columns, or a `fields` entry that names theirs."


def check_general(general: GeneralSource) -> None:
    """Refuse a source without one usable row. Reads no further than the first."""
    problems: list[UserError] = []
    for file in _files(general):
        try:
            for record in _records(general, file, problems.append):
                for fields in general.fields or usual_fields(record):
                    try:
                        read_turns(record, fields)
                        return
                    except UserError as error:
                        problems.append(error)
        except UserError as error:
            problems.append(error)
    cause = problems[0] if problems else "It has no rows."
    raise UserError(f"{general.path} has no usable instructions. {cause} {_CURE}")


def read_general(general: GeneralSource, settings: MixSettings, notes: list[str]) -> Source:
    source = Source.named(general.name)
    root = general.path if general.path.is_dir() else general.path.parent
    files = _files(general)
    failed: dict[Path, str] = {}
    unused: set[str] = set()
    for file in files:
        before = source.counts.model_copy(deep=True), len(source.examples)
        try:
            unused |= _read_file(source, general, file, root, settings)
        except UserError as error:
            source.counts, source.examples = before[0], source.examples[: before[1]]
            failed[file] = str(error)
            notes.append(f"{general.name}: a file is set aside. {_relative(error, root)}")
    limit = f"more than max_bad_share ({settings.max_bad_share:g})"
    if _size(list(failed)) > settings.max_bad_share * _size(files):
        largest = max(failed, key=lambda file: _size([file]))
        raise UserError(f"Unreadable files are {limit} of {general.path}. The largest: {failed[largest]}")
    if bad := source.counts.dropped.get(UNREADABLE):
        found = f"{bad:,} of {source.counts.read:,} rows"
        first = source.counts.examples[UNREADABLE][0]
        if bad > settings.max_bad_share * source.counts.read:
            raise UserError(f"{general.path}: {found} are unreadable, {limit}. The first: {first}")
        notes.append(f"{general.name}: {found} are set aside. The first: {first}")
    if unused:
        names = listed(sorted(unused), 10)
        notes.append(
            f"{general.name}: these columns are not used: {names}. Name them in `fields` to use them."
        )
    if others := [
        file.name for file in sorted({*visible_files(general.path)} - {*files}) if not is_note(file)
    ]:
        notes.append(f"{general.name}: not read, as they are not tables or JSON: {listed(others, 10)}")
    return source


def _read_file(
    source: Source, general: GeneralSource, file: Path, root: Path, settings: MixSettings
) -> set[str]:
    """Returns the text columns that were passed over: one may be the context that the answers need."""

    def set_aside(error: UserError) -> None:
        source.counts.read += 1
        source.drop(UNREADABLE, _relative(error, root))

    # A lone file's name stays out of its rows' ids, so that the same rows saved another way mix the same.
    prefix = f"{file.relative_to(root).as_posix()}:" if general.path.is_dir() else ""
    before = source.counts.read - source.counts.dropped.get(UNREADABLE, 0)
    unused: set[str] = set()
    for number, record in enumerate(_records(general, file, set_aside), start=1):
        layouts = general.fields or usual_fields(record)
        if not general.fields and number <= _ROWS_LOOKED_AT:
            unused |= _unused_columns(record, layouts)
        for index, fields in enumerate(layouts):
            try:
                turns = read_turns(record, fields)
            except UserError as error:
                set_aside(error)
                continue
            source.counts.read += 1
            group = f"{prefix}{number}"
            name = f"{group}/{fields.language or index}" if len(layouts) > 1 else group
            if turns[-1]["role"] == "user":
                turns.pop()
                count(source.counts.edits, "unanswered last turn removed")
            both = len(set(settings.languages)) == 2
            if both or (fields.language or language_of(turns)) in settings.languages:
                subject = record.text(fields.input, "") if fields.input and not fields.messages else ""
                source.examples.append(Example(name, turns, subject, group))
            else:
                source.drop("other language", name)
    if source.counts.read - source.counts.dropped.get(UNREADABLE, 0) == before:
        raise UserError(f"{file} has no usable rows. {_CURE}")
    return unused


def _unused_columns(record: Record, layouts: list[FieldMap]) -> set[str]:
    used = {"id", *(column for fields in layouts for column in fields.columns)}
    texts = (name for name, value in record.fields.items() if isinstance(value, str) and value.strip())
    return {name for name in texts if folded(name) not in map(folded, used)}


def _files(general: GeneralSource) -> list[Path]:
    if not general.path.exists():
        raise UserError(f"The instruction source {general.path} does not exist.")
    if not general.path.is_dir():
        return [general.path]
    return [file for file in visible_files(general.path) if format_suffix(file) in RECORD_SUFFIXES]


def _records(
    general: GeneralSource, file: Path, on_bad_line: Callable[[UserError], None]
) -> Iterator[Record]:
    # A misspelt `input` must not pass for an empty one.
    named = [column for fields in general.fields for column in fields.columns]
    return read_records(file, named or [KNOWN_COLUMNS], on_bad_line=on_bad_line)


def _relative(error: UserError, root: Path) -> str:
    return str(error).replace(f"{root}/", "")


def _size(files: list[Path]) -> int:
    return sum(file.stat().st_size for file in files if file.exists())
