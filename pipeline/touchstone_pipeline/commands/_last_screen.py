"""What `touchstone run` ends with: the main scores, what was made and what to do next, on one screen."""

import shlex
import textwrap
from collections.abc import Iterator
from pathlib import Path

from touchstone_core.formats.summaries import REPORT_FILE, RunSummary
from touchstone_core.progress import one_line
from touchstone_eval.results import Results, TaskResult, load_results
from touchstone_pipeline.stages.base_model import TINY
from touchstone_pipeline.stages.registry import STAGE_TYPES

# The shell's prompt takes the last line of a terminal's 24.
_WIDTH, _HEIGHT = 80, 23
_SCORE_LINES = 8
_GAP = "    "


def last_screen(summary: RunSummary, folder: Path) -> list[str]:
    """Only paths and commands are never wrapped, so that they can be copied."""
    final = next((model for model in summary.models if model.name == summary.final), None)
    results = load_results(folder / final.results) if final and final.results else None
    lines = []
    if results and (overall := results.averages.get("overall")):
        lines.append(f"Overall: {overall.strict:.3f} (95% interval {overall.low:.3f} to {overall.high:.3f}).")
    lines += _wrapped(" ".join(_other_models(summary)), 2)
    lines += _wrapped(_outcomes(summary), 4)
    if results:
        lines += _wrapped(" ".join(_cautions(results)), 4)
    if summary.forgetting and summary.final in summary.forgetting.models:
        lines += _wrapped(summary.forgetting.line(summary.final), 4)
    if summary.final_model:
        lines.append(f"Model:  {folder / 'model'}")
    lines.append(f"Report: {folder / REPORT_FILE}")
    lines.append(f"Next, open the report. {_next_step(summary, shlex.quote(str(folder)))}")
    room = min(_SCORE_LINES, _HEIGHT - 2 - len(lines))
    return ["", *(_task_scores(results, room) if results and results.tasks else []), *lines]


def _wrapped(text: str, most: int) -> list[str]:
    rest = "... The report has the rest."
    return textwrap.wrap(one_line(text), _WIDTH, max_lines=most, placeholder=rest, break_on_hyphens=False)


def _task_scores(results: Results, height: int) -> list[str]:
    longest = max(map(len, results.tasks))
    cells = [
        f"{id:{longest}} {task.value:5.3f} " + (f"({task.baseline.value:.2f})" if task.baseline else " " * 6)
        for id, task in results.tasks.items()
    ]
    columns = max(1, (_WIDTH + len(_GAP)) // (len(cells[0]) + len(_GAP)))
    shown = cells[: height * columns]
    which = f"{len(shown)} of {len(cells)} tasks" if len(shown) < len(cells) else "each task"
    return [
        f"Strict scores of {results.name} on {which} (and the trivial baseline):",
        *(_GAP.join(shown[line::height]).rstrip() for line in range(min(len(shown), height))),
    ]


def _other_models(summary: RunSummary) -> Iterator[str]:
    last = {model.stage: model for model in summary.models if model.score is not None}
    if earlier := [model for model in last.values() if model.name != summary.final]:
        yield f"Earlier: {', '.join(f'{model.name} {model.score:.3f}' for model in earlier)}."
    if better := [model for model in summary.models if model.best and model != last.get(model.stage)]:
        names = (model.name + " (deleted)" * model.deleted for model in better)
        yield f"Best on validation rows: {', '.join(names)}."


def _cautions(results: Results) -> Iterator[str]:
    tasks = results.tasks.values()

    def is_partial(task: TaskResult) -> bool:
        return bool(task.limited or task.unjudged_rows or (task.partial and not results.caveat))

    counts = {
        "with leaked rows": sum(bool(task.leaked_rows) for task in tasks),
        "no better than the baseline": sum(not task.beats_baseline for task in tasks),
        "scored on part of their rows": sum(map(is_partial, tasks)),
        "with cut prompts or replies": sum(bool(task.cut_prompts or task.cut_replies) for task in tasks),
        "not scored": len(results.not_scored),
    }
    if any(counts.values()):
        yield f"Tasks {'; '.join(f'{what}: {count}' for what, count in counts.items() if count)}."
    if results.caveat:
        yield f"About the rows: {results.caveat}"


def _outcomes(summary: RunSummary) -> str:
    told = []
    for name, manifest in summary.manifests.items():
        log = summary.curves[name].records if name in summary.curves else []
        if outcome := STAGE_TYPES[name].outcome(manifest.counts, log):
            told.append(f"{name} {outcome}")
    return f"Stages: {'; '.join(told)}." if told else ""


def _next_step(summary: RunSummary, folder: str) -> str:
    if summary.config["model"]["base"] == TINY:
        # Only a project of the user's own does without benchmark data.
        if not summary.config["data"]["raw"]:
            return "Then run your recipe with a real model.base."
        return "To train a real model: touchstone init my-project"
    return f"For a table: touchstone table {folder}"
