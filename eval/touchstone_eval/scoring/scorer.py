"""Scores whatever a path holds. It needs no model, and the same replies always give the same scores."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.progress import progress, warn
from touchstone_core.store.fingerprint import visible_files
from touchstone_core.store.locking import exclusive
from touchstone_eval.benchmarks import TASKS, get_task
from touchstone_eval.kinds.record import Answered, NotScorable
from touchstone_eval.replies import REPLIES_FILE
from touchstone_eval.results import Perplexity, Results, ScoredRow
from touchstone_eval.runner.perplexity import PERPLEXITY_FILE, read_perplexity
from touchstone_eval.scoring.answered import load_answered
from touchstone_eval.scoring.folder import copy_replies, save_scores
from touchstone_eval.scoring.one_task import score_task
from touchstone_eval.scoring.predictions import PREDICTIONS_FILE, find_predictions
from touchstone_eval.scoring.programs import as_programs
from touchstone_eval.scoring.tables import ReplyColumns, load_table
from touchstone_eval.statistics.averages import averages

# Raise it with any change that can give a stored reply another score: `compare` refuses to mix versions.
SCORER_VERSION = 3
_LIBRARIES = ("touchstone-gpt", "numpy", "rouge-score", "sacrebleu", "rouge-chinese", "jieba", "nltk")


def score(
    path: str | Path,
    *,
    task: str | None = None,
    data: str | Path | None = None,
    out: str | Path | None = None,
    columns: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
    name: str | None = None,
    programs: bool = False,
) -> Results:
    """Score a results folder, a table of replies, or a folder of `<dataset>/generated_predictions.jsonl`.

    `task` says which task a file holds, or picks one from a folder. With `data`, a table's rows are matched
    to the benchmark's by their text; it also holds the user's own tasks. `columns` names a table's `reply`,
    `gold` and `prompt`, `labels` says what its codes stand for, and `name` is the model's. Nothing is written
    unless `out` is given; then it becomes a results folder. `out` may be the results folder that is scored.
    With `programs`, replies to numeric tasks hold Python programs, whose results are scored.
    """
    path, data = Path(path), None if data is None else Path(data)
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    in_place = out is not None and Path(out).exists() and Path(out).samefile(path)
    # Another harness may call its own file what we call ours.
    files = [
        file for file in visible_files(path) if file.name == REPLIES_FILE and not (columns and file == path)
    ]
    # A folder of predictions may hold an earlier --out, which does not make it a results folder.
    answers = [] if not in_place and _holds_predictions(path) else _stored_answers(path, files, task, data)
    unknown: dict[str, str] = {}
    stored = bool(answers) or (path / PERPLEXITY_FILE).is_file()
    if in_place and (task or not stored):
        raise UserError(
            f"Only a whole results folder can be scored in place. Give --out another folder than {path}."
        )
    if not stored:
        answers, unknown = _predictions(path, task, data, ReplyColumns(columns or {}, labels or {}), name)
    elif columns or labels or name:
        raise UserError(f"{path} holds stored replies. --columns, --labels and --name are for other files.")
    if programs:
        answers = as_programs(answers)

    results, rows = _score_all(path, answers, unknown)
    if not (results.tasks or stored):
        id, reason = next(iter(results.not_scored.items()))
        raise UserError(f"{path} cannot be scored as {id}: {reason}.")
    if out is not None:
        # `evaluate` scores in place while it holds the folder's main lock.
        with exclusive(Path(out), "scoring" if in_place else "lock"):
            if not in_place:
                copy_replies(path, answers, Path(out))
            save_scores(Path(out), results, rows)
    return results


def _holds_predictions(path: Path) -> bool:
    return any(file.name == PREDICTIONS_FILE for file in visible_files(path))


def _stored_answers(path: Path, files: list[Path], task: str | None, data: Path | None) -> list[Answered]:
    answers = []
    for file in files:
        answered = load_answered(file, data)
        if path not in (file, file.parent) and file.parent != path / answered.task.id:
            inner = file.parents[answered.task.id.count("/") + 1]
            raise UserError(f"{path} is not one results folder. Score one of those in it, such as {inner}.")
        answers.append(answered)
    if len({answered.header.setup for answered in answers}) > 1:
        warn(f"The tasks in {path} were answered by different models or settings, and the averages mix them.")
    if task and answers:
        present = [answered.task.id for answered in answers]
        if task not in present:
            raise UserError(f"{path} has no replies to '{task}'. It has: {', '.join(present)}.")
        return [answers[present.index(task)]]
    return answers


def _predictions(
    path: Path, task: str | None, data: Path | None, layout: ReplyColumns, name: str | None
) -> tuple[list[Answered], dict[str, str]]:
    files, unknown = find_predictions(path, task, data)
    if not files:
        raise UserError(
            f"{path} has no {REPLIES_FILE} and no {PREDICTIONS_FILE}, so there is nothing to score."
        )
    folder = (path if path.is_dir() else path.parent).resolve()
    name = name or (path.stem if layout.columns and path.is_file() else folder.name)
    return [load_table(file, get_task(id, data), layout, name, data) for id, file in files.items()], unknown


def _score_all(
    path: Path, answers: list[Answered], unknown: dict[str, str]
) -> tuple[Results, dict[str, list[ScoredRow]]]:
    order = {id: place for place, id in enumerate(TASKS)}
    tasks, rows, not_scored = {}, {}, {}
    with progress(
        "Scoring", sum(len(answered.replies) for answered in answers), quiet_when_quick=True
    ) as advance:
        for answered in sorted(answers, key=lambda answered: order.get(answered.task.id, len(order))):
            id = answered.task.id
            try:
                tasks[id], rows[id] = score_task(answered)
            except NotScorable as reason:
                not_scored[id] = str(reason)
            advance(len(answered.replies), id)
    measured = read_perplexity(path)
    results = Results(
        scorer_version=SCORER_VERSION,
        versions={library: version(library) for library in _LIBRARIES},
        model=answers[0].header.model if answers else measured.model if measured else {},
        tasks=tasks,
        not_scored=not_scored | unknown,
        averages=averages(tasks),
        perplexity=[Perplexity.model_validate(group.model_dump()) for group in measured.groups]
        if measured
        else [],
    )
    return results, rows
