"""Users' instruction files as a source. What cannot be read is set aside, named and counted."""

from collections.abc import Callable, Iterator
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.fingerprint import visible_files
from touchstone_core.reading import RECORD_SUFFIXES, Record, format_suffix, read_records
from touchstone_data_prep.mix.conversations import KNOWN_COLUMNS, language_of, read_turns, usual_fields
from touchstone_data_prep.mix.examples import Example, Source, count
from touchstone_data_prep.mix.settings import GeneralSource, MixSettings

UNREADABLE = "unreadable"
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
    for file in files:
        before = source.counts.model_copy(deep=True), len(source.examples)
        try:
            _read_file(source, general, file, root, settings)
        except UserError as error:
            source.counts, source.examples = before[0], source.examples[: before[1]]
            failed[file] = str(error)
            notes.append(f"{general.name}: a file is set aside. {_relative(error, root)}")
    limit = f"more than max_bad_share ({settings.max_bad_share:g}). Mend or remove"
    if _size(list(failed)) > settings.max_bad_share * _size(files):
        raise UserError(f"Unreadable files make up, of {general.path}, {limit} them. {min(failed.values())}")
    if bad := source.counts.dropped.get(UNREADABLE):
        found = f"{bad:,} of {source.counts.read:,} rows"
        first = source.counts.examples[UNREADABLE][0]
        if bad > settings.max_bad_share * source.counts.read:
            raise UserError(f"{general.path}: {found} are unreadable, {limit} them. The first: {first}")
        notes.append(f"{general.name}: {found} are set aside. The first: {first}")
    if others := [file.name for file in sorted(set(visible_files(general.path)) - set(files))]:
        notes.append(f"{general.name}: not read, as they are not tables or JSON: {', '.join(others[:10])}")
    return source


def _read_file(source: Source, general: GeneralSource, file: Path, root: Path, settings: MixSettings) -> None:
    def set_aside(error: UserError) -> None:
        source.counts.read += 1
        source.drop(UNREADABLE, _relative(error, root))

    # A lone file's name stays out of its rows' ids, so that the same rows saved another way mix the same.
    prefix = f"{file.relative_to(root).as_posix()}:" if general.path.is_dir() else ""
    before = source.counts.read - source.counts.dropped.get(UNREADABLE, 0)
    for number, record in enumerate(_records(general, file, set_aside), start=1):
        layouts = general.fields or usual_fields(record)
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
    named = [
        column for f in general.fields for column in f.model_dump(exclude={"language"}).values() if column
    ]
    return read_records(file, named or [KNOWN_COLUMNS], on_bad_line=on_bad_line)


def _relative(error: UserError, root: Path) -> str:
    return str(error).replace(f"{root}/", "")


def _size(files: list[Path]) -> int:
    return sum(file.stat().st_size for file in files if file.exists())
