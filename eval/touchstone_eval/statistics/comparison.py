"""Is B really better than A? The paired difference of two results, task by task and on average."""

import zlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from pydantic import BaseModel, computed_field

from touchstone_core.errors import UserError, did_you_mean
from touchstone_core.progress import progress
from touchstone_core.store.stored import Stored
from touchstone_eval.results import Protocol, Results, ScoredRow, TaskResult, load_results, load_scored
from touchstone_eval.statistics.averages import paper_weights, strict_weights
from touchstone_eval.statistics.metrics import Tally
from touchstone_eval.statistics.paired import SIGNIFICANCE, PairedDraws, draw_pairs, holm, infer
from touchstone_eval.statistics.pairing import Pairing, has_prompts, pair_rows

Folders = str | Path | Sequence[str | Path]

# Below this, rows that happen to agree make the interval look far surer than it is.
FEWEST_GROUPS = 20
# Ways of asking that may be the very thing compared, so they are marked and not refused.
_ASKING = (
    *("template", "system_prompt", "shots", "chain_of_thought", "method", "thinking"),
    *("max_new_tokens", "thinking_tokens", "context_tokens"),
    *("temperature", "top_p", "samples", "dropped_parameters"),
)
BY_LINE = "paired by line"
NOT_SCORED = "not scored in"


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
    # For an average, the tasks in it.
    tasks: list[str] = []
    # The ids of rows that are wholly right on one side only. They are A's; `ids_in_b` has B's where they
    # differ, as in a file with another order.
    fixed: list[str] = []
    broken: list[str] = []
    ids_in_b: dict[str, str] = {}
    marks: list[str] = []
    # Each side's share of answers that were inferred and not stated, on the rows compared.
    inferred_a: float | None = None
    inferred_b: float | None = None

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

    @property
    def leading(self) -> Difference:
        """The overall difference, or where no task counts in it, that of the first benchmark."""
        return self.overall or next(iter(self.averages.values()))

    def distinct_averages(self, names: Iterable[str]) -> dict[str, Difference]:
        """Those of `names` that do not just repeat the overall average or an earlier one."""
        seen = [self.overall.tasks if self.overall else []]
        distinct = {}
        for name in names:
            if name in self.averages and self.averages[name].tasks not in seen:
                distinct[name] = self.averages[name]
                seen.append(distinct[name].tasks)
        return distinct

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
    tasks: Collection[str] | None = None,
    protocol: Protocol = "strict",
    allow_different: bool = False,
    resamples: int = 10_000,
    seed: int = 0,
) -> Comparison:
    """B minus A, by each task's headline metric unless `metric` names another, on all tasks or on `tasks`.

    A side may be several results folders, such as the seeds of one ablation arm. Their mean is compared,
    and the spread between them widens the interval. Results from different rows, prompts, judges or scorer
    versions are refused, unless `allow_different`: then the rows that they share are compared and marked.
    """
    if resamples < 100:
        raise UserError(f"{resamples} resamples are too few for a 95% interval. Use at least 100.")
    side_a, side_b = _load(a), _load(b)
    runs, split = [*side_a, *side_b], len(side_a)
    metrics, skipped = _shared_tasks(runs, tasks, protocol, metric)
    conflicts: dict[str, list[str]] = {}
    draws: dict[str, PairedDraws] = {}
    found: dict[str, Difference] = {}
    summaries: dict[str, TaskResult] = {}
    with progress("Comparing", len(metrics), quiet_when_quick=True) as advance:
        for id, name in metrics.items():
            rows, pairings = paired_rows([load_scored(run.folder, id, run.results) for run in runs])
            conflicts[id] = _conflicts(runs, id, pairings)
            advance(1)
            if reason := _not_comparable(rows, pairings, protocol):
                skipped[id] = reason
                continue
            summaries[id] = runs[0].results.tasks[id].model_copy(update={"n": len(rows[0])})
            groups = _groups(rows)
            counts = (
                [row.counts if protocol == "strict" else row.paper_counts for row in run] for run in rows
            )
            tallies = [Tally.of(run, groups) for run in counts]
            # The authors' averages take the mean of several of a task's metrics.
            averaged = summaries[id].paper_figure_metrics if protocol == "paper" and not metric else [name]
            by_metric = {
                each: draw_pairs(tallies[:split], tallies[split:], each, resamples, _rng(seed, id))
                for each in {name, *averaged}
            }
            draws[id] = PairedDraws.mean([by_metric[each] for each in averaged])
            marks = conflicts[id] + _marks([run.results.tasks[id] for run in runs], len(rows[0]), pairings)
            marks += ["too few rows for an interval"] if len(tallies[0].table) < FEWEST_GROUPS else []
            flips = _flips(rows[:split], rows[split:], protocol)
            found[id] = _difference(by_metric[name], seed, metric=name, n=len(rows[0]), marks=marks, **flips)
            if protocol == "strict" and all(run.results.tasks[id].inferred is not None for run in runs):
                shares = [fmean(row.inferred for row in run) for run in rows]
                found[id].inferred_a, found[id].inferred_b = fmean(shares[:split]), fmean(shares[split:])
    refused = any(conflicts.values()) and not allow_different
    # Another scorer may read gold answers otherwise, and then its version is the cause to name.
    if refused and (found or len({run.results.scorer_version for run in runs}) > 1):
        raise _refusal(conflicts)
    if not found:
        reasons = "; ".join(dict.fromkeys(skipped[id] for id in metrics))
        raise UserError(f"These results have no scored row in common: {reasons}.")

    averages = _averages(summaries, draws, protocol, seed) if metric is None else {}
    # An average takes on the marks of its tasks, and says how many of its own were not compared.
    for name, average in averages.items():
        average.marks = list(dict.fromkeys(mark for id in average.tasks for mark in found[id].marks))
        average.inferred_a = _pooled((found[id].inferred_a, found[id].n) for id in average.tasks)
        average.inferred_b = _pooled((found[id].inferred_b, found[id].n) for id in average.tasks)
        meant = {
            id for run in runs if name in run.results.averages for id in run.results.averages[name].tasks
        }
        if lacking := len((skipped.keys() & meant) if name != "overall" else skipped):
            average.marks.append(f"without {lacking} task{'s' * (lacking > 1)}")
    overall = averages.pop("overall", None)
    return Comparison(
        a=[run.results.name for run in side_a],
        b=[run.results.name for run in side_b],
        tasks=_corrected(found),
        overall=overall,
        averages=_corrected(averages),
        skipped=skipped,
        lost=[id for id in skipped if id in runs[0].results.tasks and not _all_have(side_b, id)],
        warnings=[f"{id}: {', '.join(kinds)}" for id, kinds in conflicts.items() if kinds],
        resamples=resamples,
        seed=seed,
    )


def _pooled(shares: Iterable[tuple[float | None, int]]) -> float | None:
    known = [(share, n) for share, n in shares if share is not None]
    return fmean(*zip(*known, strict=True)) if known else None


def _load(folders: Folders) -> list[_Run]:
    paths = [Path(folders)] if isinstance(folders, str | Path) else [Path(folder) for folder in folders]
    if not paths:
        raise UserError("Each side of a comparison needs a results folder.")
    return [_Run(path, load_results(path)) for path in paths]


def _rng(seed: int, name: str) -> np.random.Generator:
    """A task gets the same draws alone and in a suite."""
    return np.random.default_rng([seed, zlib.crc32(name.encode())])


def _all_have(runs: list[_Run], id: str) -> bool:
    return all(id in run.results.tasks for run in runs)


def _shared_tasks(
    runs: list[_Run], wanted: Collection[str] | None, protocol: Protocol, metric: str | None
) -> tuple[dict[str, str], dict[str, str]]:
    """The metric of each task that can be compared, and for each other task the reason."""
    metrics, skipped, known = {}, {}, set()
    for id in dict.fromkeys(id for run in runs for id in (*run.results.tasks, *run.results.not_scored)):
        if wanted is not None and id not in wanted:
            continue
        if lacking := [str(run.folder) for run in runs if id not in run.results.tasks]:
            skipped[id] = f"{NOT_SCORED} {', '.join(lacking)}"
            continue
        scores = [run.results.tasks[id].scores(protocol) for run in runs]
        known |= set(scores[0])
        name = metric or runs[0].results.tasks[id].headline_under(protocol)
        if all(name in each for each in scores):
            metrics[id] = name
        else:
            skipped[id] = f"it has no {name}"
    if not metrics and metric and known:
        raise UserError(f"No shared task has the metric '{metric}'. {did_you_mean(metric, sorted(known))}")
    if not metrics:
        raise UserError("These results have no scored task in common, so there is nothing to compare.")
    return metrics, skipped


def _conflicts(runs: list[_Run], id: str, pairings: list[Pairing]) -> list[str]:
    tasks = [run.results.tasks[id] for run in runs]
    same_rows = len({task.split for task in tasks}) == 1 and all(pairing.same_rows for pairing in pairings)
    differ = {
        "different rows": not same_rows,
        "different prompts": not all(pairing.same_prompts for pairing in pairings),
        "different scorer versions": len({run.results.scorer_version for run in runs}) > 1,
        "different task definitions": len({task.task_digest for task in tasks}) > 1,
        "different judges": len({task.judge_identity for task in tasks}) > 1,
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


def paired_rows(runs: list[list[ScoredRow]]) -> tuple[list[list[ScoredRow]], list[Pairing]]:
    """The rows that every run scored, in one order, and how each later run was paired with the first."""
    first, *others = runs
    pairings = [pair_rows(first, rows) for rows in others]
    partners = (
        [row, *(rows[pairing.places[place]] for rows, pairing in zip(others, pairings, strict=True))]
        for place, row in enumerate(first)
        if all(place in pairing.places for pairing in pairings)
    )
    scored = [same for same in partners if all(row.score is not None for row in same)]
    return [[same[run] for same in scored] for run in range(len(runs))], pairings


def _not_comparable(rows: list[list[ScoredRow]], pairings: list[Pairing], protocol: Protocol) -> str | None:
    if any(pairing.by_line and not pairing.places for pairing in pairings):
        return "one side has no prompts to pair by, and the gold answers do not agree line by line"
    if not rows[0]:
        return "no row with the same text and gold answer is scored on both sides"
    if protocol == "paper" and not all(run[0].paper_counts for run in rows):
        return "a paper score can be tested only after `touchstone score DIR --out DIR`"
    return None


def _groups(rows: list[list[ScoredRow]]) -> list[object]:
    """Files from other harnesses may have lost their groups, so the run with the fewest groups tells them."""

    def keys(run: list[ScoredRow]) -> list[object]:
        # Repeats of a row are one group: which of them is paired with which is arbitrary.
        prompts = has_prompts(run)
        return [
            row.group or ((row.prompt_digest, row.gold) if prompts and row.prompt_digest else place)
            for place, row in enumerate(run)
        ]

    return min(map(keys, rows), key=lambda groups: len(set(groups)))


def _flips(a: list[list[ScoredRow]], b: list[list[ScoredRow]], protocol: Protocol) -> dict[str, Any]:
    """With several runs a side, a row is right on a side when most of its runs have it right."""

    def right(row: ScoredRow) -> bool:
        return row.correct if protocol == "strict" else row.paper_score == 1

    was, now = (np.mean([[right(row) for row in run] for run in side], axis=0) for side in (a, b))
    fixed, broken = np.flatnonzero((was < 0.5) & (now > 0.5)), np.flatnonzero((was > 0.5) & (now < 0.5))
    ids = ((a[0][place].id, b[0][place].id) for place in (*fixed, *broken))
    return {
        "fixed": [a[0][place].id for place in fixed],
        "broken": [a[0][place].id for place in broken],
        "ids_in_b": {ours: theirs for ours, theirs in ids if ours != theirs},
    }


def asked_differently(tasks: list[TaskResult]) -> list[str]:
    return [key for key in _ASKING if len({str(task.settings.get(key)) for task in tasks}) > 1]


def _marks(tasks: list[TaskResult], shared_rows: int, pairings: list[Pairing]) -> list[str]:
    asked = asked_differently(tasks)
    marks = {
        f"asked differently ({', '.join(asked)})": asked,
        BY_LINE: any(pairing.by_line for pairing in pairings),
        "shared rows only": any(task.n > shared_rows for task in tasks),
        "partial dataset": any(task.partial for task in tasks),
        "sample": any(task.limited for task in tasks),
        "leaked rows": any(task.leaked_rows for task in tasks),
        "filtered rows": any(task.filtered_rows for task in tasks),
    }
    return [mark for mark, applies in marks.items() if applies]


def _difference(draws: PairedDraws, seed: int, **fields: Any) -> Difference:
    low, high, p = infer(draws, _rng(seed, "runs"))
    a, b = round(float(draws.a.mean()), 12), round(float(draws.b.mean()), 12)
    return Difference(a=a, b=b, delta=draws.delta, low=low, high=high, p=p, p_adjusted=p, **fields)


def _averages(
    tasks: dict[str, TaskResult], draws: dict[str, PairedDraws], protocol: Protocol, seed: int
) -> dict[str, Difference]:
    named = strict_weights(tasks)
    if protocol == "paper":
        named = {name: paper_weights(list(weights), tasks) for name, weights in named.items()}
    return {
        name: _difference(
            PairedDraws.weighted_sum([(weight, draws[id]) for id, weight in weights.items()]),
            seed,
            metric=f"{protocol} average",
            n=sum(tasks[id].n for id in weights),
            tasks=[id for id in tasks if id in weights],
        )
        for name, weights in named.items()
        if weights
    }


def _corrected(differences: dict[str, Difference]) -> dict[str, Difference]:
    adjusted = holm({name: found.p for name, found in differences.items()})
    return {
        name: found.model_copy(update={"p_adjusted": adjusted[name]}) for name, found in differences.items()
    }
