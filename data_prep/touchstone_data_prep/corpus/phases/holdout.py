"""Choosing validation documents: in the order of their hashes, so that no shard needs to see them all."""

import heapq
from collections import defaultdict

import numpy as np
from pydantic import BaseModel

from touchstone_core.store.stored import Stored
from touchstone_data_prep.corpus.dedup.duplicates import are_duplicates
from touchstone_data_prep.corpus.layout import Layout
from touchstone_data_prep.corpus.settings import CorpusSettings

CANDIDATES_FILE = "validation-candidates.json"
_CANDIDATES = 2000
# No more of a source is held out, so one of three long reports gets no validation text.
_MAX_SHARE = 0.2


class _PartCandidates(BaseModel):
    size: int = 0
    # (-hash, -document number, bytes). Negated, so that the heap keeps the smallest hashes.
    heap: list[tuple[int, int, int]] = []


class Candidates(Stored):
    FORMAT = "touchstone-validation-candidates"

    parts: dict[str, _PartCandidates] = {}

    def offer(self, part: str, digest: int, number: int, size: int) -> None:
        if part not in self.parts:
            self.parts[part] = _PartCandidates()
        candidates = self.parts[part]
        candidates.size += size
        push = heapq.heappush if len(candidates.heap) < _CANDIDATES else heapq.heappushpop
        push(candidates.heap, (-digest, -number, size))


def held_out(layout: Layout, settings: CorpusSettings) -> set[int]:
    """The numbers of the validation documents. Every shard works out the same set."""
    merged: dict[str, _PartCandidates] = defaultdict(_PartCandidates)
    for shard in range(settings.shards):
        for name, part in Candidates.load(layout.shard("clean", shard) / CANDIDATES_FILE).parts.items():
            merged[name].size += part.size
            merged[name].heap = sorted(merged[name].heap + part.heap, reverse=True)[:_CANDIDATES]
    numbers = np.array([-number for part in merged.values() for _, number, _ in part.heap], dtype=np.uint64)
    duplicates = set(numbers[are_duplicates(layout, numbers, settings.shards)].tolist())
    return {number for part in merged.values() for number in _choose(part, duplicates, settings)}


def _choose(part: _PartCandidates, duplicates: set[int], settings: CorpusSettings) -> list[int]:
    survivors = [(-number, size) for _, number, size in part.heap if -number not in duplicates]
    # The candidates are a fair sample, so they tell how much of the part outlives deduplication.
    remaining = part.size * sum(size for _, size in survivors) / sum(size for _, _, size in part.heap)
    target = min(settings.validation_share * remaining, settings.validation_max_bytes)
    chosen: list[int] = []
    held = 0
    for number, size in survivors:
        if held < target and held + size <= _MAX_SHARE * remaining and len(chosen) + 1 < len(survivors):
            chosen.append(number)
            held += size
    return chosen
