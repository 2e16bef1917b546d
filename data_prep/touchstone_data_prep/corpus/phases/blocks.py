"""Documents between phases: compressed blocks in one file, so that any shard can take any run of them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
import xxhash
import zstandard
from datatrove.data import Document

from touchstone_core.errors import UserError
from touchstone_data_prep.corpus.phases.reuse import shard_bounds

_BLOCKS_FILE = "documents.zst"
_SIZES_FILE = "blocks.npy"
_BLOCK_BYTES = 2**18


class DocumentBlock(NamedTuple):
    path: Path
    offset: int
    length: int
    digest: int


def write_blocks(documents: Iterable[Document], folder: Path) -> int:
    """Returns the number of documents."""
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
    sizes, count = [], 0
    with (folder / _BLOCKS_FILE).open("wb") as file:
        for lines in _blocks(documents):
            block = b"\n".join(lines)
            sizes.append(
                (file.write(compressor.compress(block)), len(block), xxhash.xxh3_64_intdigest(block) >> 1)
            )
            count += len(lines)
    np.save(folder / _SIZES_FILE, np.array(sizes, dtype=np.int64).reshape(-1, 3))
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


def blocks_of(folders: list[Path], shard: int = 0, shards: int = 1) -> list[DocumentBlock]:
    """This shard's share of the blocks in `folders`, in order."""
    tables = [np.load(folder / _SIZES_FILE) for folder in folders]
    packed, unpacked, digests = np.concatenate(tables).T
    owners = np.repeat(np.arange(len(folders)), [len(table) for table in tables])
    offsets = np.concatenate([np.cumsum(table[:, 0]) - table[:, 0] for table in tables])
    items = zip(unpacked.tolist(), digests.tolist(), strict=True)
    start, end = shard_bounds(items, int(unpacked.sum()), shards)[shard : shard + 2]
    rows = np.stack([owners, offsets, packed, digests])[:, start:end].T.tolist()
    return [DocumentBlock(folders[owner] / _BLOCKS_FILE, *others) for owner, *others in rows]


def read_blocks(blocks: list[DocumentBlock]) -> Iterator[Document]:
    for block in blocks:
        yield from _read_block(block.path, block.offset, block.length)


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
