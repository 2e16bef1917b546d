"""Finding duplicates across shards with sorted arrays on disk, a bounded range of keys at a time.

A document is dropped when an earlier one is its copy or near copy, so the first of each kind stays.
Files are read forwards and never mapped, since on a network file system each page would be a request.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from touchstone_data_prep.corpus.dedup.signatures import (
    BANDS,
    SIGNATURE,
    band_keys,
    figure_keys,
    is_near_copy,
)
from touchstone_data_prep.corpus.layout import Layout, document_number

SIGNATURES_FILE = "signatures.bin"
LOCATIONS_FILE = "locations.txt"
# Where each document's line starts in that file, in eight bytes.
OFFSETS_FILE = "location-offsets.bin"
_DUPLICATES_FILE = "duplicates.bin"
_DOCUMENTS_PER_RUN = 100_000
_KEYS_PER_PASS = 4_000_000
_PAIRS_AT_ONCE = 200_000
_KEYS_PER_INDEX_ENTRY = 1024
_READ_BYTES = 2**18
# A document is compared with the first of its group, and with this many of those just before it.
_NEIGHBOURS = 3
_SHARD_SIZE = np.uint64(document_number(1, 0))

Numbers = NDArray[np.uint64]


def write_keys(folder: Path, shard: int, *, near: bool) -> None:
    """Sorted runs of three rows: key, document number and the key of its figures."""
    path = folder / SIGNATURES_FILE
    for run, first in enumerate(range(0, path.stat().st_size // SIGNATURE.itemsize, _DOCUMENTS_PER_RUN)):
        signatures = np.fromfile(path, SIGNATURE, _DOCUMENTS_PER_RUN, offset=first * SIGNATURE.itemsize)
        keys = np.column_stack([signatures["exact"], *([band_keys(signatures)] if near else [])]).ravel()
        order = np.argsort(keys, kind="stable")
        rows = order // (1 + BANDS * near)
        numbers = rows.astype(np.uint64) + np.uint64(document_number(shard, first))
        _save_sorted(
            folder / f"keys-{run:05d}.bin", np.stack([keys[order], numbers, figure_keys(signatures)[rows]])
        )


def find_duplicates(layout: Layout, shard: int, shards: int, similarity: float | None) -> None:
    """Compare the documents that share a key in this shard's range of keys."""
    runs = [run for each in range(shards) for run in sorted(layout.shard("clean", each).glob("keys-*.bin"))]
    passes = sum(run.stat().st_size for run in runs) // (24 * _KEYS_PER_PASS * shards) + 1
    found = np.empty((3, 0), dtype=np.uint64)
    for index in range(shard * passes, (shard + 1) * passes):
        low, high = (2**64 * end // (shards * passes) for end in (index, index + 1))
        later, earlier = _candidate_pairs(_keys_between(runs, low, high - 1))
        found = _one_for_each([found, *_confirmed(layout, later, earlier, similarity)])
    _save_sorted(layout.shard("match", shard) / _DUPLICATES_FILE, found)


def duplicates_in(layout: Layout, shard: int, shards: int) -> Iterator[tuple[int, bool, str]]:
    """In order: a duplicate, whether it is only a near one, and the location of what it repeats."""
    files = [layout.shard("match", each) / _DUPLICATES_FILE for each in range(shards)]
    rows = _one_for_each([_keys_between(files, document_number(shard, 0), document_number(shard + 1, 0) - 1)])
    for start in range(0, rows.shape[1], _PAIRS_AT_ONCE):
        numbers, is_near, originals = rows[:, start : start + _PAIRS_AT_ONCE]
        wanted, places = np.unique(originals, return_inverse=True)
        locations = list(_locations(layout, wanted))
        yield from zip(
            numbers.tolist(), is_near.astype(bool).tolist(), (locations[at] for at in places), strict=True
        )


def are_duplicates(layout: Layout, numbers: Numbers, shards: int) -> NDArray[np.bool_]:
    found = np.zeros(len(numbers), dtype=bool)
    for shard in range(shards):
        with (layout.shard("match", shard) / _DUPLICATES_FILE).open("rb") as file:
            duplicates = np.frombuffer(file.read(8 * int(np.load(file)[0])), np.uint64)
        if len(duplicates):
            found |= duplicates.take(np.searchsorted(duplicates, numbers), mode="clip") == numbers
    return found


def _save_sorted(path: Path, rows: Numbers) -> None:
    """The length of the rows and an index of the first, and then the three rows."""
    with path.open("wb") as file:
        np.save(file, np.insert(rows[0, ::_KEYS_PER_INDEX_ENTRY], 0, rows.shape[1]))
        file.write(rows.tobytes())


def _keys_between(files: list[Path], low: int, high: int) -> Numbers:
    slices = [np.empty((3, 0), dtype=np.uint64)]
    for path in files:
        with path.open("rb") as file:
            head = np.load(file)
            length, index, origin = int(head[0]), head[1:], file.tell()
            start = max(int(np.searchsorted(index, np.uint64(low))) - 1, 0) * _KEYS_PER_INDEX_ENTRY
            end = min(int(np.searchsorted(index, np.uint64(high), "right")) * _KEYS_PER_INDEX_ENTRY, length)
            pieces = (
                _read_at(file, origin + 8 * (row * length + start), 8 * (end - start)) for row in range(3)
            )
            rows = np.frombuffer(b"".join(pieces), np.uint64).reshape(3, end - start)
        slices.append(rows[:, (rows[0] >= np.uint64(low)) & (rows[0] <= np.uint64(high))])
    return np.concatenate(slices, axis=1)


def _read_at(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _candidate_pairs(rows: Numbers) -> tuple[Numbers, Numbers]:
    """Comparing all pairs would never end for a form that a million filings share."""
    keys, numbers, figures = rows[:, np.lexsort((rows[1], rows[0]))]
    opens_group = np.ones(len(keys), dtype=bool)
    opens_group[1:] = keys[1:] != keys[:-1]
    first = numbers[opens_group][np.cumsum(opens_group) - 1]
    pairs = [np.stack([numbers, first])[:, ~opens_group]]
    for gap in range(1, _NEIGHBOURS + 1):
        # Only pairs that the group's first does not already give.
        is_new = (keys[gap:] == keys[:-gap]) & ~opens_group[:-gap]
        pairs.append(np.stack([numbers[gap:][is_new], numbers[:-gap][is_new]]))
    # Among many reports on one template, those with the same figures must be compared.
    order = np.lexsort((figures, keys))
    keys, numbers, figures = keys[order], numbers[order], figures[order]
    is_same = (keys[1:] == keys[:-1]) & (figures[1:] == figures[:-1])
    pairs.append(np.stack([numbers[1:][is_same], numbers[:-1][is_same]]))
    later, earlier = np.concatenate(pairs, axis=1)
    order = np.lexsort((earlier, later))
    later, earlier = later[order], earlier[order]
    keep = later != earlier
    keep[1:] &= (later[1:] != later[:-1]) | (earlier[1:] != earlier[:-1])
    return later[keep], earlier[keep]


def _confirmed(
    layout: Layout, later: Numbers, earlier: Numbers, similarity: float | None
) -> Iterator[Numbers]:
    for start in range(0, len(later), _PAIRS_AT_ONCE):
        copies, originals = (side[start : start + _PAIRS_AT_ONCE] for side in (later, earlier))
        wanted, places = np.unique(np.concatenate([copies, originals]), return_inverse=True)
        ours, theirs = np.split(_signatures(layout, wanted)[places], 2)
        is_exact = ours == theirs
        confirmed = is_exact if similarity is None else is_exact | is_near_copy(ours, theirs, similarity)
        yield np.stack([copies, (~is_exact).astype(np.uint64), originals])[:, confirmed]


def _records(layout: Layout, name: str, size: int, numbers: Numbers) -> Iterator[tuple[Path, list[bytes]]]:
    """Each cleaned shard's folder, with what its file `name` holds for these sorted documents."""
    shards, rows = np.divmod(numbers, _SHARD_SIZE)
    for shard in np.unique(shards).tolist():
        folder = layout.shard("clean", shard)
        with (folder / name).open("rb", buffering=_READ_BYTES) as file:
            yield folder, [_read_at(file, row * size, size) for row in rows[shards == shard].tolist()]


def _signatures(layout: Layout, numbers: Numbers) -> NDArray[np.void]:
    found = _records(layout, SIGNATURES_FILE, SIGNATURE.itemsize, numbers)
    return np.frombuffer(b"".join(b"".join(records) for _, records in found), SIGNATURE, len(numbers))


def _locations(layout: Layout, numbers: Numbers) -> Iterator[str]:
    for folder, offsets in _records(layout, OFFSETS_FILE, 8, numbers):
        with (folder / LOCATIONS_FILE).open("rb", buffering=_READ_BYTES) as file:
            for offset in offsets:
                file.seek(int.from_bytes(offset))
                yield file.readline().decode().rstrip()


def _one_for_each(findings: list[Numbers]) -> Numbers:
    """An exact copy counts before a near one, and an earlier original before a later."""
    rows = np.concatenate(findings, axis=1)
    rows = rows[:, np.lexsort(rows[::-1])]
    return np.ascontiguousarray(rows[:, np.unique(rows[0], return_index=True)[1]])
