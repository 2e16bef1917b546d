"""Scores as table cells, each with the marks that it has earned."""

from collections.abc import Sequence
from dataclasses import replace

from touchstone_eval.benchmarks import BENCHMARKS, OWN, TASKS, benchmark_of, paper_sizes
from touchstone_eval.report.sources import ScoredModel
from touchstone_eval.report.table import Caveat, Number, RowFilter, counted
from touchstone_eval.results import Protocol, TaskResult

# Settings that change what a score measures. A template or a token limit belongs to the model.
_WAYS_OF_ASKING = (
    *("chain_of_thought", "method", "system_prompt", "thinking"),
    *("temperature", "top_p", "samples", "dropped_parameters"),
)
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
    "majority": "Majority vote",
}


def metric_name(metric: str) -> str:
    return _METRICS.get(metric, metric)


def all_tasks(models: Sequence[ScoredModel]) -> dict[str, TaskResult]:
    """Every scored task in the catalog's order, with the result of the first model that has it."""
    first = {id: task for model in reversed(models) for id, task in model.results.tasks.items()}
    return {id: first[id] for id in [*TASKS, *sorted(first)] if id in first}


def task_title(id: str, task: TaskResult) -> str:
    """A title that stands alone, outside the section that a benchmark may have."""
    return f"{task_section(id, task)}: {task.title}" if has_own_section(task) else task.title


def task_section(id: str, task: TaskResult) -> str:
    benchmark = benchmark_of(task)
    parts = (title for name, title in benchmark.parts.items() if id in benchmark.averages[name])
    return next(parts, benchmark.title)


def has_own_section(task: TaskResult) -> bool:
    return benchmark_of(task).report_section is not None


def main_averages() -> dict[str, str]:
    """The titles of the overall average, of each benchmark's and of its parts', by name."""
    titles = {"overall": "Overall"}
    for benchmark in (*BENCHMARKS.values(), OWN):
        titles |= {benchmark.name: benchmark.title, **benchmark.parts}
    return titles


def distinct_averages(models: Sequence[ScoredModel]) -> dict[str, bool]:
    """The main averages that repeat no other and stand nowhere else; whether each has a paper figure."""
    shown, seen = {}, []
    elsewhere = {
        part for benchmark in BENCHMARKS.values() if benchmark.report_section for part in benchmark.parts
    }
    for name in main_averages():
        averages = [model.results.averages.get(name) for model in models]
        tasks = [average and set(average.tasks) for average in averages]
        if any(averages) and tasks not in seen and name not in elsewhere:
            shown[name] = any(average and average.paper is not None for average in averages)
            seen.append(tasks)
    return shown


def leading_average(model: ScoredModel) -> str:
    """The overall average, or where no scored task counts in it, that of the first benchmark."""
    return next(iter(model.results.averages), "overall")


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
    scores, metric = task.scores(protocol), metric or task.headline_under(protocol)
    if metric not in scores:
        return None
    marks = _row_marks(id, task)
    if protocol == "strict" and metric == task.headline and task.baseline and not task.beats_baseline:
        marks[Caveat.TRIVIAL] = (
            f"The interval does not lie above {task.baseline.value:.3f}, the score of: {task.baseline.name}."
        )
    if difference := _unlike(model, id, peers):
        marks[Caveat.UNLIKE] = difference
    elif protocol == "paper" and task.not_comparable:
        marks[Caveat.UNLIKE] = task.not_comparable
    low, high = task.intervals.get(protocol, {}).get(metric, (None, None))
    score = Number(scores[metric], low, high, marks=marks, rows=RowFilter(model.name, [id]))
    if protocol == "paper":
        return score
    return replace(score, clean=task.clean.get(metric), inferred=task.inferred)


def average_score(
    model: ScoredModel, name: str, protocol: Protocol, peers: Sequence[ScoredModel] = ()
) -> Number | None:
    average = model.results.averages.get(name)
    if average is None:
        return None
    tasks = {id: model.results.tasks[id] for id in average.tasks}
    marks = {}
    sampled = [id for id, task in tasks.items() if Caveat.PARTIAL in _row_marks(id, task)]
    lacks = [
        f"The average lacks {some_tasks(average.missing)}." if average.missing else "",
        f"Only some rows of {some_tasks(sampled)} were scored." if sampled else "",
    ]
    if any(lacks):
        marks[Caveat.PARTIAL] = " ".join(lacks).strip()
    if leaked := [id for id, task in tasks.items() if task.leaked_rows]:
        marks[Caveat.LEAKED] = f"Some rows of {some_tasks(leaked)} occur in training data."
    first = next((peer for peer in peers if name in peer.results.averages), model)
    if set(first.results.averages[name].tasks) != set(tasks):
        marks[Caveat.UNLIKE] = f"This average covers different tasks from that of {first.name}."
    elif unlike := [id for id in tasks if _unlike(model, id, [first])]:
        marks[Caveat.UNLIKE] = (
            f"In {some_tasks(unlike)}, the rows, prompts or scoring differ from those of {first.name}."
        )
    rows = RowFilter(model.name, average.tasks)
    if protocol == "strict":
        inferred = model.results.inferred(tasks)
        return Number(average.strict, average.low, average.high, marks=marks, inferred=inferred, rows=rows)
    if incomparable := [id for id, task in tasks.items() if task.not_comparable]:
        marks.setdefault(
            Caveat.UNLIKE, f"The published figure measures something else in {some_tasks(incomparable)}."
        )
    return None if average.paper is None else Number(average.paper, marks=marks, rows=rows)


def partial_mark(id: str, task: TaskResult) -> dict[Caveat, str]:
    """For a figure from the same rows as the task's score."""
    return {mark: why for mark, why in _row_marks(id, task).items() if mark is Caveat.PARTIAL}


def _row_marks(id: str, task: TaskResult) -> dict[Caveat, str]:
    marks = {}
    # A file of predictions does not say how much of the split it covers.
    whole = 0 if benchmark_of(task) is OWN else paper_sizes(id).get("eval", 0)
    fewer = f"The paper scored {whole:,} rows, and this covers {task.n:,}." if task.n < whole else ""
    lacks = [
        f"This is the {task.split} split, and not the reported one." if task.split != "eval" else "",
        f"This is a sample of {task.n:,} of {task.split_rows:,} rows." if task.limited else "",
        f"The judge gave no verdict on {counted(task.unjudged_rows, 'row')}." if task.unjudged_rows else "",
        f"The provider filtered {counted(task.filtered_rows, 'row')}. Such rows count as wrong."
        if task.filtered_rows
        else "",
        task.partial or "",
    ]
    if reason := " ".join(filter(None, lacks)) or fewer:
        marks[Caveat.PARTIAL] = reason
    if task.leaked_rows:
        marks[Caveat.LEAKED] = f"{task.leaked_rows:,} of {task.n:,} rows occur in training data."
    return marks


def _unlike(model: ScoredModel, id: str, peers: Sequence[ScoredModel]) -> str | None:
    first = next((peer for peer in peers if id in peer.results.tasks), model)
    ours, theirs = model.results.tasks[id], first.results.tasks[id]
    same_rows = ours.rows_digest == theirs.rows_digest
    same_prompts = not same_rows or ours.prompts_digest == theirs.prompts_digest
    # The digests also differ where the same rows come in another order or under other ids.
    if not (same_rows and same_prompts) and (pairing := first.pairing(model, id)):
        same_rows, same_prompts = pairing.same_rows, pairing.same_prompts
    differences = {
        "other rows": not same_rows,
        "other prompts": not same_prompts,
        "another number of shots": ours.shots[1] != theirs.shots[1],
        "another way of asking": any(
            ours.settings.get(key) != theirs.settings.get(key) for key in _WAYS_OF_ASKING
        ),
        "another judge": ours.judge_identity != theirs.judge_identity,
        "another task definition": ours.task_digest != theirs.task_digest,
        "another scorer version": model.results.scorer_version != first.results.scorer_version,
    }
    found = [difference for difference, differs in differences.items() if differs]
    return f"Compared with {first.name}, this was scored with {' and '.join(found)}." if found else None


def some_tasks(ids: Sequence[str]) -> str:
    return ", ".join(ids) if len(ids) <= 5 else f"{len(ids)} tasks (such as {ids[0]} and {ids[-1]})"
