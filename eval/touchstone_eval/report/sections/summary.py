"""The top of the page: whether each model is really better, and where it fails."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from touchstone_eval.report.blocks import Block, Card, Finding, Fold, Section
from touchstone_eval.report.contrasts import (
    NOT_ALIKE,
    Contrast,
    caveats,
    delta,
    overall_verdict,
    tasks_judged,
    with_marks,
)
from touchstone_eval.report.ranking import Ranking, lead, leading_score, rankings
from touchstone_eval.report.scores import (
    all_tasks,
    average_score,
    leading_average,
    main_averages,
    some_tasks,
    task_title,
)
from touchstone_eval.report.sources import ReportedRun, ScoredModel, Sources, about_rows, scorer_versions
from touchstone_eval.report.table import Caveat, Conclusion, Number, RowFilter, RowsLink, counted
from touchstone_eval.results import TaskResult
from touchstone_eval.statistics import Comparison

_OPEN_CARDS = 2
_MOST_LINKS = 6
# Smaller shares of unparsed or cut replies are listed among the rows, and not at the top.
_NOTABLE_SHARE = 0.05


def summary_section(sources: Sources, contrasts: Sequence[Contrast]) -> Section:
    blocks: list[Block] = [status for run in sources.runs if (status := run_status(run))]
    blocks += about_rows(sources.main)
    cards = [contrast_card(contrast) for contrast in contrasts] or [score_card(m) for m in sources.main]
    blocks += filter(None, [scorer_versions(sources.models)])
    best = _best_cards(sources.rivals) if len(sources.rivals) > 2 else []
    # A run's first question is whether training helped, and that of several folders is which is best.
    blocks += [*best, *cards[:_OPEN_CARDS]] if len(sources.main) > 2 else [*cards[:_OPEN_CARDS], *best]
    blocks += filter(None, (_forgetting_card(run, named=len(sources.runs) > 1) for run in sources.runs))
    if rest := cards[_OPEN_CARDS:]:
        blocks.append(Fold(counted(len(rest), "more comparison"), rest))
    return Section("summary", "Summary", blocks)


def run_status(run: ReportedRun) -> str:
    summary = run.summary
    pending = [entry.name for entry in summary.models if entry.name not in run.scored]
    sentences = [
        "" if summary.finished else f"The run {summary.name} is unfinished.",
        f"{counted(len(pending), 'evaluation')} of {len(summary.models)} pending or failed."
        if pending
        else "",
        "" if run.scored else "No model has a score yet.",
    ]
    if run.milestones and not run.final:
        sentences.append(f"The latest scored model, {run.milestones[-1].name}, stands in for the final one.")
    return " ".join(filter(None, sentences))


def forgetting_line(run: ReportedRun) -> str:
    found, final = run.summary.forgetting, run.summary.final
    return found.line(final) if found and final and final in found.models else ""


def _forgetting_card(run: ReportedRun, *, named: bool) -> Card | None:
    if not (found := run.summary.forgetting):
        return None
    ability, name = found.models[found.latest], f"{run.summary.name}: " * named + found.latest
    title = f"{name} has lost general ability" if ability.lost else f"General ability of {name}"
    tone = Conclusion("worse", "bad") if ability.lost else None
    return Card(name, title, tone, None, "", [Finding(ability.verdict)], [], [*found.caveats, *ability.notes])


def score_card(model: ScoredModel, warnings: Sequence[str] = ()) -> Card:
    overall = average_score(model, leading_average(model), "strict")
    tasks = model.results.tasks.values()
    findings = [
        Finding(f"{counted(sum(task.n for task in tasks), 'row')} of {counted(len(tasks), 'task')}."),
        Finding(f"Above the trivial baseline on {sum(t.beats_baseline for t in tasks)} of {len(tasks)}."),
    ]
    title = f"Strict {_average_name(model)} score"
    return Card(
        model.name,
        model.name,
        None,
        overall,
        title,
        findings,
        failures(model),
        [*warnings, *_cautions(model)],
    )


def _best_cards(models: Sequence[ScoredModel]) -> list[Card]:
    """For all the models, and for the more complete ones if their tasks tell something else."""
    ranked = [ranking for ranking in rankings(models)[:2] if len(ranking.models) > 1]
    return [
        _best_card(ranking)
        for ranking in ranked
        if ranking is ranked[0] or len(ranking.models) > 2 or ranking.models[0] is not ranked[0].models[0]
    ]


def _best_card(ranking: Ranking) -> Card:
    models = [model.on(ranking.tasks) for model in ranking.models]
    best, second = models[:2]
    found = lead(ranking.models, ranking.tasks)
    comparison, among = found.over_next, f"of {len(models)} on {counted(len(ranking.tasks), 'shared task')}"
    judged = NOT_ALIKE if isinstance(comparison, str) else overall_verdict(comparison)
    if judged == NOT_ALIKE:
        title = f"{best.name} scores highest {among}, but was not measured like {second.name}, the next"
    elif found.rival is ranking.models[1]:
        title = f"{best.name} scores highest {among}, but its lead over {second.name} may be chance"
    else:
        title = f"{best.name} is best {among}: its lead over {second.name} is real"
        title += f", but its lead over {found.rival.name} may be chance" if found.rival else ""
    order = [
        RowsLink(f"{model.name} {leading_score(model):z.3f}", RowFilter(model.name, ranking.tasks))
        for model in models
    ]
    findings = [Finding("Best first:", order[:_MOST_LINKS], max(0, len(order) - _MOST_LINKS))]
    warnings = [f"{model.name} is not ranked: {reason}." for model, reason in ranking.unranked.items()]
    if any(set(m.results.averages[leading_average(m)].tasks) != set(ranking.tasks) for m in ranking.models):
        warnings.append(f"Ranked only on what these models share: {some_tasks(ranking.tasks)}.")
    if not any(task.beats_baseline for task in best.results.tasks.values()):
        warnings.append(f"{best.name} is not clearly above the trivial baseline on any of these tasks.")
    figure = None
    if isinstance(comparison, str):
        warnings.append(comparison)
    else:
        figure = _leading_change(second, best, comparison)
        warnings += caveats(comparison)
    tone = judged if found.rival is None else replace(judged, tone="unclear")
    return Card(best.name, title, tone, figure, f"Its strict lead over {second.name}", findings, [], warnings)


def _leading_change(reference: ScoredModel, candidate: ScoredModel, comparison: Comparison) -> Number:
    models = [model.on(comparison.tasks) for model in (reference, candidate)]
    ours, theirs = (average_score(model, leading_average(model), "strict") for model in models)
    return replace(with_marks(delta(comparison.leading), ours, theirs), rows=theirs.rows if theirs else None)


def contrast_card(contrast: Contrast) -> Card:
    reference, candidate, comparison = contrast.reference, contrast.candidate, contrast.outcome
    if isinstance(comparison, str):
        return score_card(candidate, [f"It cannot be compared with {reference.name}: {comparison}"])
    findings = []
    for words, flips in (("better", "fixed"), ("worse", "broken"), ("no clear difference", "")):
        if ids := tasks_judged(comparison, words):
            text = f"{words.capitalize()} on {len(ids)} of {counted(len(comparison.tasks), 'task')}"
            changes = {id: f"{comparison.tasks[id].delta:+.3f}" for id in ids}
            show = f"{flips}:{reference.name}"
            findings.append(_listing(text, candidate, changes, show) if flips else Finding(f"{text}."))
    overall, judged = comparison.leading, overall_verdict(comparison)
    if judged == NOT_ALIKE:
        title = f"{candidate.name} and {reference.name} were not measured alike"
    elif judged.tone == "unclear":
        title = f"No clear difference between {candidate.name} and {reference.name}"
    else:
        title = f"{candidate.name} is {judged.text} than {reference.name}"
        if judged.tone == "good" and not any(t.beats_baseline for t in candidate.results.tasks.values()):
            title += ", but not clearly above the trivial baseline on any task"
            judged = Conclusion(judged.text, "unclear")
    figure = _leading_change(reference, candidate, comparison)
    average = _average_name(candidate.on(comparison.tasks))
    name = f"The strict {average} score goes from {overall.a:.3f} to {overall.b:.3f}"
    warnings = [*caveats(comparison), *_cautions(candidate)]
    theirs = average_score(reference, "overall", "strict")
    if theirs and Caveat.LEAKED in theirs.marks:
        warnings.append(f"{reference.name}: {theirs.marks[Caveat.LEAKED]}")
    return Card(candidate.name, title, judged, figure, name, findings, failures(candidate), warnings)


def _average_name(model: ScoredModel) -> str:
    name = leading_average(model)
    return name if name == "overall" else main_averages()[name]


def failures(model: ScoredModel) -> list[Finding]:
    tasks = all_tasks([model])

    def shares(count: Callable[[TaskResult], float]) -> dict[str, str]:
        share = {id: count(task) / task.n for id, task in tasks.items() if task.n}
        worst = sorted((id for id in share if share[id] >= _NOTABLE_SHARE), key=lambda id: -share[id])
        return {id: f"{share[id]:.0%}" for id in worst}

    lowest = sorted(tasks, key=lambda id: tasks[id].value)
    trivial = {
        id: f"{task.value:z.3f} vs {task.baseline.value:z.3f}"
        for id, task in tasks.items()
        if task.baseline and not task.beats_baseline
    }
    weakest = {id: f"{tasks[id].value:z.3f}" for id in lowest if id not in trivial and tasks[id].value < 1}
    listed = [
        ("Not clearly above the trivial baseline", trivial, "wrong"),
        ("Lowest other scores" if trivial else "Lowest scores", dict(list(weakest.items())[:3]), "wrong"),
        ("Replies with no readable answer", shares(lambda task: task.unparsed_rows), "unparsed"),
        ("Replies cut at the token limit", shares(lambda task: task.cut_replies / task.samples), "reply-cut"),
        ("Prompts cut to fit", shares(lambda task: task.cut_prompts), "prompt-cut"),
        ("Replies filtered by the provider", shares(lambda task: task.filtered_rows), "filtered"),
    ]
    return [_listing(text, model, details, show) for text, details, show in listed if details]


def _listing(text: str, model: ScoredModel, details: dict[str, str], show: str) -> Finding:
    links = [
        RowsLink(f"{task_title(id, model.results.tasks[id])} {detail}", RowFilter(model.name, [id], show))
        for id, detail in details.items()
    ]
    return Finding(f"{text}:", links[:_MOST_LINKS], max(0, len(links) - _MOST_LINKS))


def _cautions(model: ScoredModel) -> list[str]:
    overall = average_score(model, "overall", "strict")
    marks = overall.marks if overall else {}
    cautions = [f"{model.name}: {marks[mark]}" for mark in (Caveat.PARTIAL, Caveat.LEAKED) if mark in marks]
    tasks = model.results.tasks.values()
    if thinking := sum(task.cut_reasoning for task in tasks):
        cautions.append(
            f"{model.name} was cut while still thinking {counted(thinking, 'time')}; those count as wrong."
        )
    if any("temperature" in task.settings.get("dropped_parameters", ()) for task in tasks):
        cautions.append(f"The server of {model.name} refused the temperature, so decoding was not greedy.")
    if model.results.not_scored:
        cautions.append(f"Not scored: {counted(len(model.results.not_scored), 'task')}; see the leaderboard.")
    return cautions
