"""Every model's averages, and its score on each task."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from touchstone_eval.benchmarks import BENCHMARKS
from touchstone_eval.report.blocks import Block, Fold, Section, numbered
from touchstone_eval.report.ranking import Ranking, leading_score, rankings
from touchstone_eval.report.scores import (
    all_tasks,
    average_score,
    distinct_averages,
    has_own_section,
    main_averages,
    metric_name,
    partial_mark,
    some_tasks,
    task_score,
    task_section,
    task_title,
)
from touchstone_eval.report.sources import ScoredModel
from touchstone_eval.report.table import (
    Cell,
    Column,
    Number,
    RowFilter,
    RowsLink,
    Table,
    TableLine,
    columns,
    counted,
    number,
)
from touchstone_eval.results import Protocol

PROTOCOLS_NOTE = (
    "Strict asks whether the answer is right; paper applies the authors' released scoring rules. "
    "Brackets hold 95% bootstrap intervals."
)
_DETAILS_NOTE = (
    "Trivial is the best score that needs no model. Clean leaves out the leaked rows. Inferred is the share "
    "of rows whose reply states no answer, so that the scorer took one from its wording."
)
_OF_SAMPLES = re.compile("majority|pass@")
_OPEN_RANKINGS = 2
_PROTOCOLS: tuple[Protocol, Protocol] = ("strict", "paper")


def leaderboard_section(models: Sequence[ScoredModel]) -> Section:
    blocks: list[Block] = []
    if ranked := rankings(models):
        tables = [
            leaderboard(ranking, models, numbered("leaderboard", n)) for n, ranking in enumerate(ranked)
        ]
        blocks += tables[:_OPEN_RANKINGS]
        tables = tables[_OPEN_RANKINGS:]
        if any(len(model.results.tasks) > len(ranked[0].tasks) for model in ranked[0].models):
            title = "Each model on all its own tasks, unranked"
            tables.append(_averages_table("averages", title, dict.fromkeys(models), models, []))
        blocks += [Fold(table.title, [table]) for table in tables]
        blocks += filter(None, [scores_by_task(models), _samples(models)])
        blocks += [Fold(table.title, [table]) for table in _by_subject(models)]
        blocks.append(Fold("Every metric", [_every_metric(models)]))
    not_scored = [
        TableLine([model.name, id, reason])
        for model in models
        for id, reason in model.results.not_scored.items()
    ]
    if not_scored:
        table = Table("not-scored", "Tasks without a score", columns("Model", "Task", "Reason"), not_scored)
        blocks.append(Fold(f"Not scored ({len(not_scored)})", [table]))
    return Section("leaderboard", "Leaderboard", blocks)


def benchmark_sections(models: Sequence[ScoredModel]) -> list[Section]:
    return [benchmark.report_section(models) for benchmark in BENCHMARKS.values() if benchmark.report_section]


def leaderboard(ranking: Ranking, models: Sequence[ScoredModel], name: str = "leaderboard") -> Table:
    shared = {model: model.on(ranking.tasks) for model in ranking.models}
    scores = [leading_score(model) for model in shared.values()]
    places: dict[ScoredModel, int | None] = {
        model: scores.index(leading_score(model)) + 1 if len(scores) > 1 else None
        for model in shared.values()
    }
    places |= dict.fromkeys(ranking.unranked)
    tasks = counted(len(ranking.tasks), "task")
    title, notes = "Models, best first", []
    if len(ranking.models) + len(ranking.unranked) < len(models):
        title = f"The {len(ranking.models)} models that share {tasks}, best first"
    elif more := [model for model in shared if shared[model] is not model]:
        title = f"Models, best first on the {tasks} that they share"
        have = ", ".join(f"{model.name} has {counted(len(model.results.tasks), 'task')}" for model in more)
        notes.append(f"The ranking covers only {some_tasks(ranking.tasks)}, though {have}.")
    notes += [f"{model.name} is not ranked: {reason}." for model, reason in ranking.unranked.items()]
    peers = [*(shared[model] for model in models if model in shared), *ranking.unranked]
    return _averages_table(name, title, places, peers, notes)


def _averages_table(
    name: str,
    title: str,
    places: dict[ScoredModel, int | None],
    peers: Sequence[ScoredModel],
    notes: list[str],
) -> Table:
    shown, titles, ranked = distinct_averages(peers), main_averages(), any(places.values())
    lines = []
    for model, place in places.items():
        tasks, rows = model.results.tasks.values(), RowFilter(model.name, list(model.results.tasks))
        cells: list[Cell] = [model.name, place] if ranked else [model.name]
        for average, with_paper in shown.items():
            strict, paper = (average_score(model, average, protocol, peers) for protocol in _PROTOCOLS)
            cells += side_by_side(strict, paper) if with_paper else [strict]
        cells += [
            f"{sum(task.beats_baseline for task in tasks)} of {len(tasks)}",
            RowsLink(sum(task.unparsed_rows for task in tasks), replace(rows, show="unparsed")),
            RowsLink(sum(task.n for task in tasks), rows),
        ]
        lines.append(TableLine(cells))
    header = [Column("Model"), *[Column("Rank", minor=True)] * ranked]
    for average, with_paper in shown.items():
        header.append(Column("Strict", titles[average], bars=average == next(iter(shown))))
        header += [Column("Paper", titles[average])] * with_paper
    header += columns("Tasks above trivial", "Unparsed", "Rows")
    averaging = (
        "The overall figures also average differently: strict by task type and language, paper by dataset."
    )
    return Table(name, title, header, lines, [*notes, PROTOCOLS_NOTE, averaging])


def scores_by_task(models: Sequence[ScoredModel]) -> Table | None:
    tasks = {id: task for id, task in all_tasks(models).items() if not has_own_section(task)}
    sections = {id: task_section(id, task) for id, task in tasks.items()}
    judges = [
        f"{task.title} was judged for {model.name} by {task.judge.get('name', 'an unnamed judge')}."
        for model in models
        for id, task in model.results.tasks.items()
        if id in tasks and task.judge
    ]
    return task_table("scores", "Scores by task", models, sections, "Suite", judges) if tasks else None


def task_table(
    name: str,
    title: str,
    models: Sequence[ScoredModel],
    sections: dict[str, str],
    section_name: str,
    notes: Sequence[str] = (),
) -> Table:
    """A line for each task in `sections`. Row counts and baselines stand once only if all models' agree."""

    def basis(model: ScoredModel, id: str) -> tuple[int, float | None]:
        task = model.results.tasks[id]
        return task.n, task.baseline.value if task.baseline else None

    bases = {
        id: {model: basis(model, id) for model in models if id in model.results.tasks} for id in sections
    }
    agree = all(len(set(by_model.values())) == 1 for by_model in bases.values())
    lines, first = [], all_tasks(models)
    for id, by_model in bases.items():
        cells: list[Cell] = [first[id].title, metric_name(first[id].headline)]
        if agree:
            rows, trivial = next(iter(by_model.values()))
            cells += [rows, number(trivial)]
        for model in models:
            # A model whose task has another headline metric is shown by that of the line.
            strict = task_score(model, id, "strict", models, first[id].headline)
            cells += side_by_side(strict, task_score(model, id, "paper", models))
            if not agree:
                own = by_model.get(model)
                cells += (
                    [RowsLink(own[0], RowFilter(model.name, [id])), number(own[1])] if own else [None, None]
                )
        lines.append(TableLine(cells, sections[id]))
    header = [Column("Task"), *columns("Metric", *(["Rows", "Trivial"] if agree else []), minor=True)]
    header += model_columns(models, *([] if agree else ["Rows", "Trivial"]))
    return Table(name, title, header, lines, [PROTOCOLS_NOTE, *notes, _DETAILS_NOTE], section_name)


def model_columns(models: Sequence[ScoredModel], *more: str) -> list[Column]:
    return [Column(name, model.name) for model in models for name in ("Strict", "Paper", *more)]


def side_by_side(strict: Number | None, paper: Number | None) -> list[Cell]:
    """The marks of the rows are shown once, on the strict score."""
    if strict and paper:
        paper = replace(paper, marks={m: why for m, why in paper.marks.items() if m not in strict.marks})
    return [strict, paper]


def _by_subject(models: Sequence[ScoredModel]) -> Iterator[Table]:
    for id, task in all_tasks(models).items():
        scored = {m.name: m.results.tasks[id] for m in models if id in m.results.tasks}
        lines = []
        for subject in sorted({subject for each in scored.values() for subject in each.subjects}):
            cells: list[Cell] = [subject.replace("_", " ").capitalize() if subject.isascii() else subject]
            for each in scored.values():
                score, marks = each.subjects.get(subject), partial_mark(id, each)
                cells += [Number(score.strict, marks=marks), score.n] if score else [None, None]
            lines.append(TableLine(cells))
        if lines:
            header = [
                Column("Subject"),
                *(Column(what, name) for name in scored for what in ("Strict", "Rows")),
            ]
            yield Table(f"subjects-{id}", f"{task.title} by subject", header, lines)


def _samples(models: Sequence[ScoredModel]) -> Table | None:
    """For the tasks that a model answered several times."""
    sampled = [(m, id, task) for m in models for id, task in all_tasks([m]).items() if task.samples > 1]
    if not sampled:
        return None
    votes = list(
        dict.fromkeys(name for *_, task in sampled for name in task.strict if _OF_SAMPLES.match(name))
    )
    lines = []
    for model, id, task in sampled:
        mean = "accuracy" if "accuracy" in task.strict else task.headline
        scores = (task_score(model, id, "strict", models, metric) for metric in (mean, *votes))
        lines.append(TableLine([task_title(id, task), task.samples, metric_name(mean), *scores], model.name))
    header = columns("Task", "Samples", "Metric", "Mean over samples", *map(metric_name, votes))
    note = (
        "Majority vote scores each row's commonest answer. Pass@k is the chance that at least one of k "
        "samples is right. Intervals resample rows, each with all its samples."
    )
    return Table("samples", "Several samples a row", header, lines, [note], "Model")


def _every_metric(models: Sequence[ScoredModel]) -> Table:
    lines = []
    for id, first in all_tasks(models).items():
        results = [model.results.tasks[id] for model in models if id in model.results.tasks]
        for metric in dict.fromkeys(name for task in results for name in [*task.strict, *task.paper]):
            cells: list[Cell] = [task_title(id, first), id, metric]
            for model in models:
                strict = task_score(model, id, "strict", models, metric)
                cells += side_by_side(strict, task_score(model, id, "paper", models, metric))
            lines.append(TableLine(cells))
    header = [*columns("Task", "Id", "Metric"), *model_columns(models)]
    return Table("metrics", "Every metric of every task", header, lines, [PROTOCOLS_NOTE])
