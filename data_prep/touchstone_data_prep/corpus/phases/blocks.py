"""Documents between phases: compressed blocks in one file, so that any shard can take any run of them."""

from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path

import numpy as np
import orjson
import zstandard
from datatrove.data import Document

from touchstone_core.errors import UserError

_BLOCKS_FILE = "documents.zst"
_SIZES_FILE = "blocks.npy"
_BLOCK_BYTES = 2**18


def write_blocks(documents: Iterable[Document], folder: Path) -> int:
    """Returns the number of documents."""
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
    sizes, count = [], 0
    with (folder / _BLOCKS_FILE).open("wb") as file:
        for lines in _blocks(documents):
            block = b"\n".join(lines)
            sizes.append((file.write(compressor.compress(block)), len(block)))
            count += len(lines)
    np.save(folder / _SIZES_FILE, np.array(sizes, dtype=np.int64).reshape(-1, 2))
    return count


def _blocks(documents: Iterable[Document]) -> Iterator[list[bytes]]:
    lines, size = [], 0
    for document in documents:
        lines.append(orjson.dumps([document.text, document.id, document.metadata]))
        size += len(lines[-1])
        if size >= _BLOCK_BYTES:
            yield lines
            lines, size = [], 0
    if lines:
        yield lines


def read_blocks(folders: list[Path], shard: int = 0, shards: int = 1) -> Iterator[Document]:
    """This shard's even share of the documents in `folders`, in order."""
    sizes = [np.load(folder / _SIZES_FILE) for folder in folders]
    total, passed = sum(int(each[:, 1].sum()) for each in sizes), 0
    for folder, blocks in zip(folders, sizes, strict=True):
        packed, unpacked = blocks.T.tolist()
        for offset, length, size in zip(accumulate(packed, initial=0), packed, unpacked, strict=False):
            if passed * shards // total == shard:
                yield from _read_block(folder / _BLOCKS_FILE, offset, length)
            passed += size


def _read_block(path: Path, offset: int, length: int) -> Iterator[Document]:
    with path.open("rb") as file:
        file.seek(offset)
        try:
            block = zstandard.decompress(file.read(length))
        except zstandard.ZstdError:
            raise UserError(f"{path} is damaged. Delete {path.parents[2]} and run again.") from None
    for line in block.split(b"\n"):
        text, location, metadata = orjson.loads(line)
        yield Document(text, location, metadata=metadata)
