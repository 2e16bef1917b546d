"""A large JSON Lines file in byte ranges of whole lines, so that many shards can read it at once."""

import io
import json
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

from touchstone_core.reading.json_files import json_records
from touchstone_core.reading.record import Rows
from touchstone_core.reading.streams import Stream, open_bytes
from touchstone_data_prep.corpus.layout import Input

RANGE_BYTES = 2**28


def byte_ranges(item: Input) -> list[Input]:
    """Compressed files and other formats have no place to start but the beginning, and stay whole."""
    if item.path is None or item.hub or item.left_out or item.size <= RANGE_BYTES:
        return [item]
    starts = {0, item.size}
    try:
        with Path(item.path).open("rb") as file:
            if not isinstance(json.loads(file.readline(RANGE_BYTES).decode("utf-8-sig")), dict):
                return [item]
            for offset in range(RANGE_BYTES, item.size, RANGE_BYTES):
                file.seek(offset)
                while (rest := file.readline(2**18)) and not rest.endswith(b"\n"):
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


def range_rows(item: Input, tell: Callable[[str], object]) -> Rows:
    """Lines are numbered from the start of the range."""
    assert item.path is not None and item.offset is not None
    path = Path(item.path)
    with open_bytes(path) as whole:
        file = whole.random_access()
        file.seek(item.offset)
        part = io.BytesIO(file.read(item.size))
        yield from json_records(Stream(path, part, part).text(tell), "", path, ())
