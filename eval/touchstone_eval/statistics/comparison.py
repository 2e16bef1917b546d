"""Is B really better than A? The paired difference of two results, task by task and on average."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, computed_field

from touchstone_core.errors import UserError, did_you_mean
from touchstone_core.progress import progress
from touchstone_core.store.stored import Stored
from touchstone_eval.results import Results, ScoredRow, TaskResult, load_results, load_scored
from touchstone_eval.statistics.averages import strict_weights
from touchstone_eval.statistics.metrics import Tally, group_keys
from touchstone_eval.statistics.paired import SIGNIFICANCE, PairedDraws, draw_pairs, holm, infer

Folders = str | Path | Sequence[str | Path]

# Below this, rows that happen to agree make the interval look far surer than it is.
_FEWEST_GROUPS = 20
# Ways of asking that may be the very thing compared, so they are marked and not refused.
_ASKING = ("template", "shots", "chain_of_thought", "method", "max_new_tokens", "context_tokens")


class Difference(BaseModel):
    metric: str
    a: float
    b: float
    # B minus A, with its 95% interval.
    delta: float
    low: float
    high: float
    p: float
    # Corrected for the number of tasks, or of averages, tested. The overall average stands alone.
    p_adjusted: float
    n: int
    # The ids of rows that are wholly right on one side only.
    fixed: list[str] = []
    broken: list[str] = []
    marks: list[str] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def significant(self) -> bool:
        return self.p_adjusted < SIGNIFICANCE


class Comparison(Stored):
    FORMAT = "touchstone-comparison"

    # The model's name in each folder.
    a: list[str]
    b: list[str]
    tasks: dict[str, Difference]
    # Over the tasks compared, by headline metric. Absent when another metric was asked for.
    overall: Difference | None = None
    averages: dict[str, Difference] = {}
    # Tasks that were not compared, with the reason.
    skipped: dict[str, str] = {}
    # Those among them that A has a score for and B has not.
    lost: list[str] = []
    warnings: list[str] = []
    resamples: int
    seed: int

    def regressions(self, tolerance: float = 0.0) -> list[str]:
        """The tasks, and `overall`, where B is significantly worse than A by more than `tolerance`."""
        differences = self.tasks | ({"overall": self.overall} if self.overall else {})
        return [name for name, found in differences.items() if found.significant and found.delta < -tolerance]


@dataclass(frozen=True)
class _Run:
    folder: Path
    results: Results


def compare(
    a: Folders,
    b: Folders,
    *,
    metric: str | None = None,
    allow_different: bool = False,
    resamples: int = 10_000,
    seed: int = 0,
) -> Comparison:
    """B minus A under `strict`, by each task's headline metric unless `metric` names another.

    A side may be several results folders, such as the seeds of one ablation arm. Their mean is compared,
    and the spread between them widens the interval. Results from different rows, prompts, judges or scorer
    versions are refused, unless `allow_different`: then the rows that they share are compared and marked.
    """
    if resamples < 100:
        raise UserError(f"{resamples} resamples are too few for a 95% interval. Use at least 100.")
    side_a, side_b = _load(a), _load(b)
    runs = [*side_a, *side_b]
    ids, skipped = _shared_tasks(runs, metric)
    conflicts = {id: _conflicts(runs, id) for id in ids}
    if any(conflicts.values()) and not allow_different:
        raise _refusal(conflicts)

    draws: dict[str, PairedDraws] = {}
    tasks: dict[str, Difference] = {}
    summaries: dict[str, TaskResult] = {}
    with progress("Comparing", len(ids), quiet_when_quick=True) as advance:
        for id in ids:
            rows = _shared_rows(runs, id)
            advance(1)
            if not rows[0]:
                skipped[id] = "no row is scored on both sides"
                continue
            summaries[id] = runs[0].results.tasks[id].model_copy(update={"n": len(rows[0])})
            name, split = metric or summaries[id].headline, len(side_a)
            groups = _groups(rows)
            tallies = [Tally.of([row.counts for row in run], groups) for run in rows]
            draws[id] = draw_pairs(tallies[:split], tallies[split:], name, resamples, _rng(seed, id))
            marks = conflicts[id] + _marks([run.results.tasks[id] for run in runs], len(rows[0]))
            marks += ["too few rows for an interval"] if len(tallies[0].table) < _FEWEST_GROUPS else []
            flips = _flips(rows[:split], rows[split:])
            tasks[id] = _difference(draws[id], seed, metric=name, n=len(rows[0]), marks=marks, **flips)
    if not tasks:
        raise UserError("These results have no scored row in common, so there is nothing to compare.")

    averages = _averages(summaries, draws, seed) if metric is None else {}
    overall = averages.pop("overall", None)
    if overall:
        overall.marks = list(dict.fromkeys(mark for found in tasks.values() for mark in found.marks))
        overall.marks += (
            [f"without {len(skipped)} tasks" if len(skipped) > 1 else "without 1 task"] if skipped else []
        )
    return Comparison(
        a=[run.results.name for run in side_a],
        b=[run.results.name for run in side_b],
        tasks=_corrected(tasks),
        overall=overall,
        averages=_corrected(averages),
        skipped=skipped,
        lost=[id for id in side_a[0].results.tasks if any(id not in run.results.tasks for run in side_b)],
        warnings=[f"{id}: {', '.join(found)}" for id, found in conflicts.items() if found],
        resamples=resamples,
        seed=seed,
    )


def _load(folders: Folders) -> list[_Run]:
    paths = [Path(folders)] if isinstance(folders, str | Path) else [Path(folder) for folder in folders]
    if not paths:
        raise UserError("Each side of a comparison needs a results folder.")
    return [_Run(path, load_results(path)) for path in paths]


def _rng(seed: int, name: str) -> np.random.Generator:
    """A task gets the same draws alone and in a suite."""
    return np.random.default_rng([seed, zlib.crc32(name.encode())])


def _shared_tasks(runs: list[_Run], metric: str | None) -> tuple[list[str], dict[str, str]]:
    ids, skipped, metrics = [], {}, set()
    for id in dict.fromkeys(id for run in runs for id in (*run.results.tasks, *run.results.not_scored)):
        if lacking := [str(run.folder) for run in runs if id not in run.results.tasks]:
            skipped[id] = f"not scored in {', '.join(lacking)}"
            continue
        first, *others = (run.results.tasks[id] for run in runs)
        metrics |= set(first.strict)
        if all((metric or first.headline) in task.strict for task in (first, *others)):
            ids.append(id)
        else:
            skipped[id] = f"has no {metric or first.headline}"
    if not ids and metric and metrics:
        raise UserError(f"No shared task has the metric '{metric}'. {did_you_mean(metric, sorted(metrics))}")
    if not ids:
        raise UserError("These results have no scored task in common, so there is nothing to compare.")
    return ids, skipped


def _conflicts(runs: list[_Run], id: str) -> list[str]:
    tasks = [run.results.tasks[id] for run in runs]
    same_rows = len({(task.split, task.rows_digest) for task in tasks}) == 1
    differ = {
        "different rows": not same_rows,
        "different prompts": same_rows and len({task.prompts_digest for task in tasks}) > 1,
        "different scorer versions": len({run.results.scorer_version for run in runs}) > 1,
        "different task definitions": len({task.task_digest for task in tasks}) > 1,
        "different judges": len(
            {(judge.get("name"), judge.get("weights")) for judge in (task.judge or {} for task in tasks)}
        )
        > 1,
    }
    return [what for what, applies in differ.items() if applies]


def _refusal(conflicts: dict[str, list[str]]) -> UserError:
    kinds = dict.fromkeys(what for found in conflicts.values() for what in found)
    lines = [f"  {what}: {', '.join(id for id in conflicts if what in conflicts[id])}" for what in kinds]
    return UserError(
        "\n".join(["These results were not measured in the same way.", *lines])
        + "\nEvaluate both with the same data, --limit and seed, and rescore an older one with "
        "`touchstone score DIR --out DIR`. Or pass --allow-different to compare the rows that they share."
    )


def _shared_rows(runs: list[_Run], id: str) -> list[list[ScoredRow]]:
    """Each run's rows, in one order. Predictions are numbered by line, so a pair needs one gold too."""
    scored = [
        {(row.id, row.gold): row for row in load_scored(run.folder, id, run.results) if row.score is not None}
        for run in runs
    ]
    shared = [key for key in scored[0] if all(key in rows for rows in scored)]
    return [[rows[key] for key in shared] for rows in scored]


def _groups(rows: list[list[ScoredRow]]) -> list[tuple[bool, str]]:
    """Predictions without prompts have lost their groups, so the run with the fewest groups tells them."""
    keys = (group_keys([row.id for row in run], [row.group for row in run]) for run in rows)
    return min(keys, key=lambda groups: len(set(groups)))


def _flips(a: list[list[ScoredRow]], b: list[list[ScoredRow]]) -> dict[str, list[str]]:
    """With several runs a side, a row is right on a side when most of its runs have it right."""
    was, now = (np.mean([[row.correct for row in run] for run in side], axis=0) for side in (a, b))
    return {
        "fixed": [a[0][index].id for index in np.flatnonzero((was < 0.5) & (now > 0.5))],
        "broken": [a[0][index].id for index in np.flatnonzero((was > 0.5) & (now < 0.5))],
    }


def _marks(tasks: list[TaskResult], shared_rows: int) -> list[str]:
    asked = [key for key in _ASKING if len({str(task.settings.get(key)) for task in tasks}) > 1]
    marks = {
        f"asked differently ({', '.join(asked)})": asked,
        "shared rows only": any(task.n > shared_rows for task in tasks),
        "partial dataset": any(task.partial for task in tasks),
        "sample": any(task.limited for task in tasks),
        "leaked rows": any(task.leaked_rows for task in tasks),
    }
    return [mark for mark, applies in marks.items() if applies]


def _difference(draws: PairedDraws, seed: int, **fields: Any) -> Difference:
    low, high, p = infer(draws, _rng(seed, "runs"))
    a, b = round(float(draws.a.mean()), 12), round(float(draws.b.mean()), 12)
    return Difference(a=a, b=b, delta=draws.delta, low=low, high=high, p=p, p_adjusted=p, **fields)


def _averages(
    tasks: dict[str, TaskResult], draws: dict[str, PairedDraws], seed: int
) -> dict[str, Difference]:
    return {
        name: _difference(
            PairedDraws.weighted_sum([(weight, draws[id]) for id, weight in weights.items()]),
            seed,
            metric="strict average",
            n=sum(tasks[id].n for id in weights),
        )
        for name, weights in strict_weights(tasks).items()
    }


def _corrected(differences: dict[str, Difference]) -> dict[str, Difference]:
    adjusted = holm({name: found.p for name, found in differences.items()})
    return {
        name: found.model_copy(update={"p_adjusted": adjusted[name]}) for name, found in differences.items()
    }
