"""Rows of a table or a JSON file as documents: which fields are text, and which rows belong together."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import chain
from typing import Any

from touchstone_core.errors import UserError
from touchstone_core.reading import Record, as_text
from touchstone_core.reading.record import folded, quoted
from touchstone_data_prep.corpus.clean.pages import PAGE_BREAK
from touchstone_data_prep.corpus.layout import SourcePlan

# Longer texts are split, which bounds the memory of every later step.
MAX_DOCUMENT_CHARACTERS = 2**20

_TITLES = ("title", "headline", "标题", "標題")
_FRAGMENTS = ("inside", "sentence", "paragraph", "utterance", "句子", "段落")
_LISTS = ("paragraphs", "sentences", "sections")
_BODIES = (
    *("text", "content", "contents", "body", "article", "raw_content", "full_text", "transcript", "markdown"),
    *("html", "正文", "内容", "內容", "文本", "全文", *_FRAGMENTS, "document", "passage", "abstract", "摘要"),
    *_LISTS,
)
# The sections of a filing, as edgar-crawler names them.
_SECTION = re.compile(r"(part \d )?(item|section) \d[\d.]*[a-z]?")
_HEADER_AND_FOOTER_TYPES = {"页眉", "页脚", "header", "footer"}


def header_names(source: SourcePlan) -> list[tuple[str, ...]]:
    """What marks the header row of a table."""
    if not source.text_fields:
        return [_BODIES + _TITLES]
    return [] if any("*" in name for name in source.text_fields) else [tuple(source.text_fields)]


def row_documents(
    records: Iterable[Record],
    source: SourcePlan,
    edits: Counter[str],
    on_bad_row: Callable[[UserError], None],
) -> Iterator[tuple[str, str]]:
    """Each document's first row, as in `line 7`, and its text."""
    wanted = tuple(re.sub(r"\[\*?\]|\.\*(?=\.)", "", name) for name in source.text_fields)
    is_nested = any("." in name for name in (*wanted, source.join_by or ""))
    joined: _Joined | None = None
    for record in records:
        place = f"{record.unit} {record.row}"
        try:
            if is_nested:
                record = replace(record, fields=record.fields | dict(_nested_fields(record.fields)))
            names = _text_fields(record, wanted, edits)
            if not names:
                raise record.error(
                    f"no field holds text under {'one of ' + quoted(wanted) if wanted else 'a usual name'}. "
                    f"The row has {quoted(record.fields)}. Name the right ones in 'text_fields'."
                )
            text = _row_text(record, names)
            group = record.text(source.join_by) if source.join_by else ""
            kind, page, speaker = (record.get(name) for name in ("type", "page", "speaker"))
        except (UserError, ValueError, RecursionError) as error:
            on_bad_row(
                error if isinstance(error, UserError) else record.error(f"it cannot be read ({error}).")
            )
            continue
        body = folded(names[-1])
        # A row that lists its own paragraphs is a whole document.
        seems_fragment = body in _FRAGMENTS and not isinstance(record.fields[names[-1]], list)
        is_fragment = bool(source.join_by) or (seems_fragment if source.join is None else source.join)
        if joined and (not is_fragment or group != joined.group or joined.is_full(text)):
            yield joined.place, "".join(joined.pieces)
            joined = None
        if not is_fragment:
            yield place, text
        elif str(kind).lower() in _HEADER_AND_FOOTER_TYPES:
            edits["page headers and footers removed"] += 1
        elif text.strip():
            joined = joined or _Joined(place, group)
            joined.add(text, page, speaker, " " if body == "sentence" else "\n")
    if joined:
        yield joined.place, "".join(joined.pieces)


@lru_cache(maxsize=256)
def _named_fields(names: tuple[str, ...], wanted: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The fields that `wanted` names, and its entries that name none."""
    found = {pattern: [name for name in names if _fits(name, pattern)] for pattern in wanted}
    return list(dict.fromkeys(chain(*found.values()))), [pattern for pattern in wanted if not found[pattern]]


@lru_cache(maxsize=256)
def _usual_fields(names: tuple[str, ...]) -> tuple[list[str], list[str], list[str]]:
    """The titles, bodies and sections among `names`."""
    by_folded = {folded(name): name for name in reversed(names)}
    titles, bodies = (
        [by_folded[key] for key in map(folded, usual) if key in by_folded] for usual in (_TITLES, _BODIES)
    )
    return titles, bodies, [name for name in names if _SECTION.fullmatch(folded(name))]


def _text_fields(record: Record, wanted: tuple[str, ...], edits: Counter[str]) -> list[str]:
    if wanted:
        names, unmet = _named_fields(tuple(record.fields), wanted)
        if names:
            edits.update(f"rows read without the field '{pattern}'" for pattern in unmet)
        return names
    titles, bodies, sections = _usual_fields(tuple(record.fields))
    # Merged tables have several body fields, of which each row fills one.
    filled = [name for name in bodies if record.fields[name] not in (None, "")]
    body = filled[:1] or sections or bodies[:1]
    # A title beside an unknown body field must not pass for the whole document.
    return titles[:1] + body if body else []


def _fits(name: str, pattern: str) -> bool:
    return folded(name) == folded(pattern) or fnmatchcase(folded(name), folded(pattern))


def _row_text(record: Record, names: list[str]) -> str:
    texts = [text for name in names if (text := _field_text(record, name)).strip()]
    if len(texts) > 1 and texts[1].lstrip().startswith(texts[0].strip()):
        del texts[0]
    return "\n\n".join(texts)


def _field_text(record: Record, name: str) -> str:
    value = record.fields[name]
    if isinstance(value, list):
        texts = (_field_text(replace(record, fields={name: item}, json_source=None), name) for item in value)
        return "\n".join(filter(None, texts))
    if isinstance(value, dict):
        inner = replace(record, fields=value, json_source=None)
        if names := _text_fields(inner, (), Counter()):
            return _row_text(inner, names)
        raise record.error(f"'{name}' holds {quoted(value)}. Name one in 'text_fields', as '{name}.FIELD'.")
    return as_text(value) if "." in name and value is not None else record.text(name, "")


def _nested_fields(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each field inside another, as `outer.inner`. Inside a list, it has the values of all the items."""
    for name, value in fields.items():
        if isinstance(value, list):
            items = [item for each in value for item in (each if isinstance(each, list) else [each])]
            objects = [item for item in items if isinstance(item, dict)]
            value = {key: [each.get(key) for each in objects] for key in dict.fromkeys(chain(*objects))}
        if isinstance(value, dict):
            yield from ((f"{prefix}{name}.{key}", inner) for key, inner in value.items())
            yield from _nested_fields(value, f"{prefix}{name}.")


@dataclass
class _Joined:
    place: str
    group: str
    pieces: list[str] = field(default_factory=list)
    length: int = 0
    page: object = None
    speaker: object = None

    def is_full(self, text: str) -> bool:
        return self.length + len(text) > MAX_DOCUMENT_CHARACTERS

    def add(self, text: str, page: object, speaker: object, separator: str) -> None:
        text = _table_row(text.strip())
        if speaker and speaker != self.speaker:
            text, separator = f"{speaker}: {text}", "\n\n"
        if page != self.page:
            separator = PAGE_BREAK
        self.pieces.append(separator + text if self.pieces else text)
        self.length += len(self.pieces[-1])
        self.page, self.speaker = page, speaker


def _table_row(text: str) -> str:
    """PDF extractors write a table's row as a Python list."""
    if not (text.startswith(("['", '["')) and text.endswith("]") and len(text) < 10_000):
        return text
    try:
        line = " | ".join(" ".join(str(cell or "").split()) for cell in ast.literal_eval(text))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text
    # An escape may spell an emoji in two halves, or only one half.
    return line.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
