"""Results folders and prediction files made from given replies, with no model."""

import json
from pathlib import Path

from touchstone_core.store.journal import write_journal
from touchstone_eval.kinds.record import Answered
from touchstone_eval.replies import REPLIES_FILE, RepliesHeader, Reply
from touchstone_eval.scoring import score


def write_replies(folder, task, pairs, **header):
    """`pairs` are (reply, gold), or (reply, gold, other fields of the row)."""
    replies = [
        Reply(
            **{
                "id": f"row-{index}",
                "prompt": f"Question {index}",
                "reply": reply,
                "gold": gold,
                **dict(*more),
            }
        )
        for index, (reply, gold, *more) in enumerate(pairs)
    ]
    defaults = {
        "split": "eval",
        "row_ids": [reply.id for reply in replies],
        "split_rows": len(replies),
        "model": {"name": folder.name, "backend": "given"},
        "settings": {},
    }
    records = (reply.model_dump(exclude_defaults=True) for reply in replies)
    write_journal(folder / task / REPLIES_FILE, RepliesHeader(task=task, **defaults | header), records)
    return replies


def strict_scorer(task, rows):
    header = RepliesHeader(task=task.id, split="eval", row_ids=[], split_rows=0, model={}, settings={})
    return task.answer_kind.scorer(Answered(task, header, rows, Path(REPLIES_FILE)))


def scored_folder(folder, pairs_by_task, **header):
    for task, pairs in pairs_by_task.items():
        write_replies(folder, task, pairs, **header)
    score(folder, out=folder)
    return folder


def write_predictions(folder, pairs, prompt="Question"):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "generated_predictions.jsonl"
    lines = (json.dumps({"prompt": prompt, "predict": reply, "label": gold}) + "\n" for reply, gold in pairs)
    path.write_text("".join(lines))
    return path
