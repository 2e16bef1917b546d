"""What a blend comes to on the built corpus, and what a finished proxy lost on its held-out text."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from touchstone_core.errors import UserError
from touchstone_core.progress import listed
from touchstone_core.store.manifest import MANIFEST_FILE, Manifest
from touchstone_data_prep.corpus.blend import BlendSettings, part_repeats, part_weights
from touchstone_data_prep.corpus.layout import Corpus, Layout, Part
from touchstone_data_prep.corpus.settings import Domain
from touchstone_pipeline.mixture.design import Array, Cell, Space
from touchstone_pipeline.run.folder import Run
from touchstone_pipeline.stages.blend import STAGE as BLEND
from touchstone_pipeline.stages.corpus import STAGE as CORPUS
from touchstone_pipeline.stages.pretrain import STAGE as PRETRAIN

DOMAINS: tuple[str, ...] = get_args(Domain)


@dataclass(frozen=True)
class Blends:
    """The target's blend, with the keys that vary."""

    space: Space
    target: BlendSettings
    parts: list[Part]

    @cached_property
    def cells(self) -> list[Cell]:
        """Those that are trained on, which are the same at every point."""
        # The target may give some text no share, which the proxies would give one.
        free: dict[str, Any] = {"general_share": None} if self.space.general else {}
        free |= {"language_shares": {}} if self.space.languages else {}
        weights = part_weights(self.target.model_copy(update=free), self.parts)
        return sorted({self.space.cell(part.count) for part in self.parts if weights[part.name]})

    def mixture(self, settings: Mapping[str, Any]) -> tuple[Array, float]:
        """A row for the law, and the most passes that the target would make over any source."""
        blend = self.target.model_copy(update=settings)
        weights = part_weights(blend, self.parts)
        repeats = part_repeats(blend, self.parts, weights)
        shares = dict.fromkeys(self.cells, 0.0)
        for part in self.parts:
            if weights[part.name]:
                shares[self.space.cell(part.count)] += weights[part.name]
        repeated = sum(weights[name] * math.log(max(1, passes)) for name, passes in repeats.items())
        return np.array([*shares.values(), repeated]), max(repeats.values())

    def realise(self, points: Array) -> tuple[Array, NDArray[np.bool_]]:
        """A point that no blend of this corpus fits is not allowed."""
        mixtures, allowed = np.zeros((len(points), len(self.cells) + 1)), np.zeros(len(points), dtype=bool)
        for at, point in enumerate(points):
            try:
                mixtures[at], repeats = self.mixture(self.space.settings(point))
            except UserError:
                continue
            allowed[at] = repeats <= self.target.max_repeats
        return mixtures, allowed

    def check(self, points: Array) -> None:
        """Refuses a study that could recommend nothing, whatever its losses."""
        varied = {name for names in self.space.groups.values() for name in names}
        if empty := sorted(varied - {part.count.source for part in self.parts}):
            raise UserError(
                f"Cleaning left no text of {listed(empty, 3)}, so its weight cannot vary. "
                "Name the other sources with --source."
            )
        for domain in DOMAINS:
            if not any(
                part.count.validation_tokens > 1 for part in self.parts if part.count.domain == domain
            ):
                raise UserError(
                    f"The corpus holds out no {domain} text to measure on. Add {domain} documents, or raise "
                    "corpus.validation_share."
                )
        if not self.realise(points)[1].any():
            repeats = self.mixture(self.space.settings(points[0]))[1]
            raise UserError(
                f"Every blend to try repeats a source more than {self.target.max_repeats:g} times; the "
                f"first, {repeats:,.1f} times. Raise blend.max_repeats, lower the budget, or add text."
            )


def corpus_parts(run: Run) -> list[Part]:
    return Corpus.load(Layout(run.path(CORPUS.name)).corpus).parts


def _counts(run: Run, stage: str) -> dict[str, Any]:
    return Manifest.load(run.path(stage) / MANIFEST_FILE).counts


def held_out_losses(run: Run, parts: list[Part], when: str = "last") -> dict[str, float]:
    """Each domain's mean loss a token, on text and with weights that do not depend on the run's blend.

    A source counts by its size in the corpus. Its held-out text is capped, and so alike for all large ones.
    """
    by_source = _counts(run, PRETRAIN.name)[f"{when}_validation_loss_by_source"]

    def mean(domain: str) -> float:
        chosen = [part for part in parts if part.count.domain == domain and part.name in by_source]
        tokens = [part.count.tokens for part in chosen]
        return float(np.average([by_source[part.name] for part in chosen], weights=tokens))

    return {domain: mean(domain) for domain in DOMAINS}


def misrepeated_share(run: Run) -> float:
    """Of a proxy's tokens, those whose pools are too small to be repeated about as often as the target's."""
    planned, made = _counts(run, BLEND.name)["parts"], _counts(run, PRETRAIN.name)["epochs"]
    return float(
        sum(
            planned[name]["weight"]
            for name, passes in made.items()
            if not math.isclose(max(1, passes), max(1, planned[name]["repeats"]), rel_tol=0.25)
        )
    )
