"""Read back what W&B has stored. Its files are the record of what was forwarded, even after a kill."""

import json
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from touchstone_core.tracking.request import wandb_folder

# The files are LevelDB logs behind a header of W&B's own. The library has no reader for them.
FILE_HEADER_BYTES = 7
_BLOCK_BYTES = 32768
_FRAGMENT = struct.Struct("<IHB")
_WHOLE, _LAST = 1, 4


def parts(run_folder: Path, run_id: str = "*") -> list[Path]:
    """A W&B run has a file for each process that wrote to it."""
    return sorted(wandb_folder(run_folder).glob(f"*run-[0-9]*/run-{run_id}.wandb"))


def stored_rows(run_folder: Path, run_id: str) -> Iterator[dict[str, Any]]:
    from wandb.proto.wandb_internal_pb2 import Record

    for part in parts(run_folder, run_id):
        for encoded in _records(part.read_bytes()):
            if items := Record.FromString(encoded).history.item:
                yield {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def _records(data: bytes) -> Iterator[bytes]:
    position, record = FILE_HEADER_BYTES, b""
    while position + _FRAGMENT.size <= len(data):
        checksum, length, kind = _FRAGMENT.unpack_from(data, position)
        position += _FRAGMENT.size + length
        fragment = data[position - length : position]
        if zlib.crc32(bytes([kind]) + fragment) != checksum:
            return  # Torn by a kill.
        record += fragment
        if kind in (_WHOLE, _LAST):
            yield record
            record = b""
        if (padding := -position % _BLOCK_BYTES) < _FRAGMENT.size:
            position += padding
