"""The scores that the two papers print, for reference beside our `paper` scores."""

import csv
from dataclasses import dataclass
from importlib.resources import files

TOUCHSTONE_CREDIT = "Golden Touchstone (Wu et al., arXiv:2411.06272v1)"
FINEVAL_CREDIT = "FinEval (Guo et al., arXiv:2308.09975)"
TOUCHSTONE_TABLES = {"en": 5, "zh": 6}
# By whether there were shots, and whether the model was asked for a chain of thought.
FINEVAL_TABLES = {(False, False): 1, (True, False): 5, (False, True): 6, (True, True): 7}


@dataclass(frozen=True)
class PublishedMetric:
    task: str
    metric: str
    # By model, from 0 to 1.
    scores: dict[str, float]


def touchstone_scores(language: str) -> list[PublishedMetric]:
    return [
        PublishedMetric(row.pop("task"), row.pop("metric"), {name: float(row[name]) for name in row})
        for row in _read(f"golden-touchstone-{TOUCHSTONE_TABLES[language]}")
    ]


def fineval_scores(table: int) -> dict[str, dict[str, float]]:
    """By model, then by part and `average`, from 0 to 100 as printed."""
    return {row.pop("model"): {part: float(row[part]) for part in row} for row in _read(f"fineval-{table}")}


def _read(name: str) -> list[dict[str, str]]:
    text = (files(__package__) / "published" / f"{name}.csv").read_text("utf-8")
    return list(csv.DictReader(text.splitlines()))
