"""Finding duplicates across shards with sorted arrays on disk, a bounded range of keys at a time.

A document is dropped when an earlier one is its copy or near copy, so the first of each kind stays.
"""

from collections.abc import Iterator
from pathlib import Path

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
_DUPLICATES_FILE = "duplicates.npy"
_DOCUMENTS_PER_RUN = 100_000
_KEYS_PER_PASS = 4_000_000
_PAIRS_AT_ONCE = 100_000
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
        np.save(
            folder / f"keys-{run:05d}.npy", np.stack([keys[order], numbers, figure_keys(signatures)[rows]])
        )


def find_duplicates(layout: Layout, shard: int, shards: int, similarity: float | None) -> None:
    """Compare the documents that share a key in this shard's range of keys."""
    runs = [run for each in range(shards) for run in sorted(layout.shard("clean", each).glob("keys-*.npy"))]
    passes = sum(run.stat().st_size for run in runs) // (24 * _KEYS_PER_PASS * shards) + 1
    found = np.empty((3, 0), dtype=np.uint64)
    for index in range(shard * passes, (shard + 1) * passes):
        low, high = (2**64 * end // (shards * passes) for end in (index, index + 1))
        later, earlier = _candidate_pairs(_keys_between(runs, low, high - 1))
        found = _one_for_each([found, *_confirmed(layout, later, earlier, similarity)])
    np.save(layout.shard("match", shard) / _DUPLICATES_FILE, found)


def duplicates_in(layout: Layout, shard: int, shards: int) -> Numbers:
    """Three rows, sorted by the first: a duplicate, 0 if it is exact or else 1, and what it repeats."""
    files = [layout.shard("match", each) / _DUPLICATES_FILE for each in range(shards)]
    return _one_for_each([_keys_between(files, document_number(shard, 0), document_number(shard + 1, 0) - 1)])


def are_duplicates(layout: Layout, numbers: Numbers, shards: int) -> NDArray[np.bool_]:
    found = np.zeros(len(numbers), dtype=bool)
    for shard in range(shards):
        duplicates = np.load(layout.shard("match", shard) / _DUPLICATES_FILE, mmap_mode="r")[0]
        if len(duplicates):
            found |= duplicates.take(np.searchsorted(duplicates, numbers), mode="clip") == numbers
    return found


def _keys_between(files: list[Path], low: int, high: int) -> Numbers:
    slices = [np.empty((3, 0), dtype=np.uint64)]
    for file in files:
        rows = np.load(file, mmap_mode="r")
        start = np.searchsorted(rows[0], np.uint64(low))
        slices.append(np.array(rows[:, start : np.searchsorted(rows[0], np.uint64(high), side="right")]))
    return np.concatenate(slices, axis=1)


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
        ours, theirs = _signatures(layout, copies), _signatures(layout, originals)
        is_exact = ours == theirs
        confirmed = is_exact if similarity is None else is_exact | is_near_copy(ours, theirs, similarity)
        yield np.stack([copies, (~is_exact).astype(np.uint64), originals])[:, confirmed]


def _signatures(layout: Layout, numbers: Numbers) -> NDArray[np.void]:
    found = np.empty(len(numbers), dtype=SIGNATURE)
    shards, rows = np.divmod(numbers, _SHARD_SIZE)
    for shard in np.unique(shards).tolist():
        stored = np.memmap(layout.shard("clean", shard) / SIGNATURES_FILE, SIGNATURE, mode="r")
        found[shards == shard] = stored[rows[shards == shard]]
    return found


def _one_for_each(findings: list[Numbers]) -> Numbers:
    """An exact copy counts before a near one, and an earlier original before a later."""
    rows = np.concatenate(findings, axis=1)
    rows = rows[:, np.lexsort(rows[::-1])]
    return np.ascontiguousarray(rows[:, np.unique(rows[0], return_index=True)[1]])
