"""One table for a paper: one protocol, in percent, with the best in bold only where its lead is real."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from touchstone_core.errors import UserError, did_you_mean
from touchstone_core.progress import listed, progress, warn
from touchstone_eval.benchmarks import SUITES
from touchstone_eval.report.ranking import lead
from touchstone_eval.report.scores import (
    all_tasks,
    average_score,
    leading_average,
    metric_name,
    task_score,
    task_title,
)
from touchstone_eval.report.sources import ScoredModel, scorer_versions
from touchstone_eval.report.table import Column, Number, Table, TableLine, columns, counted
from touchstone_eval.results import Protocol
from touchstone_eval.statistics import holm
from touchstone_eval.statistics.paired import SIGNIFICANCE
from touchstone_eval.task import split_names


@dataclass(frozen=True)
class _Measure:
    """A task's metric, or the average, with each model's score."""

    title: str
    tasks: list[str]
    # None for the average.
    metric: str | None
    scores: dict[ScoredModel, Number | None]


def paper_table(
    models: Sequence[ScoredModel],
    names: Sequence[str] = (),
    *,
    protocol: Protocol = "strict",
    metric: str | None = None,
    models_as_rows: bool = False,
    digits: int = 1,
    details: bool = False,
) -> Table:
    """`names` are tasks and suites. A task that lacks `metric` keeps its headline metric."""
    measures = _tasks(models, _chosen(models, names), protocol, metric)
    average = [] if metric else _average(models, measures, protocol)
    with progress("Testing leads", len(measures) + len(average), quiet_when_quick=True) as advance:
        p_values = []
        for measure in (*measures, *average):
            p_values.append(_lead_p(measure, protocol))
            advance(1, measure.title)
    # As in a comparison, the tasks are corrected for their number and the average stands alone.
    corrected = holm({measure.tasks[0]: p for measure, p in zip(measures, p_values, strict=False)})
    p_values[: len(measures)] = [corrected[measure.tasks[0]] for measure in measures]
    grid = [
        _percentages(measure, p < SIGNIFICANCE, digits, details)
        for measure, p in zip([*measures, *average], p_values, strict=True)
    ]
    titles = [(m.title, metric_name(m.metric) if m.metric else "") for m in (*measures, *average)]
    if models_as_rows:
        header = [
            Column("Model"),
            *(Column(name, title) if name else Column(title) for title, name in titles),
        ]
        lines = [TableLine([model.name, *(scores[model] for scores in grid)]) for model in models]
    else:
        header = columns("Task", "Metric", *(model.name for model in models))
        lines = [TableLine([*title, *scores.values()]) for title, scores in zip(titles, grid, strict=True)]
    scorer = "the strict protocol" if protocol == "strict" else "the authors' released scoring rules"
    notes = _notes(models, measures, average, protocol)
    return Table(f"scores-{protocol}", f"Scores in percent, under {scorer}", header, lines, notes)


def _chosen(models: Sequence[ScoredModel], names: Sequence[str]) -> list[str]:
    scored = list(all_tasks(models))
    ids = []
    for name in split_names(names):
        if found := [id for id in SUITES.get(name, [name]) if id in scored]:
            ids += found
        else:
            raise UserError(f"No model has a score for '{name}'. {did_you_mean(name, scored)}")
    return list(dict.fromkeys(ids or scored))


def _tasks(
    models: Sequence[ScoredModel], ids: list[str], protocol: Protocol, metric: str | None
) -> list[_Measure]:
    measures, known = [], set[str]()
    for id in ids:
        results = (model.results.tasks[id] for model in models if id in model.results.tasks)
        if task := next((task for task in results if task.scores(protocol)), None):
            known |= set(task.scores(protocol))
            name = metric if metric and metric in task.scores(protocol) else task.headline_under(protocol)
            scores = {model: task_score(model, id, protocol, models, name) for model in models}
            measures.append(_Measure(task_title(id, task), [id], name, scores))
        else:
            warn(f"{id} has no {protocol} score, and is left out.")
    if not measures:
        raise UserError(f"None of these tasks has a {protocol} score: {listed(ids) or 'no task is scored'}.")
    if metric and metric not in known:
        raise UserError(f"No chosen task has the metric '{metric}'. {did_you_mean(metric, sorted(known))}")
    return measures


def _average(models: Sequence[ScoredModel], measures: list[_Measure], protocol: Protocol) -> list[_Measure]:
    """Over the tasks that every model has, so that a model gains nothing by lacking the hard ones."""
    shared = [measure.tasks[0] for measure in measures if all(measure.scores.values())]
    if len(measures) < 2 or not shared:
        return []
    name = leading_average(models[0].on(shared))
    # Some benchmarks do not count in the overall average.
    shared = models[0].on(shared).results.averages[name].tasks
    views = [model.on(shared) for model in models]
    scores = {}
    for model, view in zip(models, views, strict=True):
        # The tasks were chosen, so the rest of their benchmark is not missing.
        average = view.results.averages[name].model_copy(update={"missing": []})
        view = replace(view, results=view.results.model_copy(update={"averages": {name: average}}))
        scores[model] = average_score(view, name, protocol, views)
    title = "Average" if len(shared) == len(measures) else f"Average of {counted(len(shared), 'shared task')}"
    return [_Measure(title, shared, None, scores)] if all(scores.values()) else []


def _lead_p(measure: _Measure, protocol: Protocol) -> float:
    values = {model: score.value for model, score in measure.scores.items() if score}
    if len(values) < 2:
        return 1.0
    return lead(sorted(values, key=lambda model: -values[model]), measure.tasks, protocol, measure.metric).p


def _percentages(
    measure: _Measure, real: bool, digits: int, details: bool
) -> dict[ScoredModel, Number | None]:
    highest = max(score.value for score in measure.scores.values() if score)

    def percent(score: Number) -> Number:
        low, high, clean = (
            None if each is None or not details else round(100 * each, 10)
            for each in (score.low, score.high, score.clean)
        )
        inferred, best = score.inferred if details else None, real and score.value == highest
        value = round(100 * score.value, 10)
        return Number(value, low, high, digits, marks=score.marks, clean=clean, inferred=inferred, best=best)

    return {model: score and percent(score) for model, score in measure.scores.items()}


def _notes(
    models: Sequence[ScoredModel], measures: list[_Measure], average: list[_Measure], protocol: Protocol
) -> list[str]:
    notes = []
    if len(models) > 1:
        notes.append(
            "Bold: the best, where a paired bootstrap puts it above every other model "
            "(p under 0.05, with Holm's correction for the number of tasks)."
        )
    if average:
        how = "weighted as the overall score is" if protocol == "strict" else "the authors' own"
        notes.append(f"The average is {how}, so it may differ from the mean of the figures shown.")
        if len(average[0].tasks) < len(measures):
            notes.append(
                f"It covers only {listed([m.title for m in measures if m.tasks[0] in average[0].tasks], 22)}."
            )
    return [*notes, *filter(None, [scorer_versions(models)])]
