"""Predictions for rows without published answers, in the form that a publisher scores."""

from collections import defaultdict
from pathlib import Path

from touchstone_core.progress import say, warn
from touchstone_core.store.atomic import write_json
from touchstone_eval.benchmarks import DATASETS, TASKS, dataset_of
from touchstone_eval.kinds.record import Answered
from touchstone_eval.replies import REPLIES_FILE, Reply, read_replies
from touchstone_eval.scoring.programs import with_results
from touchstone_eval.task import Task

_OTHER_FILE = "submission-other.json"


def write_submissions(out: Path) -> None:
    """`{subject: {the publisher's id: answer}}`, in the files that the datasets name."""
    files: dict[str, dict[str, dict[str, str]]] = defaultdict(dict)
    partial = False
    for path in sorted(out.rglob(REPLIES_FILE)):
        header, replies = read_replies(path)
        if header.split == "unanswered":
            task = Task.model_validate(header.definition) if header.definition else TASKS[header.task]
            name, subject = dataset_of(task).submission or (_OTHER_FILE, task.id)
            files[name][subject] = _answers(task, with_results(Answered(task, header, replies, path)).replies)
            partial |= len(header.row_ids) < header.split_rows
    for stale in {_OTHER_FILE, *(d.submission[0] for d in DATASETS.values() if d.submission)}:
        (out / stale).unlink(missing_ok=True)
    for name, subjects in files.items():
        write_json(out / name, subjects)
        answers = [answer for subject in subjects.values() for answer in subject.values()]
        say(f"Wrote {len(answers):,} predictions to {out / name}. Unread, so blank: {answers.count(''):,}.")
    if partial:
        warn("The predictions are for a sample only. Run without a limit before submitting them.")


def _answers(task: Task, replies: list[Reply]) -> dict[str, str]:
    # The publisher takes one answer a row.
    replies = [reply for reply in replies if reply.sample == 0]
    ids = [str(reply.meta.get("source_id", reply.id)) for reply in replies]
    # A publisher's ids can repeat, and no prediction may overwrite another.
    keys = ids if len(set(ids)) == len(ids) else [reply.id for reply in replies]
    return {key: task.answer_kind.submitted(task, reply) for key, reply in zip(keys, replies, strict=True)}
