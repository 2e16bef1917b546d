"""The blends that the proxies try. They need no corpus, so Slurm can queue them before it is built."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from random import Random
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from touchstone_core.errors import UserError, did_you_mean
from touchstone_core.formats.corpus import SourceCount
from touchstone_data_prep.corpus.blend import BlendSettings, source_factors
from touchstone_data_prep.corpus.read.discovery import discover, source_plan
from touchstone_data_prep.corpus.settings import CorpusSettings, Domain

Array = NDArray[np.float64]
# A domain, a language and a group of sources, each empty unless it varies.
Cell = tuple[str, str, str]

_LANGUAGE_RANGE = (0.1, 0.9)
# A source's weight is tried from this many times less to this many times more.
_SOURCE_FACTOR = 4


@dataclass(frozen=True)
class Space:
    """The `blend` keys that vary. A point has a number from 0 to 1 for each axis."""

    general: tuple[float, float] | None
    languages: Sequence[str]
    # Each group's sources, and every source's factor in the target's config.
    groups: Mapping[str, Sequence[str]]
    factors: Mapping[str, float]
    # The target's own `source_weights`, which still hold for the sources that do not vary.
    fixed: Mapping[str, float] = field(default_factory=dict)
    domains: Mapping[str, str] = field(default_factory=dict)

    @property
    def axes(self) -> int:
        return bool(self.general) + len(self.languages[1:]) + len(self.groups)

    @property
    def possible_cells(self) -> list[Cell]:
        """Only the corpus knows how many of them hold text."""
        sources = [(name, self.domains[name]) for name, factor in self.factors.items() if factor]
        kinds = sources or [("", domain) for domain in get_args(Domain)]
        return sorted({self._cell(*kind, language) for kind in kinds for language in self.languages or [""]})

    def cell(self, count: SourceCount) -> Cell:
        return self._cell(count.source, count.domain, count.language)

    def _cell(self, source: str, domain: str, language: str) -> Cell:
        """The text of one cell keeps its proportions, so the fit needs only each cell's share."""
        group = next((group for group, names in self.groups.items() if source in names), "")
        return (domain if self.general else "", language if self.languages else "", group)

    def settings(self, point: Array) -> dict[str, Any]:
        numbers = iter(point.tolist())

        def between(low: float, high: float) -> float:
            return float(low + (high - low) * next(numbers))

        settings: dict[str, Any] = {}
        if self.general:
            settings["general_share"] = min(
                max(round(between(*self.general), 3), self.general[0]), self.general[1]
            )
        if self.languages:
            shares: dict[str, float] = {}
            for language in self.languages[:-1]:
                shares[language] = round((1 - sum(shares.values())) * between(*_LANGUAGE_RANGE), 3)
            settings["language_shares"] = shares | {self.languages[-1]: round(1 - sum(shares.values()), 3)}
        if self.groups:
            factors = dict(self.fixed)
            for names in self.groups.values():
                scale = _SOURCE_FACTOR ** between(-1, 1)
                factors |= {name: float(f"{self.factors[name] * scale:.3g}") for name in names}
            settings["source_weights"] = factors
        return settings

    def points(self, runs: int) -> Array:
        """A Latin hypercube, denser towards the ends, where the losses bend most."""
        levels = [(1 - math.cos(math.pi * at / (runs - 1))) / 2 for at in range(runs)]
        # Python keeps this stream the same in every version, so an upgrade designs the same study.
        random = Random(0)
        return np.array([sorted(levels, key=lambda _: random.random()) for _ in range(self.axes)]).T


def kin_of(cells: Sequence[Cell]) -> list[list[int]]:
    """The places of each language's cells, where the languages vary and it has several."""
    languages = sorted({cell[1] for cell in cells} - {""})
    places = ([at for at, cell in enumerate(cells) if cell[1] == language] for language in languages)
    return [each for each in places if len(each) > 1]


def space_of(
    corpus: CorpusSettings,
    blend: BlendSettings,
    over: Sequence[str],
    general: tuple[float, float],
    patterns: Sequence[str],
) -> Space:
    if general[0] >= general[1]:
        raise UserError(f"--general-range {general[0]:g} {general[1]:g}: give the lower share first.")
    if "languages" in over and len({*corpus.languages}) < 2:
        raise UserError("--over languages needs at least two in corpus.languages.")
    if patterns and "sources" not in over:
        raise UserError("--source has no effect without --over sources.")
    domains = _source_domains(corpus) if "sources" in over else {}
    factors = source_factors(blend, sorted(domains)) if "sources" in over else {}
    return Space(
        general if "general" in over else None,
        sorted({*corpus.languages}) if "languages" in over else [],
        _groups([name for name, factor in factors.items() if factor], patterns) if factors else {},
        factors,
        blend.source_weights,
        domains,
    )


def _source_domains(corpus: CorpusSettings) -> dict[str, str]:
    """Hub datasets are known by their names, and need not be downloaded yet."""
    local = {name: source for name, source in corpus.sources.items() if source.path}
    found, inputs = discover(corpus.model_copy(update={"sources": local}), Path(os.devnull))
    plans = {item.source: found[item.source] for item in inputs if not item.left_out}
    plans |= {name: source_plan(name, source, corpus) for name, source in corpus.sources.items()}
    return {name: plan.domain for name, plan in plans.items()}


def _groups(sources: list[str], patterns: Sequence[str]) -> dict[str, list[str]]:
    if len(sources) < 2:
        raise UserError("--over sources needs at least two sources with a weight above 0.")
    groups: dict[str, list[str]] = {}
    for pattern in patterns or sources:
        named = [pattern] if pattern in sources else [name for name in sources if fnmatchcase(name, pattern)]
        if not named:
            raise UserError(
                f"--source {pattern} is no source with a weight. {did_you_mean(pattern, sources)}"
            )
        if twice := [name for names in groups.values() for name in names if name in named]:
            raise UserError(f"--source names {twice[0]} twice. Give patterns that do not overlap.")
        groups[pattern] = named
    return groups
