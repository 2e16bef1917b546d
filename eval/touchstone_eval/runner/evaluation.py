"""Evaluate a model: ask, store, judge, score. Called again, it does only what is missing."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from touchstone_core.errors import UserError, did_you_mean
from touchstone_core.formats.rows import Split, imported_tasks, load_dataset
from touchstone_core.progress import listed, say, warn
from touchstone_core.store.locking import exclusive
from touchstone_eval.backends.local.model import LocalModel
from touchstone_eval.backends.model import Model
from touchstone_eval.backends.registry import open_model
from touchstone_eval.benchmarks import may_pick_checkpoints, resolve_tasks
from touchstone_eval.judge.grade import judge_task
from touchstone_eval.replies import REPLIES_FILE, RepliesHeader, Reply, read_replies
from touchstone_eval.results import RESULTS_FILE, SCORED_FILE, Results
from touchstone_eval.runner.generate import Assignment, TaskReplies, setup_digest
from touchstone_eval.runner.gold_answers import measure_gold_bits
from touchstone_eval.runner.perplexity import (
    PERPLEXITY_FILE,
    measure_perplexity,
    read_perplexity,
    sample_texts,
)
from touchstone_eval.runner.request_journal import Journal
from touchstone_eval.runner.rounds import answer_all
from touchstone_eval.scoring import score
from touchstone_eval.settings import EvalSettings
from touchstone_eval.submission import write_submissions
from touchstone_eval.task import Task

Leaked = Mapping[str, Sequence[str]]


def evaluate(
    model: str | Path,
    tasks: str | Sequence[str],
    *,
    data: str | Path,
    out: str | Path,
    split: Split = "eval",
    leaked: Leaked | None = None,
    name: str | None = None,
    **settings: Any,
) -> Results:
    """Put `tasks` to `model`, keep its replies under `out`, and score them.

    `model` is a folder, a hub name, a LoRA adapter's folder, or a model's name at an API. `tasks` are ids
    and suites that were imported into `data`. `leaked` gives, by task, the ids of rows that the model was
    trained on. `settings` are the keys of a recipe's `eval` section, such as `limit`, `shots` and `backend`.
    """
    if split not in get_args(Split):
        raise UserError(f"There is no split '{split}'. {did_you_mean(split, list(get_args(Split)))}")
    checked = EvalSettings.checked({**settings, "tasks": tasks}, "evaluate")
    return evaluate_splits(
        model, checked, data=Path(data), outs={split: Path(out)}, leaked=leaked, name=name
    )[split]


def evaluate_splits(
    model: str | Path,
    settings: EvalSettings,
    *,
    data: Path,
    outs: Mapping[Split, Path],
    leaked: Leaked | None = None,
    name: str | None = None,
) -> dict[Split, Results]:
    """Several splits with one load of the model, each into its own results folder.

    A split in which no task has rows is left out. Perplexity goes with the first split.
    """
    settings.check(data)
    tasks = _imported(settings.tasks, data)
    plans = {split: _assign(tasks, split, data, out, leaked or {}) for split, out in outs.items()}
    if "eval" in outs:
        plans["eval"] += _general_sample(settings, tasks, data, outs["eval"], leaked or {})
    texts = sample_texts(settings.perplexity, settings.seed) if settings.perplexity else None
    first = next(iter(outs))
    plans = {split: plan for split, plan in plans.items() if plan or (texts and split == first)}
    if not plans:
        raise UserError(f"None of these tasks has {' or '.join(outs)} rows in {data}.")
    logs = outs[next(iter(plans))] / "logs"

    with ExitStack() as stack:
        # Both are opened now, without their weights, so that a wrong name costs no work.
        candidate = open_model(model, settings, logs, name)
        judge = _open_judge(settings, plans, logs)
        setups = {split: setup_digest(candidate, settings, split) for split in plans}
        ways = _ways_of_asking(candidate, settings)
        work = [
            TaskReplies(assignment, *ways[bool(assignment.spread)], data, setups[split])
            for split, plan in plans.items()
            for assignment in plan
        ]
        for split, plan in plans.items():
            stack.enter_context(exclusive(outs[split]))
            _clear_other_work(outs[split], plan, setups[split], candidate)
        for answering in work:
            answering.start()
        if any(answering.replies for answering in work) and not settings.runs_on.local:
            say("Stored replies are reused. If the server's weights have changed, use a new --out.")
        with candidate:
            # First, so that whole replies never stand beside the bits of other rows.
            if isinstance(candidate, LocalModel):
                for each in work:
                    task, folder = each.assignment.task, each.assignment.folder
                    measure_gold_bits(candidate, task, each.rows, folder, each.setup)
            for spread, way in ways.items():
                answer_all([each for each in work if bool(each.assignment.spread) == spread], *way)
            if texts and settings.perplexity and isinstance(candidate, LocalModel):
                measure_perplexity(candidate, texts, settings.perplexity.window_tokens, outs[first])
        if judge and settings.judge:
            with judge:
                for assignment, replies in ((each.assignment, each.replies) for each in work):
                    if _needs_judge(assignment):
                        judge_task(assignment.task, replies, judge, settings.judge, assignment.folder)
        for split in plans:
            write_submissions(outs[split])
        return {split: score(outs[split], out=outs[split]) for split in plans}


def _imported(names: list[str], data: Path) -> list[Task]:
    """A task that was named must be there. One that only its suite asks for is left out."""
    if not names:
        return []
    tasks, present = resolve_tasks(names, data), set(imported_tasks(data))
    absent = [task.id for task in tasks if task.id not in present]
    for id in absent:
        if id in names or len(absent) == len(tasks):
            load_dataset(data, id)
    if absent:
        warn(f"{data} lacks {listed(absent, 12)}. The averages will list them as missing.")
    return [task for task in tasks if task.id in present]


def _assign(tasks: list[Task], split: Split, data: Path, out: Path, leaked: Leaked) -> list[Assignment]:
    plan, lacking, unanswered = [], [], []
    if split == "validation":
        asked = {task.id for task in tasks}
        tasks = [task for task in tasks if may_pick_checkpoints(task, asked)]
    for task in tasks:
        rows = load_dataset(data, task.id).rows
        if rows.get(split):
            plan.append(Assignment(task, split, out / task.id, leaked.get(task.id, ())))
        elif split == "eval" and rows.get("unanswered"):
            plan.append(Assignment(task, "unanswered", out / task.id))
            unanswered.append(task.id)
        else:
            lacking.append(task.id)
    if lacking:
        say(f"These tasks have no {split} rows, and are skipped: {listed(lacking, 12)}.")
    if unanswered:
        say(f"These tasks have no published answers, and are not scored: {listed(unanswered, 12)}.")
    return plan


def _general_sample(
    settings: EvalSettings, asked: list[Task], data: Path, out: Path, leaked: Leaked
) -> list[Assignment]:
    """A task that `tasks` names too is asked as those are."""
    if not (general := settings.general):
        return []
    if general.required:
        tasks = _imported(general.tasks, data)
    else:
        present = imported_tasks(data)
        if not (tasks := [task for task in general.resolved(data) if task.id in present]):
            warn(f"{data} has no general task, so general ability is not measured.")
    if both := [task.id for task in tasks if task in asked]:
        say(f"The general sample leaves out {listed(both)}, which the setting `tasks` asks in its own way.")
    plan = _assign([task for task in tasks if task not in asked], "eval", data, out, leaked)
    return [replace(assignment, spread=general.size(settings)) for assignment in plan]


def _ways_of_asking(model: Model, settings: EvalSettings) -> dict[bool, tuple[Model, EvalSettings]]:
    """By whether a task is of the general sample."""
    ways = {False: (model, settings)}
    if settings.general:
        plain = settings.general.asking(settings)
        ways[True] = (model.asked_with(plain) if isinstance(model, LocalModel) else model, plain)
    return ways


def _needs_judge(assignment: Assignment) -> bool:
    return assignment.task.answer_kind.judged and assignment.split != "unanswered"


def _open_judge(settings: EvalSettings, plans: dict[Split, list[Assignment]], logs: Path) -> Model | None:
    judged = list({each.task.id: None for plan in plans.values() for each in plan if _needs_judge(each)})
    if settings.judge is None:
        if judged:
            warn(f"No judge is set (--judge), so these will be answered and not scored: {listed(judged)}.")
        return None
    if not judged:
        settings.judge.warn_unused()
        return None
    return open_model(settings.judge.model, settings.judge, logs / "judge")


def _clear_other_work(out: Path, plan: list[Assignment], setup: str, model: Model) -> None:
    """Tasks from earlier commands stay in the results only if they are whole and were asked the same way."""
    planned, retired = {assignment.folder for assignment in plan}, []
    for path in sorted(out.rglob(REPLIES_FILE)):
        if path.parent in planned:
            continue
        header, replies = read_replies(path)
        if path.parent != out / header.task:
            raise UserError(
                f"{out} holds other results, such as {path.parent}. Give --out a folder of its own."
            )
        if header.setup != setup or len(replies) < len(header.row_ids) * header.samples:
            retired.append(header.task)
    # Only now, so that a refusal leaves the folder as it was.
    (out / RESULTS_FILE).unlink(missing_ok=True)
    for task in retired:
        Journal(out / task / REPLIES_FILE, RepliesHeader, Reply).retire()
        (out / task / SCORED_FILE).unlink(missing_ok=True)
    if retired:
        warn(
            f"The results in {out} leave out {listed(retired, 12)}, whose replies are unfinished or come "
            "from another model or setting. The replies are kept: repeat their command to bring them back."
        )
    if (perplexity := read_perplexity(out)) and perplexity.identity != model.identity:
        (out / PERPLEXITY_FILE).unlink()
