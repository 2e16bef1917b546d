"""Scores as table cells, each with the marks that it has earned."""

from collections.abc import Sequence

from touchstone_eval.benchmarks import TASKS, paper_sizes
from touchstone_eval.report.sources import ScoredModel
from touchstone_eval.report.table import Mark, Number, counted
from touchstone_eval.results import Protocol, TaskResult

LANGUAGES = {"en": "English", "zh": "Chinese"}
_METRICS = {
    "accuracy": "Accuracy",
    "weighted_f1": "Weighted F1",
    "mcc": "MCC",
    "entity_f1": "Entity F1",
    "relation_f1": "Relation F1",
    "set_f1": "Set F1",
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
    "bleu": "BLEU",
    "judge_score": "Judge's score",
}


def metric_name(metric: str) -> str:
    return _METRICS.get(metric, metric)


def all_tasks(models: Sequence[ScoredModel]) -> dict[str, TaskResult]:
    """Every scored task in the catalog's order, with the result of the first model that has it."""
    first = {id: task for model in reversed(models) for id, task in model.results.tasks.items()}
    return {id: first[id] for id in [*TASKS, *sorted(first)] if id in first}


def task_title(id: str, task: TaskResult) -> str:
    """A title that stands alone: FinEval's subjects need their part."""
    return f"FinEval {id.split('/')[1]}: {task.title}" if task.benchmark == "fineval" else task.title


def task_section(id: str, task: TaskResult) -> str:
    if task.benchmark == "fineval":
        return f"FinEval {id.split('/')[1]}"
    return LANGUAGES[task.language] if task.benchmark == "touchstone" else "Own tasks"


def task_score(
    model: ScoredModel,
    id: str,
    protocol: Protocol,
    peers: Sequence[ScoredModel] = (),
    metric: str | None = None,
) -> Number | None:
    """One metric, by default the headline. It is marked if the first of `peers` was measured otherwise."""
    task = model.results.tasks.get(id)
    if task is None:
        return None
    scores = task.strict if protocol == "strict" else task.paper
    if metric is None:
        metric = task.headline if task.headline in scores else next(iter(scores), "")
    if metric not in scores:
        return None
    marks = _row_marks(id, task)
    if protocol == "strict" and metric == task.headline and task.baseline and not task.beats_baseline:
        marks[Mark.TRIVIAL] = (
            f"The interval does not lie above {task.baseline.value:.3f}, the score of: {task.baseline.name}."
        )
    if difference := _unlike(model, id, peers):
        marks[Mark.UNLIKE] = difference
    elif protocol == "paper" and task.not_comparable:
        marks[Mark.UNLIKE] = task.not_comparable
    low, high = task.intervals.get(protocol, {}).get(metric, (None, None))
    clean = task.clean.get(metric) if protocol == "strict" else None
    return Number(scores[metric], low, high, marks=marks, clean=clean)


def average_score(
    model: ScoredModel, name: str, protocol: Protocol, peers: Sequence[ScoredModel] = ()
) -> Number | None:
    average = model.results.averages.get(name)
    if average is None:
        return None
    tasks = {id: model.results.tasks[id] for id in average.tasks}
    marks = {}
    sampled = [id for id, task in tasks.items() if Mark.PARTIAL in _row_marks(id, task)]
    lacks = [
        f"No score for {some_tasks(average.missing)}." if average.missing else "",
        f"Only some of the rows of {some_tasks(sampled)}." if sampled else "",
    ]
    if any(lacks):
        marks[Mark.PARTIAL] = " ".join(lacks).strip()
    if leaked := [id for id, task in tasks.items() if task.leaked_rows]:
        marks[Mark.LEAKED] = f"Some rows of {some_tasks(leaked)} occur in training data."
    first = next((peer for peer in peers if name in peer.results.averages), model)
    if set(first.results.averages[name].tasks) != set(tasks):
        marks[Mark.UNLIKE] = f"An average of other tasks than that of {first.name}."
    elif unlike := [id for id in tasks if _unlike(model, id, [first])]:
        marks[Mark.UNLIKE] = f"Other rows, prompts or scoring than {first.name} in {some_tasks(unlike)}."
    if protocol == "strict":
        return Number(average.strict, average.low, average.high, marks=marks)
    if incomparable := [id for id, task in tasks.items() if task.not_comparable]:
        marks.setdefault(
            Mark.UNLIKE, f"The published figure measures otherwise in {some_tasks(incomparable)}."
        )
    return None if average.paper is None else Number(average.paper, marks=marks)


def _row_marks(id: str, task: TaskResult) -> dict[Mark, str]:
    marks = {}
    # A file of predictions does not say how much of the split it covers.
    whole = paper_sizes(id).get("eval", 0)
    fewer = f"{task.n:,} rows, where the paper scored {whole:,}." if task.n < whole else ""
    lacks = [
        f"The {task.split} split, not the reported one." if task.split != "eval" else "",
        f"A sample of {task.n:,} of {task.split_rows:,} rows." if task.limited else "",
        f"{counted(task.unjudged_rows, 'row')} without a verdict." if task.unjudged_rows else "",
        task.partial or "",
    ]
    if reason := " ".join(filter(None, lacks)) or fewer:
        marks[Mark.PARTIAL] = reason
    if task.leaked_rows:
        marks[Mark.LEAKED] = f"{task.leaked_rows:,} of {task.n:,} rows occur in training data."
    return marks


def _unlike(model: ScoredModel, id: str, peers: Sequence[ScoredModel]) -> str | None:
    first = next((peer for peer in peers if id in peer.results.tasks), model)
    ours, theirs = model.results.tasks[id], first.results.tasks[id]
    differences = {
        "other rows": ours.rows_digest != theirs.rows_digest,
        "other prompts": ours.rows_digest == theirs.rows_digest
        and ours.prompts_digest != theirs.prompts_digest,
        "another number of shots": ours.shots[1] != theirs.shots[1],
        "another way of asking": any(
            ours.settings.get(key) != theirs.settings.get(key) for key in ("chain_of_thought", "method")
        ),
        "another judge": any(
            (ours.judge or {}).get(key) != (theirs.judge or {}).get(key) for key in ("name", "weights")
        ),
        "another task definition": ours.task_digest != theirs.task_digest,
        "another scorer version": model.results.scorer_version != first.results.scorer_version,
    }
    found = [difference for difference, differs in differences.items() if differs]
    return f"Scored with {' and '.join(found)} than {first.name}." if found else None


def some_tasks(ids: Sequence[str]) -> str:
    return ", ".join(ids) if len(ids) <= 5 else f"{len(ids)} tasks (such as {ids[0]} and {ids[-1]})"
