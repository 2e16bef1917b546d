"""Rows from a file of any supported format."""

import re
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import IO

from touchstone_core.errors import UserError
from touchstone_core.reading import limits, streams
from touchstone_core.reading.json_files import json_records
from touchstone_core.reading.record import Record, Required, Rows, absent, quoted, require_columns
from touchstone_core.reading.tables import csv_records, workbook_records

RECORD_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".json", ".jsonl", ".ndjson")


def read_records(
    path: Path,
    required: Required = (),
    *,
    on_bad_line: Callable[[UserError], object] | None = None,
    sheet: str | None = None,
) -> Iterator[Record]:
    """`required` shows which row is the header. A row that cannot be read is an error, or goes to
    `on_bad_line`. Damage that hides an unknown number of rows is always an error."""
    for row in file_rows(path, required, sheet=sheet):
        if isinstance(row, Record) and row.json_source and (missing := absent(required, row.fields)):
            row = row.error(f"the row has no {' and no '.join(missing)}. It has {quoted(row.fields)}.")
        if isinstance(row, Record):
            yield row
        elif on_bad_line:
            on_bad_line(row)
        else:
            raise row


def file_rows(
    path: Path, required: Required, tell: Callable[[str], object] | None = None, sheet: str | None = None
) -> Rows:
    with streams.open_bytes(path) as stream:
        if stream.head.startswith(b"PK\x03\x04"):
            yield from workbook_records(stream.random_access(), path, required, sheet)
        elif sheet is not None:
            raise UserError(f"{path} is not an XLSX file, so it has no sheet {sheet!r}. Name none for it.")
        elif stream.head.startswith(b"PAR1\x15"):
            yield from parquet_records(stream.random_access(), path, required)
        elif stream.head:
            text = stream.text(tell)
            start = re.sub("\r\n?", "\n", stream.head[:65536].decode(text.encoding, "replace"))
            is_json = "json" in streams.format_suffix(path) or re.match(r'\s*(\[\s*)?\{\s*"|\s*\[\]', start)
            yield from (json_records if is_json else csv_records)(text, start, path, required)


def parquet_records(file: IO[bytes], path: Path, required: Required, only: list[str] | None = None) -> Rows:
    from pyarrow.parquet import ParquetFile

    packed, table = file.seek(0, 2), ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    require_columns(path, table.schema_arrow.names, required)
    groups = map(table.metadata.row_group, range(table.num_row_groups))
    limits.check_ratio(path, packed, sum(group.total_byte_size + 8 * group.num_rows for group in groups))
    numbers, size = count(1), 0
    for batch in table.iter_batches(batch_size=32, columns=only, use_threads=False):
        # The stated sizes count a repeated value once.
        limits.check_ratio(path, packed, size := size + batch.nbytes)
        # Widened directly, a narrow 0.145 would become 0.14499999582767487.
        columns = [each.cast("string").cast("f8") if each.type == "f4" else each for each in batch.columns]
        for fields in batch.from_arrays(columns, batch.schema.names).to_pylist():
            yield Record(fields, path, next(numbers), "row")
