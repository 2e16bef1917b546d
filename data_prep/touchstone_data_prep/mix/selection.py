"""Deduplicate, hold out, weight and cap. Every draw is a hash of the seed and the row's id."""

import math
from collections import defaultdict
from itertools import cycle, islice

import xxhash

from touchstone_core.progress import Advance
from touchstone_data_prep.mix.examples import Example, SourceRows, count
from touchstone_data_prep.mix.lengths import Fitter
from touchstone_data_prep.mix.settings import MixSettings

_BATCH = 1024
_LIKE_HELD_OUT = "shares its text with a held-out row"


def _digest(*texts: str) -> int:
    """Spacing aside, texts must be equal: a sign or a decimal point makes another row."""
    return xxhash.xxh3_128_intdigest("\0".join(" ".join(text.split()) for text in texts).encode())


def _request_digest(example: Example) -> int:
    return _digest(*example.requests)


def drop_duplicates(source: SourceRows, seen: set[int]) -> None:
    def repeats(example: Example) -> bool:
        before = len(seen)
        seen.add(_digest(*example.texts))
        return len(seen) == before

    source.drop_if("duplicate", repeats)


def drop_replaced(sources: list[SourceRows], distilled: list[Example]) -> None:
    """A direct answer beside a reasoned one to the very same request would teach the model to toss a coin."""
    if requests := set(map(_request_digest, distilled)):
        for source in sources:
            source.drop_if("taught by distil instead", lambda example: _request_digest(example) in requests)


class Selector:
    """Call `hold_out` on every source, then `train_rows`: what one source holds out, none may train on."""

    def __init__(self, settings: MixSettings, fitter: Fitter, seed: int) -> None:
        self._settings, self._fitter, self._seed = settings, fitter, str(seed)
        self._held_requests: set[int] = set()
        self._held_groups: dict[str, set[str]] = {}

    def hold_out(self, source: SourceRows) -> list[Example]:
        """Take whole groups out of `source.examples`, and never more than half of it."""
        settings = self._settings
        wanted = min(settings.held_out_cap, math.ceil(settings.held_out_share * self._distinct_rows(source)))
        groups = defaultdict(list)
        for example in source.examples:
            groups[example.group].append(example)
        held: list[Example] = []
        room = len(source.examples) // 2
        taken = set()
        for group in sorted(groups, key=lambda name: _digest(self._seed, "held out", source.name, name)):
            if len(held) >= wanted:
                break
            if len(groups[group]) <= room:
                room -= len(groups[group])
                taken.add(group)
                held += self._fitter.fit(source, groups[group])
        self._held_groups[source.name] = taken
        self._held_requests.update(map(_request_digest, held))
        for example in held[settings.held_out_cap :]:
            source.drop(_LIKE_HELD_OUT, example.id)
        source.examples = [example for example in source.examples if example.group not in taken]
        source.counts.validation_rows = min(len(held), settings.held_out_cap)
        return held[: settings.held_out_cap]

    def drop_held_out(self, source: SourceRows) -> None:
        """From another reading of a source that `hold_out` may have seen."""
        groups = self._held_groups.get(source.name, ())
        source.drop_if(
            "held out by the mix",
            lambda example: example.group in groups or _request_digest(example) in self._held_requests,
        )

    def train_rows(self, source: SourceRows, advance: Advance) -> list[Example]:
        """Only the rows that are taken are tokenised, so a cap saves that time too."""
        total = len(source.examples)
        source.drop_if(_LIKE_HELD_OUT, lambda example: _request_digest(example) in self._held_requests)
        waiting = sorted(source.examples, key=lambda example: _digest(self._seed, source.name, example.id))
        wanted, tried = self._distinct_rows(source), 0
        rows: list[Example] = []
        while len(rows) < wanted and (batch := waiting[tried : tried + min(_BATCH, wanted - len(rows))]):
            rows += self._fitter.fit(source, batch)
            tried += len(batch)
            advance(len(batch), source.name)
        advance(total - tried, source.name)
        count(source.counts.dropped, "over the weight or cap", len(waiting) - tried)
        if (weight := self._settings.weight(source.name)) > 1:
            repeated = self._settings.capped(source.name, round(weight * len(rows)))
            count(source.counts.edits, "repeats added by the weight", repeated - len(rows))
            rows = list(islice(cycle(rows), repeated))
        source.counts.train_rows = len(rows)
        source.counts.train_tokens = sum(example.tokens for example in rows)
        return rows

    def _distinct_rows(self, source: SourceRows) -> int:
        share = min(1.0, self._settings.weight(source.name))
        return self._settings.capped(source.name, math.ceil(round(share * len(source.examples), 9)))
