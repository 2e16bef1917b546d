"""Writes scores into a results folder, with the replies that they came from."""

import filecmp
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.progress import warn
from touchstone_core.store.atomic import atomic_file
from touchstone_core.store.journal import write_journal
from touchstone_eval.gold_bits import GOLD_BITS_FILE
from touchstone_eval.judge.verdicts import ERRORS_FILE, VERDICTS_FILE
from touchstone_eval.kinds.record import Answered
from touchstone_eval.replies import REPLIES_FILE, read_replies
from touchstone_eval.results import RESULTS_FILE, SCORED_FILE, Results, ScoredHeader, ScoredRow
from touchstone_eval.runner.perplexity import PERPLEXITY_FILE
from touchstone_eval.scoring.tables import BACKEND


def save_scores(out: Path, results: Results, rows: dict[str, list[ScoredRow]]) -> None:
    (out / RESULTS_FILE).unlink(missing_ok=True)
    for id, scored in rows.items():
        digest = results.tasks[id].replies_digest
        header = ScoredHeader(
            task=id, scorer_version=results.scorer_version, replies_digest=digest, has_digests=True
        )
        write_journal(
            out / id / SCORED_FILE, header, (row.model_dump(exclude_defaults=True) for row in scored)
        )
    results.save(out / RESULTS_FILE)


def copy_replies(source: Path, answers: list[Answered], out: Path) -> None:
    """Make `out` a whole results folder. Replies that a model generated there are never written over."""
    sources = {out / answered.task.id / REPLIES_FILE: answered.path for answered in answers}
    others = []
    for path in sorted(out.rglob(REPLIES_FILE)):
        header = read_replies(path)[0]
        copied_before = path in sources and filecmp.cmp(path, sources[path], shallow=False)
        if header.model.get("backend") != BACKEND and not copied_before:
            raise UserError(f"{out} holds other replies, such as {path}. Give --out a folder of its own.")
        if path not in sources:
            others.append(header.task)
    if others:
        warn(
            f"{out} also holds earlier replies to {', '.join(others)}, which these results leave out. "
            f"`touchstone score {out} --out {out}` scores all together."
        )
    (out / RESULTS_FILE).unlink(missing_ok=True)
    for answered in answers:
        folder = out / answered.task.id
        if answered.path.name == REPLIES_FILE:
            for name in (REPLIES_FILE, VERDICTS_FILE, ERRORS_FILE, GOLD_BITS_FILE):
                _copy(answered.path.with_name(name), folder / name)
        else:
            records = (reply.model_dump(exclude_defaults=True) for reply in answered.replies)
            write_journal(folder / REPLIES_FILE, answered.header, records)
    _copy(source / PERPLEXITY_FILE, out / PERPLEXITY_FILE)


def _copy(source: Path, target: Path) -> None:
    if source.is_file():
        with atomic_file(target) as file:
            file.write(source.read_bytes())
