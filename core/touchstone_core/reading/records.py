"""Rows from a file of any supported format."""

from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import IO, Any

from touchstone_core.errors import UserError
from touchstone_core.reading.compression import byte_chunks, format_suffix, open_seekable
from touchstone_core.reading.delimited import delimited_records
from touchstone_core.reading.json_files import json_records
from touchstone_core.reading.record import Record, Required, absent, listed
from touchstone_core.reading.tables import no_columns
from touchstone_core.reading.text import marked_text
from touchstone_core.reading.workbooks import workbook_records

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
RECORD_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", *_JSON_SUFFIXES)


def read_records(
    path: Path, required: Required = (), *, on_bad_line: Callable[[UserError], object] | None = None
) -> Iterator[Record]:
    """Stream the rows of a CSV, TSV, XLSX, JSON, JSON Lines or Parquet file.

    `required` names the columns that must be there, and so shows which row is the header. An unreadable
    row is an error, or is given to `on_bad_line` and skipped; damage that hides an unknown number of rows is
    always an error.
    """
    for row in _rows(path, required):
        if isinstance(row, Record) and row.json_source and (missing := absent(required, row.fields)):
            row = row.error(f"the row has no {' and no '.join(missing)}. It has {listed(row.fields)}.")
        if isinstance(row, Record):
            yield row
        elif on_bad_line:
            on_bad_line(row)
        else:
            raise row


def _rows(path: Path, required: Required) -> Iterator[Record | UserError]:
    with closing(byte_chunks(path)) as chunks:
        head = next(chunks, b"")
        if head.startswith(b"PK\x03\x04"):
            with open_seekable(path, head) as file:
                yield from workbook_records(file, path, required)
        elif head.startswith(b"PAR1") and (format_suffix(path) == ".parquet" or head[4:5] == b"\x15"):
            with open_seekable(path, head) as file:
                yield from _parquet_records(file, path, required)
        elif format_suffix(path) in (".parquet", ".xlsx") and not head.strip(b"\0"):
            raise UserError(f"{path} is empty. Copy or download it again.")
        else:
            pieces = marked_text(chain([head], chunks), str(path))
            start = next(pieces)
            pieces = chain([start], pieces)
            if format_suffix(path) in _JSON_SUFFIXES or _looks_like_json(start):
                yield from json_records(pieces, path, required)
            else:
                yield from delimited_records(pieces, path, required)


def _looks_like_json(start: str) -> bool:
    return "".join(start[:1000].split()).startswith(('{"', '[{"', "[]"))


def _parquet_records(file: IO[bytes], path: Path, required: Required) -> Iterator[Record]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        table = ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        if absent(required, table.schema_arrow.names):
            raise no_columns(path, table.schema_arrow.names, required)
        batches = table.iter_batches(batch_size=256, use_threads=False)
        for number, fields in enumerate(chain.from_iterable(map(_batch_rows, batches)), 1):
            yield Record(fields, path, number, "row")
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is damaged or cut short ({error}). Copy or download it again.") from None


def _batch_rows(batch: Any) -> list[dict[str, Any]]:
    for index, column in enumerate(batch.schema):
        if column.type == "float32":
            # Widened directly, 0.145 would become 0.14499999582767487.
            batch = batch.set_column(index, column.name, batch[index].cast("string").cast("float64"))
    rows: list[dict[str, Any]] = batch.to_pylist()
    return rows
