"""The terminal summary of a results folder."""

from typing import TYPE_CHECKING

import click

from touchstone_core.progress import listed, printable
from touchstone_pipeline.commands._shared import cell, print_table

if TYPE_CHECKING:
    from touchstone_eval.results import Average, Results, TaskResult


def print_results(results: "Results") -> None:
    if results.tasks:
        header = ["task", "n", "metric", "strict", "95% interval", "baseline"]
        header += ["unparsed", "inferred", "paper", "marks"]
        rows = [_task_row(id, task) for id, task in results.tasks.items()]
        print_table(f"Scores of {results.name}", header, rows)
    if len(results.tasks) > 1:
        header = ["average", "tasks", "strict", "95% interval", "inferred", "paper", "marks"]
        rows = [_average_row(results, name) for name in _distinct_averages(results)]
        print_table("Averages", header, rows)
    if bits := [
        [id, cell(task.bits_per_byte), f"{task.n:,} of {task.split_rows:,}" if task.limited else "all"]
        for id, task in results.tasks.items()
        if task.bits_per_byte is not None
    ]:
        print_table("Gold answers (lower is better)", ["task", "bits per byte", "rows"], bits)
    if results.perplexity:
        texts = [
            [
                text.domain,
                text.language,
                f"{text.tokens:,}",
                f"{text.perplexity:.2f}",
                cell(text.bits_per_byte),
            ]
            for text in results.perplexity
        ]
        print_table("Perplexity", ["domain", "language", "tokens", "perplexity", "bits per byte"], texts)
    for line in _notes(results):
        click.echo(printable(line))


def _task_row(id: str, task: "TaskResult") -> list[str]:
    paper_metric = task.headline_under("paper")
    return [
        id,
        f"{task.n:,}",
        task.headline,
        cell(task.value),
        "{:.3f} to {:.3f}".format(*task.interval),
        cell(task.baseline.value if task.baseline else None),
        f"{task.unparsed:.1%}",
        cell(task.inferred, ".1%"),
        cell(task.paper.get(paper_metric)) + (f" {paper_metric}" if paper_metric != task.headline else ""),
        "; ".join(task.marks),
    ]


def _distinct_averages(results: "Results") -> dict[str, "Average"]:
    """The terminal leaves out each type within a part, and an average that repeats a wider one."""
    from touchstone_eval.benchmarks import BENCHMARKS

    narrow = {f"{part}/{type}" for b in BENCHMARKS.values() for part in b.parts for type in b.task_types}
    shown: dict[str, Average] = {}
    for name, average in results.averages.items():
        repeats = any(
            (average.tasks, average.missing) == (other.tasks, other.missing) for other in shown.values()
        )
        if not (repeats or name in narrow):
            shown[name] = average
    return shown


def _average_row(results: "Results", name: str) -> list[str]:
    average = results.averages[name]
    missing = [id.rpartition("/")[2] for id in average.missing]
    marks = [f"lacks {listed(missing, 2)}"] if missing else []
    marks += [f"{len(average.partial)} partial or sampled"] if average.partial else []
    marks += ["see note"] if average.notes else []
    counted = f"{len(average.tasks)} of {len(average.tasks) + len(average.missing)}"
    interval = f"{average.low:.3f} to {average.high:.3f}"
    scores = [
        cell(average.strict),
        interval,
        cell(results.inferred(average.tasks), ".1%"),
        cell(average.paper),
    ]
    return [name, counted, *scores, "; ".join(marks)]


def _notes(results: "Results") -> list[str]:
    tasks_of: dict[str, list[str]] = {}
    for id, task in results.tasks.items():
        notes = [
            *task.notes,
            *filter(None, [task.partial and f"Partial: {task.partial}", task.not_comparable]),
        ]
        if task.clean:
            notes.append(f"Without its leaked rows, {task.headline} is {task.clean[task.headline]:.4f}.")
        if votes := [name for name in task.strict if name.startswith(("majority", "pass@"))]:
            scores = ", ".join(f"{name} {task.strict[name]:.4f}" for name in votes)
            notes.append(f"Of {task.samples} samples a row: {scores}.")
        if task.judge:
            notes.append(f"Judged by {task.judge.get('name')}.")
        if task.error_kinds:
            kinds = (f"{kind.replace('_', ' ')} {count}" for kind, count in task.error_kinds.items())
            notes.append(f"Kinds of error: {', '.join(kinds)}.")
        for note in notes:
            tasks_of.setdefault(note, []).append(id)
    for name, average in _distinct_averages(results).items() if len(results.tasks) > 1 else ():
        for note in average.notes:
            tasks_of.setdefault(note, []).append(name)
    for id, reason in results.not_scored.items():
        tasks_of.setdefault(f"Not scored: {reason}.", []).append(id)
    return [f"{listed(ids, 3)}: {note}" for note, ids in tasks_of.items()]
