"""Scores one task's replies under both protocols."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import TypeVar

from touchstone_core.errors import UserError
from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.benchmarks import dataset_of
from touchstone_eval.gold_bits import GoldBits, bits_per_byte, read_gold_bits
from touchstone_eval.kinds.record import Answered, Mark, NotScorable, Scorer, UnreadableGold
from touchstone_eval.prompts.reasoning import split_reasoning
from touchstone_eval.replies import Reply
from touchstone_eval.results import (
    UNPARSED,
    Baseline,
    Confusion,
    Interval,
    ScoredRow,
    ScoredSample,
    SubjectScore,
    TaskResult,
    digest_replies,
)
from touchstone_eval.row_digests import row_digests
from touchstone_eval.scoring.programs import failed_programs, program_notes, scored_programs, with_results
from touchstone_eval.scoring.samples import join_samples, vote_signatures
from touchstone_eval.statistics.bootstrap import intervals
from touchstone_eval.statistics.metrics import Tally, group_keys
from touchstone_eval.task import SCORING_KEYS, Task

_Item = TypeVar("_Item")


@dataclass
class _Protocol:
    """One protocol's marks for a task, and the scores that follow from them."""

    # A mark for each reply, and one for each row, which joins those of its samples.
    of_replies: list[Mark] = field(default_factory=list)
    of_rows: list[Mark] = field(default_factory=list)
    signatures: dict[str, str] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    intervals: dict[str, Interval] = field(default_factory=dict)
    figure: list[str] = field(default_factory=list)


def score_task(answered: Answered) -> tuple[TaskResult, list[ScoredRow]]:
    task, header, replies = answered.task, answered.header, answered.replies
    kind, asked = task.answer_kind, replies[:: header.samples]
    _require_gold(answered)
    answered = with_results(answered)
    scorer = kind.scorer(answered)
    try:
        strict = _apply(scorer, answered, kind.metrics, vote=header.samples > 1 and not kind.is_prose)
    except UnreadableGold as error:
        codes = ", or say what its codes mean with --labels CODE=LABEL" if kind.is_class else ""
        raise UserError(
            f"{answered.path}: {error}. Are these replies to {task.id}? Check --task{codes}."
        ) from None
    paper, notes = _paper(answered)
    notes += _notes(answered, has_paper=bool(paper.scores)) + program_notes(answered)
    gold_bits = read_gold_bits(answered.path.parent, header)
    notes += _gold_bits_notes(answered, len(gold_bits))

    rows = _scored_rows(answered, strict, paper, gold_bits)
    clean = [row.counts for row in rows if not row.leaked and row.score is not None]
    clean_tally = Tally.of(clean, [0] * len(clean)) if clean and any(row.leaked for row in rows) else None
    baselines = kind.baselines(task, asked, strict.of_rows, scorer)
    best = max(baselines, key=lambda baseline: baseline[1], default=None)
    figure = paper.figure
    own_rules = list(task.model_dump(include=set(SCORING_KEYS)).items()) if task.is_own else []
    ruled = any(mark.rule for mark in strict.of_replies)
    result = TaskResult(
        **{
            name: getattr(task, name)
            for name in ("title", "benchmark", "language", "type", "kind", "headline")
        },
        subject_group=task.subject_group,
        split=header.split,
        n=len(rows),
        samples=header.samples,
        groups=len(set(_groups(asked))),
        unparsed=fmean(mark.answer is None for mark in strict.of_replies),
        unparsed_rows=sum(row.answer is None for row in rows),
        inferred=fmean(mark.inferred for mark in strict.of_replies) if ruled else None,
        inferred_rows=sum(row.inferred for row in rows),
        unjudged_rows=sum(row.score is None for row in rows),
        unmatched_rows=sum(row.unmatched for row in rows),
        filtered_rows=sum(row.filtered for row in rows),
        cut_prompts=sum(reply.prompt_cut for reply in asked),
        cut_replies=sum(reply.reply_cut for reply in replies),
        cut_reasoning=sum(reply.reasoning_cut for reply in replies),
        failed_programs=failed_programs(answered),
        shots=(min(reply.shots for reply in replies), max(reply.shots for reply in replies)),
        strict=strict.scores,
        paper=paper.scores,
        paper_figure=sum(paper.scores[metric] for metric in figure) / len(figure) if figure else None,
        paper_figure_metrics=figure,
        intervals={"strict": strict.intervals, "paper": paper.intervals},
        baseline=Baseline(name=best[0], value=round(best[1], 12)) if best else None,
        bits_per_byte=bits_per_byte(gold_bits.values()),
        confusion=_confusion(task, strict.of_rows) if kind.is_class else None,
        subjects=_subjects(asked, strict.of_rows),
        split_rows=header.split_rows,
        partial=header.partial,
        leaked_rows=sum(row.leaked for row in rows),
        clean={metric: clean_tally.value(metric) for metric in strict.scores} if clean_tally else {},
        not_comparable=task.not_comparable,
        notes=notes,
        signatures={"strict": strict.signatures, "paper": paper.signatures},
        task_digest=fingerprint([task.kind, task.language, task.headline, task.labels, *own_rules]),
        rows_digest=fingerprint(sorted((row.id, row.group or "", row.gold) for row in rows)),
        prompts_digest=fingerprint(sorted((reply.id, reply.prompt) for reply in asked)),
        replies_digest=digest_replies(replies),
        model=header.model,
        settings=header.settings,
        **scorer.details,
    )
    return result, rows


def strict_marks(answered: Answered) -> list[Mark]:
    """The mark of each reply, as `score_task` gives it, without the task's figures."""
    answered = with_results(answered)
    scorer = answered.task.answer_kind.scorer(answered)
    return [_mark(scorer, reply, answered) for reply in answered.replies]


def _require_gold(answered: Answered) -> None:
    """An entity task may have rows without entities, and a judge may need no reference."""
    kind, rows = answered.task.answer_kind, answered.replies[:: answered.header.samples]
    blank = [row.id for row in rows if not row.gold.strip()]
    if answered.header.split == "unanswered" or (len(blank) == len(rows) and not kind.judged):
        raise NotScorable("its rows have no gold answers")
    if blank and not (kind.gold_may_be_empty or kind.judged):
        raise UserError(
            f"{answered.path}: {len(blank):,} rows have no gold answer, the first being row {blank[0]}. "
            "Fill them in or remove them."
        )


def _notes(answered: Answered, has_paper: bool) -> list[str]:
    replies = answered.replies
    ungrouped = dataset_of(answered.task).grouping.in_prompt and not any(reply.group for reply in replies)
    replaced = sum("gold_in_file" in reply.meta for reply in replies)
    thinking = has_paper and sum(bool(split_reasoning(r.reply, opened=False, cut=False)) for r in replies)
    notes = {
        "Its rows belong in groups that this file does not show, so intervals are too narrow.": ungrouped,
        f"{replaced:,} rows are scored by the benchmark's gold answer, as the file has another.": replaced,
        f"{thinking:,} replies hold reasoning. Strict skips it; the authors' scorer reads it too.": thinking,
    }
    return [note for note, applies in notes.items() if applies]


def _gold_bits_notes(answered: Answered, measured: int) -> list[str]:
    header = answered.header
    # Another harness's replies have no setup, and nobody looks for likelihoods in them.
    if not (dataset_of(answered.task).gold_text and header.setup) or measured == len(header.row_ids):
        return []
    if not measured:
        return [
            "No bits per byte. They need the transformers or vllm backend, a context that holds the gold "
            "answers, and data imported by this release."
        ]
    return [f"Bits per byte cover {measured:,} rows. The others' gold answers are empty or do not fit."]


def _groups(rows: Sequence[Reply]) -> list[tuple[bool, str]]:
    return group_keys([row.id for row in rows], [row.group for row in rows])


def _by_row(items: list[_Item], samples: int) -> list[list[_Item]]:
    return [items[start : start + samples] for start in range(0, len(items), samples)]


def _apply(scorer: Scorer, answered: Answered, metrics: Sequence[str], vote: bool = False) -> _Protocol:
    samples = answered.header.samples
    of_replies = [_mark(scorer, reply, answered) for reply in answered.replies]
    of_rows = [join_samples(marks, vote) for marks in _by_row(of_replies, samples)]
    groups = _groups(answered.replies[::samples])
    scored = [(mark, group) for mark, group in zip(of_rows, groups, strict=True) if mark.score is not None]
    tally = Tally.of([mark.counts for mark, _ in scored], [group for _, group in scored])
    voted = vote_signatures(samples) if vote else {}
    scores = {metric: tally.value(metric) for metric in (*metrics, *voted)}
    figure = list(scorer.figure or metrics)
    return _Protocol(of_replies, of_rows, scorer.signatures | voted, scores, intervals(tally, scores), figure)


def _mark(scorer: Scorer, reply: Reply, answered: Answered) -> Mark:
    """An answer that never came is wrong, even where an empty reply or a scorer's guess would be right."""
    outcome = answered.outcome(reply)
    if not (reply.filtered or reply.reasoning_cut or (outcome and outcome.cause)):
        return scorer.mark(reply.reply, reply)
    mark = scorer.mark("", reply)
    earned = [name for name in mark.counts if name in scorer.signatures or name.startswith("hit:")]
    return replace(mark, answer=None, score=0.0, counts=mark.counts | dict.fromkeys(earned, 0.0))


def _paper(answered: Answered) -> tuple[_Protocol, list[str]]:
    official = dataset_of(answered.task).official_scorer
    if official is None:
        return _Protocol(), []
    scorer = official(answered)
    if isinstance(scorer, str):
        return _Protocol(), [scorer]
    return _apply(scorer, answered, list(scorer.signatures)), []


def _scored_rows(
    answered: Answered, strict: _Protocol, paper: _Protocol, gold_bits: dict[str, GoldBits]
) -> list[ScoredRow]:
    samples, leaked = answered.header.samples, set(answered.header.leaked)
    rows = []
    for replies, marks, mark, theirs, (content, prompt) in zip(
        _by_row(answered.replies, samples),
        _by_row(strict.of_replies, samples),
        strict.of_rows,
        paper.of_rows or [Mark(None, None, {})] * len(strict.of_rows),
        row_digests(answered.replies[::samples]),
        strict=True,
    ):
        first, gold = replies[0], gold_bits.get(replies[0].id)
        rows.append(
            ScoredRow(
                id=first.id,
                benchmark_id=first.meta.get("benchmark_id"),
                group=first.group,
                content_digest=content,
                prompt_digest=prompt,
                answer=mark.answer,
                rule=mark.rule,
                inferred=mark.inferred,
                gold=mark.gold,
                score=mark.score,
                samples=[ScoredSample(answer=m.answer, score=m.score) for m in marks] if samples > 1 else [],
                programs=scored_programs(answered, replies),
                paper_answer=theirs.answer,
                paper_score=theirs.score,
                reason=mark.reason,
                error_kind=mark.error_kind,
                leaked=first.id in leaked,
                unmatched=bool(first.meta.get("unmatched")),
                filtered=any(reply.filtered for reply in replies),
                gold_bits=gold.bits if gold else None,
                gold_bytes=gold.bytes if gold else None,
                counts=mark.counts,
                paper_counts=theirs.counts,
            )
        )
    return rows


def _subjects(rows: Sequence[Reply], marks: Sequence[Mark]) -> dict[str, SubjectScore]:
    scores = defaultdict(list)
    for row, mark in zip(rows, marks, strict=True):
        if "subject" in row.meta and mark.score is not None:
            scores[row.meta["subject"]].append(mark.score)
    return {subject: SubjectScore(n=len(each), strict=fmean(each)) for subject, each in scores.items()}


def _confusion(task: Task, marks: list[Mark]) -> Confusion:
    cells = Counter((mark.gold, mark.answer or UNPARSED) for mark in marks)
    seen = {label for cell in cells for label in cell} - {UNPARSED}
    labels = [*task.labels, *sorted(seen - set(task.labels))]
    return Confusion(
        labels=labels, counts=[[cells[gold, said] for said in (*labels, UNPARSED)] for gold in labels]
    )
