"""A large JSON Lines file in stretches of whole lines, so that many shards can read it at once."""

import json
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.reading import Record
from touchstone_core.reading.compression import CHUNK_BYTES, open_binary
from touchstone_core.reading.json_files import json_records
from touchstone_core.reading.text import marked_text
from touchstone_data_prep.corpus.layout import Input

STRETCH_BYTES = 2**28


def in_stretches(item: Input) -> list[Input]:
    """Compressed files and other formats have no place to start but the beginning, and stay whole."""
    if item.path is None or item.left_out or item.size <= STRETCH_BYTES:
        return [item]
    starts = {0, item.size}
    try:
        with Path(item.path).open("rb") as file:
            if not isinstance(json.loads(file.readline(STRETCH_BYTES).decode("utf-8-sig")), dict):
                return [item]
            for offset in range(STRETCH_BYTES, item.size, STRETCH_BYTES):
                file.seek(offset)
                while (rest := file.readline(CHUNK_BYTES)) and not rest.endswith(b"\n"):
                    pass
                starts.add(file.tell())
    except (OSError, ValueError, RecursionError):
        return [item]
    return [
        item.model_copy(
            update={"name": f"{item.name} from byte {start}", "offset": start, "size": end - start}
        )
        for start, end in pairwise(sorted(starts))
    ]


def stretch_records(item: Input, on_bad_line: Callable[[UserError], None]) -> Iterator[Record]:
    """Lines are numbered from the stretch's start."""
    assert item.path is not None and item.offset is not None
    path = Path(item.path)
    with open_binary(path) as file:
        file.seek(item.offset)
        chunks = (file.read(min(CHUNK_BYTES, item.size - done)) for done in range(0, item.size, CHUNK_BYTES))
        for row in json_records(marked_text(chunks, str(path)), path, ()):
            if isinstance(row, Record):
                yield row
            else:
                on_bad_line(row)
