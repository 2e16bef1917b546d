"""Has training cost general ability? Each checkpoint against the base model, row by row.

The intervals are Student's and not a bootstrap's, whose p-values are too coarse for hundreds of looks.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

import numpy as np

from touchstone_core.errors import UserError
from touchstone_core.formats.forgetting import GENERAL, Change, Forgetting, GeneralAbility
from touchstone_eval.benchmarks import benchmark_of
from touchstone_eval.results import ScoredRow, load_results, load_scored
from touchstone_eval.statistics.bootstrap import t_quantile
from touchstone_eval.statistics.comparison import FEWEST_GROUPS, asked_differently, paired_rows
from touchstone_eval.statistics.metrics import Array
from touchstone_eval.statistics.paired import SIGNIFICANCE

# The results folder of a model, or those of its seeds.
Side = Path | Sequence[Path]


@dataclass(frozen=True)
class _Estimate:
    # Each seed's score.
    a: Array
    b: Array
    # The variance of the difference that comes from the rows.
    variance: float
    rows: int

    @classmethod
    def mean(cls, tasks: Sequence["_Estimate"]) -> "_Estimate":
        return cls(
            np.mean([task.a for task in tasks], axis=0),
            np.mean([task.b for task in tasks], axis=0),
            sum(task.variance for task in tasks) / len(tasks) ** 2,
            sum(task.rows for task in tasks),
        )

    def change(self, looks: int, *, higher_is_better: bool) -> Change:
        parts = [(self.variance, self.rows - 1)]
        if seeds := len(self.a) + len(self.b) - 2:
            pooled = (len(self.a) * self.a.var() + len(self.b) * self.b.var()) / seeds
            parts.append((pooled * (1 / len(self.a) + 1 / len(self.b)), seeds))
        variance = sum(part for part, _ in parts)
        # Satterthwaite's degrees of freedom, and Bonferroni's correction.
        degrees = variance**2 / sum(part**2 / df for part, df in parts) if variance else 1
        half = t_quantile(degrees, 1 - SIGNIFICANCE / 2 / looks) * math.sqrt(variance)
        base, value = fmean(self.a), fmean(self.b)
        # Beyond six places, likelihoods depend on the batch.
        delta, low, high = (round(value - base + offset, 6) for offset in (0, -half, half))
        lost, gained = (high < 0, low > 0) if higher_is_better else (low > 0, high < 0)
        return Change(
            base=base, value=value, delta=delta, low=low, high=high, rows=self.rows, lost=lost, gained=gained
        )


@dataclass
class _Compared:
    accuracy: dict[str, _Estimate] = field(default_factory=dict)
    bits: dict[str, _Estimate] = field(default_factory=dict)
    # The tasks that each note is about.
    notes: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    @property
    def looks(self) -> int:
        """The mean of one task is no second look."""
        return sum(len(tasks) + (len(tasks) > 1) for tasks in (self.accuracy, self.bits))

    def ability(self, looks: int) -> GeneralAbility:
        def changes(tasks: dict[str, _Estimate], *, higher_is_better: bool) -> dict[str, Change]:
            every = {GENERAL: _Estimate.mean([*tasks.values()]), **tasks} if tasks else {}
            return {id: each.change(looks, higher_is_better=higher_is_better) for id, each in every.items()}

        return GeneralAbility(
            accuracy=changes(self.accuracy, higher_is_better=True),
            bits_per_byte=changes(self.bits, higher_is_better=False),
            notes=[f"On {', '.join(ids)}, {note}." for note, ids in self.notes.items()],
        )


class _Scored:
    """One model's general tasks."""

    def __init__(self, folder: Path) -> None:
        self.results = results = load_results(folder)
        self.tasks = {id: task for id, task in results.tasks.items() if benchmark_of(task).shows_forgetting}
        self.rows: dict[str, list[ScoredRow]] = {}
        for id in self.tasks:
            # A folder that is being scored again must not cost the other checkpoints their verdicts.
            with suppress(UserError):
                self.rows[id] = load_scored(folder, id, results)


def forgetting(base: Side, later: Mapping[str, Side]) -> Forgetting | None:
    """None unless the base model was scored on a general task, and there is a later model."""
    before = _load(base)
    if not (later and (tasks := before[0].tasks)):
        return None
    compared = {name: _compare(before, _load(side)) for name, side in later.items()}
    looks = sum(each.looks for each in compared.values())
    return Forgetting(
        models={name: each.ability(looks) for name, each in compared.items()},
        looks=looks,
        samples={id: (task.n, task.split_rows) for id, task in tasks.items() if task.limited},
        near_chance=[id for id, task in tasks.items() if not task.beats_baseline],
    )


def _load(side: Side) -> list[_Scored]:
    return [_Scored(folder) for folder in ([side] if isinstance(side, Path) else side)]


def _compare(before: list[_Scored], after: list[_Scored]) -> _Compared:
    models, found = [*before, *after], _Compared()
    for id in before[0].tasks:
        if not all(id in model.rows for model in models):
            found.notes["a model has no scored rows"].append(id)
            continue
        paired, pairings = paired_rows([model.rows[id] for model in models])
        # A row that was trained on shows memory, which would hide a loss.
        rows = [same for same in zip(*paired, strict=True) if not any(row.leaked for row in same)]
        if len(rows) < FEWEST_GROUPS:
            found.notes[f"fewer than {FEWEST_GROUPS} rows can be compared"].append(id)
            continue
        if len(rows) < max(model.tasks[id].n for model in models):
            found.notes["only the shared rows that were not trained on are compared"].append(id)

        tasks = [model.tasks[id] for model in models]
        unlike = asked_differently(tasks)
        unlike += ["prompts"] * (not all(pairing.same_prompts for pairing in pairings))
        unlike += ["scorer version"] * (len({model.results.scorer_version for model in models}) > 1)
        if unlike:
            found.notes[f"accuracy is not like for like, as the {', '.join(unlike)} changed"].append(id)
        else:
            found.accuracy[id] = _accuracy(rows, len(before))

        measured = [same for same in rows if {row.gold_bytes for row in same} == {same[0].gold_bytes or -1}]
        if len(measured) < FEWEST_GROUPS:
            found.notes["a model has no bits per byte"].append(id)
        else:
            found.bits[id] = _bits_per_byte(measured, len(before))
        if len({task.settings.get("dtype") for task in tasks}) > 1:
            found.notes["the models ran in different dtypes, which alone moves scores a little"].append(id)
    return found


def _accuracy(rows: Sequence[Sequence[ScoredRow]], split: int) -> _Estimate:
    scores = np.array([[row.score for row in same] for same in rows], dtype=np.float64)
    gaps, size = scores[:, split:].mean(axis=1) - scores[:, :split].mean(axis=1), len(rows) + 2
    # Agresti and Min's half a row in each cell, so that a few rows that all flip one way prove nothing.
    variance = ((gaps**2).sum() + 1 - gaps.sum() ** 2 / size) / size**2
    return _Estimate(scores[:, :split].mean(axis=0), scores[:, split:].mean(axis=0), variance, len(rows))


def _bits_per_byte(rows: Sequence[Sequence[ScoredRow]], split: int) -> _Estimate:
    bits = np.array([[row.gold_bits for row in same] for same in rows], dtype=np.float64)
    sizes = np.array([same[0].gold_bytes for same in rows], dtype=np.float64)
    gaps, ratios = bits[:, split:].mean(axis=1) - bits[:, :split].mean(axis=1), bits.sum(axis=0) / sizes.sum()
    # The variance of a ratio of sums, by the delta method.
    variance = len(rows) * (gaps - sizes * gaps.sum() / sizes.sum()).var(ddof=1) / sizes.sum() ** 2
    return _Estimate(ratios[:split], ratios[split:], variance, len(rows))
