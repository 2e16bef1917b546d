"""The day that a chat template was told when a task's stored replies were asked."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

from touchstone_core.formats.rows import Row
from touchstone_eval.backends.model import Model
from touchstone_eval.prompts.selection import Asker
from touchstone_eval.replies import read_replies


def stored_date(path: Path, setup: str, rows: Sequence[Row], asker: Asker, model: Model) -> str | None:
    """None where the usual date holds. Release 0.1.0 gave the real one, which only its digests show."""
    if model.settings.template_date or not (model.encoder and model.encoder.prints_date and path.is_file()):
        return None
    header, replies = read_replies(path)
    if header.setup != setup:
        return None
    if "template_date" in header.settings:
        return str(header.settings["template_date"])
    requests = {reply.id: reply.request for reply in replies}
    asked = [row for row in rows if row.id in requests]
    if not asked or header.settings.get("max_new_tokens") != asker.max_new_tokens:
        return None
    row = min(asked, key=lambda row: len(row.prompt))
    # A day more, as the file may come from another time zone.
    day = date.fromtimestamp(path.stat().st_mtime) + timedelta(days=1)
    while day.isoformat() > model.encoder.chat.date:
        question = replace(asker.question(row), date=day.isoformat())
        if model.request(model.prompt(question)) == requests[row.id]:
            return question.date
        day -= timedelta(days=1)
    return None
