"""Append-only JSON Lines: a versioned header, then one record a line, kept as it arrives."""

import json
import os
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from touchstone_core.errors import UserError
from touchstone_core.store.atomic import encode_json, write_jsonl
from touchstone_core.store.stored import Stored

HeaderT = TypeVar("HeaderT", bound=Stored)


def write_journal(path: Path, header: Stored, records: Iterable[dict[str, Any]] = ()) -> None:
    """Start or rewrite a journal. Rewrite what was read before appending again: that drops a torn line."""
    write_jsonl(path, chain([header.document()], records))


def append_to_journal(path: Path, records: Iterable[dict[str, Any]]) -> None:
    with path.open("ab") as file:
        file.write(b"".join(map(encode_json, records)))
        file.flush()
        os.fsync(file.fileno())


def read_journal(path: Path, header_type: type[HeaderT]) -> tuple[HeaderT, list[dict[str, Any]]]:
    """A last line without its newline was torn by a kill, or is being written, and is left out."""
    first, *lines = path.read_bytes().split(b"\n")
    header = header_type.parse(first, path)
    records = []
    for number, line in enumerate(lines[:-1], start=2):
        try:
            records.append(json.loads(line))
        except ValueError:
            raise UserError(f"{path}, line {number} is damaged. Delete that line and run again.") from None
    return header, records
