"""Every metric as a function of totals, so that a thousand resamples cost one matrix product.

A row adds named counts to the totals: `rows`; its own value of a metric that is a mean over rows;
`gold:<class>`, `said:<class>` and `hit:<class>` for F1 and MCC; and n-gram counts for corpus BLEU.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Counts = Mapping[str, float]
# One value for each resample.
Totals = Mapping[str, Array]

BLEU_ORDERS = (1, 2, 3, 4)


@dataclass(frozen=True)
class Tally:
    """Counts summed within each group of rows: `table[group, count]`."""

    names: list[str]
    table: Array

    @classmethod
    def of(cls, counts: Sequence[Counts], groups: Sequence[object]) -> "Tally":
        """Groups keep their order of first appearance."""
        names = sorted({name for row in counts for name in row})
        column = {name: index for index, name in enumerate(names)}
        line = {group: index for index, group in enumerate(dict.fromkeys(groups))}
        cells = [
            line[group] * len(names) + column[name]
            for group, row in zip(groups, counts, strict=True)
            for name in row
        ]
        values = [value for row in counts for value in row.values()]
        table = np.bincount(np.array(cells, dtype=np.intp), weights=values, minlength=len(line) * len(names))
        return cls(names, table.astype(np.float64).reshape(len(line), len(names)))

    def values(self, metric: str, sums: Array) -> Array:
        """`metric` for each line of `sums`, which has this tally's columns."""
        totals = dict(zip(self.names, sums.T, strict=True))
        formula = _FORMULAS.get(metric) if metric not in totals else None
        if formula is None:
            return _ratio(totals[metric], totals["rows"])
        return formula(totals)

    def value(self, metric: str) -> float:
        # Rounded, so that a perfect score is 1 and equal scores are equal whatever the order of the rows.
        return round(float(self.values(metric, self.table.sum(axis=0, keepdims=True))[0]), 12)


def group_keys(ids: Sequence[str], groups: Sequence[str | None]) -> list[tuple[bool, str]]:
    """A row without a group is a group of its own."""
    return [(True, group) if group else (False, id) for id, group in zip(ids, groups, strict=True)]


def class_counts(gold: str, said: str) -> dict[str, float]:
    counts = {"rows": 1.0, "accuracy": float(gold == said), f"gold:{gold}": 1.0, f"said:{said}": 1.0}
    return counts | {f"hit:{gold}": 1.0} if gold == said else counts


def item_counts(gold: int, said: int, hit: int, kind: str = "all") -> dict[str, float]:
    """With one `kind` for every item, F1 is the micro average."""
    return {"rows": 1, f"gold:{kind}": gold, f"said:{kind}": said, f"hit:{kind}": hit}


def f1(gold: int, said: int, hit: int) -> float:
    return 2 * hit / (gold + said) if gold + said else 1.0


def _ratio(top: Array, bottom: Array) -> Array:
    return np.asarray(np.divide(top, bottom, out=np.zeros(np.broadcast(top, bottom).shape), where=bottom > 0))


def _by_class(totals: Totals) -> tuple[Array, Array, Array]:
    classes = sorted({name.partition(":")[2] for name in totals if name.startswith(("gold:", "said:"))})
    zeros = np.zeros_like(totals["rows"])
    gold, said, hit = (
        np.array([zeros, *(totals.get(f"{role}:{name}", zeros) for name in classes)])
        for role in ("gold", "said", "hit")
    )
    return gold, said, hit


def _weighted_f1(totals: Totals) -> Array:
    gold, said, hit = _by_class(totals)
    return _ratio((gold * _ratio(2 * hit, gold + said)).sum(axis=0), gold.sum(axis=0))


def _mean_recall(totals: Totals) -> Array:
    """Over the classes that have a row. With subjects as classes, it is the mean of their accuracies."""
    gold, _, hit = _by_class(totals)
    return _ratio(_ratio(hit, gold).sum(axis=0), np.sign(gold).sum(axis=0))


def _mcc(totals: Totals) -> Array:
    gold, said, hit = _by_class(totals)
    rows = gold.sum(axis=0)
    covariance = hit.sum(axis=0) * rows - (gold * said).sum(axis=0)
    variances = (rows**2 - (gold**2).sum(axis=0)) * (rows**2 - (said**2).sum(axis=0))
    return _ratio(covariance, np.sqrt(variances))


def _corpus_bleu(totals: Totals) -> Array:
    """As sacrebleu's default: each order without a match counts half as much as the last such order."""
    matched = np.array([totals[f"matched:{order}"] for order in BLEU_ORDERS])
    grams = np.array([totals[f"grams:{order}"] for order in BLEU_ORDERS])
    smoothed = np.where(matched > 0, matched, 0.5 ** np.cumsum(matched == 0, axis=0))
    precision = _ratio(smoothed, grams).prod(axis=0) ** (1 / len(BLEU_ORDERS))
    brevity = np.exp(np.minimum(0, 1 - _ratio(totals["gold length"], grams[0])))
    return np.where(matched[0] > 0, brevity * precision, 0.0)


_FORMULAS = {
    **dict.fromkeys(("weighted_f1", "micro_f1", "entity_f1", "relation_f1"), _weighted_f1),
    "mcc": _mcc,
    "subject_accuracy": _mean_recall,
    "bleu": _corpus_bleu,
}
