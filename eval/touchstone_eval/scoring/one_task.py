"""Scores one task's replies under both protocols."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from touchstone_core.errors import UserError
from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.judge.verdicts import ERROR_KINDS, ERRORS_FILE, error_counts, read_verdicts
from touchstone_eval.replies import Reply
from touchstone_eval.results import UNPARSED, Confusion, Interval, ScoredRow, TaskResult, digest_replies
from touchstone_eval.scoring.answered import Answered
from touchstone_eval.scoring.baselines import best_baseline
from touchstone_eval.scoring.marks import Mark, Scorer
from touchstone_eval.scoring.paper_fineval import fineval_scorer
from touchstone_eval.scoring.paper_touchstone import touchstone_figure, touchstone_scorer
from touchstone_eval.scoring.predictions import GROUPED_TASKS
from touchstone_eval.scoring.strict import UnreadableGold, strict_scorer
from touchstone_eval.statistics.bootstrap import intervals
from touchstone_eval.statistics.metrics import Tally, group_keys
from touchstone_eval.task import STRICT_METRICS, Task


class NotScorable(Exception):
    """The replies are sound, and there is nothing to score them against. The message says why."""


@dataclass
class _Protocol:
    """One protocol's marks for a task, and the scores that follow from them."""

    marks: list[Mark] = field(default_factory=list)
    signatures: dict[str, str] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    intervals: dict[str, Interval] = field(default_factory=dict)


def score_task(answered: Answered) -> tuple[TaskResult, list[ScoredRow]]:
    task, header, replies = answered.task, answered.header, answered.replies
    _require_gold(answered)
    reasoned = bool(header.settings.get("chain_of_thought"))
    scorer, judging = (
        _judge(answered) if task.kind == "judged" else (strict_scorer(task, replies, reasoned), {})
    )
    try:
        strict = _apply(scorer, replies, STRICT_METRICS[task.kind])
    except UnreadableGold as error:
        raise UserError(f"{answered.path}: {error}. Are these replies to {task.id}? Check --task.") from None
    paper, notes = (
        (strict, []) if task.kind == "judged" and task.paper_rule else _paper(task, replies, reasoned)
    )

    if task.id in GROUPED_TASKS and not any(reply.group for reply in replies):
        notes.append("Its rows belong in groups that this file does not show, so intervals are too narrow.")

    leaked = set(header.leaked)
    rows = _scored_rows(answered, strict, paper, leaked)
    clean = [row.counts for row in rows if not row.leaked and row.score is not None]
    clean_tally = Tally.of(clean, [0] * len(clean)) if clean and any(row.leaked for row in rows) else None
    unparsed = sum(mark.answer is None for mark in strict.marks)
    result = TaskResult(
        **{
            name: getattr(task, name)
            for name in ("title", "benchmark", "language", "type", "kind", "headline")
        },
        subject_group=task.subject_group,
        split=header.split,
        n=len(replies),
        groups=len(set(_groups(replies))),
        unparsed=unparsed / len(replies),
        unparsed_rows=unparsed,
        unjudged_rows=sum(mark.score is None for mark in strict.marks),
        cut_prompts=sum(reply.prompt_cut for reply in replies),
        cut_replies=sum(reply.reply_cut for reply in replies),
        shots=(min(reply.shots for reply in replies), max(reply.shots for reply in replies)),
        strict=strict.scores,
        paper=paper.scores,
        paper_figure=touchstone_figure(task, paper.scores) if paper.scores else None,
        intervals={"strict": strict.intervals, "paper": paper.intervals},
        baseline=None if task.kind == "judged" else best_baseline(task, replies, strict.marks, scorer),
        confusion=_confusion(task, strict.marks),
        split_rows=header.split_rows,
        partial=header.partial,
        leaked_rows=sum(row.leaked for row in rows),
        clean={metric: clean_tally.value(metric) for metric in strict.scores} if clean_tally else {},
        not_comparable=task.not_comparable,
        notes=notes,
        signatures={"strict": strict.signatures, "paper": paper.signatures},
        task_digest=fingerprint([task.kind, task.language, task.headline, task.labels]),
        rows_digest=fingerprint(sorted((row.id, row.group or "", row.gold) for row in rows)),
        prompts_digest=fingerprint(sorted((reply.id, reply.prompt) for reply in replies)),
        replies_digest=digest_replies(replies),
        model=header.model,
        settings=header.settings,
        **judging,
    )
    return result, rows


def _require_gold(answered: Answered) -> None:
    """An entity task may have rows without entities, and a judge may need no reference."""
    blank = [reply.id for reply in answered.replies if not reply.gold.strip()]
    judged = answered.task.kind == "judged"
    if answered.header.split == "unanswered" or (len(blank) == len(answered.replies) and not judged):
        raise NotScorable("its rows have no gold answers")
    if blank and answered.task.kind not in ("entities", "judged"):
        raise UserError(
            f"{answered.path}: {len(blank):,} rows have no gold answer, the first being row {blank[0]}. "
            "Fill them in or remove them."
        )


def _groups(replies: Sequence[Reply]) -> list[tuple[bool, str]]:
    return group_keys([reply.id for reply in replies], [reply.group for reply in replies])


def _apply(scorer: Scorer, replies: list[Reply], metrics: Sequence[str]) -> _Protocol:
    marks = [scorer.mark(reply.reply, reply) for reply in replies]
    scored = [(mark, reply) for mark, reply in zip(marks, replies, strict=True) if mark.score is not None]
    tally = Tally.of([mark.counts for mark, _ in scored], _groups([reply for _, reply in scored]))
    scores = {metric: tally.value(metric) for metric in metrics}
    return _Protocol(marks, scorer.signatures, scores, intervals(tally, metrics))


def _paper(task: Task, replies: list[Reply], reasoned: bool) -> tuple[_Protocol, list[str]]:
    if task.paper_rule is None:
        return _Protocol(), []
    if task.paper_rule == "entity tags" and not all("tags" in reply.meta for reply in replies):
        return _Protocol(), ["The paper score needs the gold tags: pass --data."]
    if task.paper_rule == "relations by position" and not all(reply.prompt for reply in replies):
        return _Protocol(), ["The paper score needs each row's prompt, which this file lacks."]
    scorer = (
        fineval_scorer(task, reasoned) if task.paper_rule.startswith("fineval") else touchstone_scorer(task)
    )
    return _apply(scorer, replies, list(scorer.signatures)), []


def _judge(answered: Answered) -> tuple[Scorer, dict[str, Any]]:
    folder, replies = answered.path.parent, answered.replies
    stored = read_verdicts(folder, replies)
    if stored is None:
        raise NotScorable("it needs a judge: run `touchstone eval` with --judge")
    header, verdicts = stored
    if len(verdicts) < len(replies):
        raise NotScorable(f"only {len(verdicts)} of {len(replies)} replies are judged: run eval with --judge")
    if all(verdict.score is None for verdict in verdicts.values()):
        raise NotScorable(f"none of the judge's {len(verdicts)} verdicts could be read")

    def mark(text: str, row: Reply) -> Mark:
        points = verdicts[row.id].score
        if points is None:
            return Mark("no verdict", None, {}, row.gold)
        share = points / header.scale
        return Mark(f"{points:g} of {header.scale}", share, {"rows": 1, "judge_score": share}, row.gold)

    signature = f"mean share of {header.scale} points from {header.judge.get('name')}, over readable verdicts"
    judging = {"judge": header.judge, "error_kinds": error_counts(folder, replies) or {}}
    return Scorer(mark, {"judge_score": signature}), judging


def _scored_rows(
    answered: Answered, strict: _Protocol, paper: _Protocol, leaked: set[str]
) -> list[ScoredRow]:
    replies = answered.replies
    rows = [
        ScoredRow(
            id=reply.id,
            group=reply.group,
            answer=mark.answer,
            gold=mark.gold,
            score=mark.score,
            paper_answer=theirs.answer if theirs else None,
            paper_score=theirs.score if theirs else None,
            leaked=reply.id in leaked,
            counts=mark.counts,
        )
        for reply, mark, theirs in zip_longest(replies, strict.marks, paper.marks)
    ]
    if answered.task.kind == "judged":
        verdicts = read_verdicts(answered.path.parent, replies)
        errors = read_verdicts(answered.path.parent, replies, ERRORS_FILE)
        for row in rows:
            row.reason = verdicts[1][row.id].reason if verdicts else None
            error = errors[1].get(row.id) if errors else None
            row.error_kind = ERROR_KINDS[int(error.score) - 1] if error and error.score else None
    return rows


def _confusion(task: Task, marks: list[Mark]) -> Confusion | None:
    if task.kind not in ("label", "option"):
        return None
    cells = Counter((mark.gold, mark.answer or UNPARSED) for mark in marks)
    seen = {label for cell in cells for label in cell} - {UNPARSED}
    labels = [*task.labels, *sorted(seen - set(task.labels))]
    return Confusion(
        labels=labels, counts=[[cells[gold, said] for said in (*labels, UNPARSED)] for gold in labels]
    )
