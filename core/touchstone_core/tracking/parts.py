"""W&B's own files. A W&B run has a part for each process that wrote to it, and they say what was logged."""

import json
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from touchstone_core.tracking.request import wandb_folder

# A part is a LevelDB log behind a header of W&B's own. The library has no Python reader for it, and cannot
# upload one that ends inside a record.
_HEADER_BYTES = 7
_BLOCK_BYTES = 32768
_FRAGMENT = struct.Struct("<IHB")
_WHOLE, _LAST = 1, 4
# How W&B's log names an upload that failed. The library reports success all the same.
_FAILURES = (
    "filestream: fatal",
    "sender: failed",
    "file transfer:",
    "runfiles:",
    "runupserter:",
    "runreader:",
)


def parts(run_folder: Path, run_id: str = "") -> list[Path]:
    """Oldest first."""
    found = wandb_folder(run_folder).glob(f"*run-[0-9]*/run-{run_id}*.wandb")
    return sorted(found, key=lambda part: part.parent.name.removeprefix("offline-"))


def uploaded_mark(part: Path) -> Path:
    return part.with_suffix(".wandb.synced")


def whole_records(part: Path) -> bytes:
    """The file without the record that a kill tore."""
    data = part.read_bytes()
    return data[: max((end for _, end in _records(data)), default=0)]


def run_record(part: Path) -> Any:
    """The run's names and kind, or None if the process was killed before it wrote them."""
    return next((record.run for record in _decoded(part) if record.HasField("run")), None)


def stored_rows(part: Path) -> Iterator[dict[str, Any]]:
    for record in _decoded(part):
        if items := record.history.item:
            yield {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def first_failure(logs: Iterable[Path]) -> str | None:
    for line in (line for log in logs for line in log.read_text(errors="replace").splitlines()):
        if '"level":"ERROR' in line and (entry := json.loads(line))["msg"].startswith(_FAILURES):
            return " ".join(f"{entry['msg']} {entry.get('error', '')}".split())[:500]
    return None


def _decoded(part: Path) -> Iterator[Any]:
    from wandb.proto.wandb_internal_pb2 import Record

    return (Record.FromString(encoded) for encoded, _ in _records(part.read_bytes()))


def _records(data: bytes) -> Iterator[tuple[bytes, int]]:
    """Each whole record, and where it ends."""
    position, record = _HEADER_BYTES, b""
    while position + _FRAGMENT.size <= len(data):
        checksum, length, kind = _FRAGMENT.unpack_from(data, position)
        position += _FRAGMENT.size + length
        fragment = data[position - length : position]
        if position > len(data) or zlib.crc32(bytes([kind]) + fragment) != checksum:
            return
        record += fragment
        if kind in (_WHOLE, _LAST):
            yield record, position
            record = b""
        if (padding := -position % _BLOCK_BYTES) < _FRAGMENT.size:
            position += padding
