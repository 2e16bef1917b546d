"""The row browser's data, packed so that the page stays small and opens only what it shows.

`index` holds every row's flags, which is all that filtering needs. `prompts-<task>` holds a task's prompts
once for all models, and `replies-<model>-<task>` the rest. Each is JSON, gzipped, in Base64.
"""

import base64
import gzip
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from touchstone_core.errors import UserError
from touchstone_core.progress import progress, warn
from touchstone_core.store.atomic import encode_json
from touchstone_eval.replies import Reply
from touchstone_eval.report.contrasts import Contrast
from touchstone_eval.report.scores import all_tasks, task_title
from touchstone_eval.report.sources import ScoredModel, Sources
from touchstone_eval.results import ScoredRow, load_scored_replies

MOST_MODELS = 6
# Characters for one task's prompts, and for one model's replies to it.
PROMPT_BUDGET = 8_000_000
REPLY_BUDGET = 2_000_000
_SHORTEST_TEXT = 400
_FLAGS = ("wrong", "unparsed", "promptCut", "replyCut", "differ", "leaked", "unjudged")


@dataclass
class RowData:
    packs: dict[str, str] = field(default_factory=dict)
    # The (model, task) pairs that the browser holds.
    held: set[tuple[str, str]] = field(default_factory=set)
    # By model: how often each (task, reply) had no readable answer.
    unparsed: dict[str, Counter[tuple[str, str]]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def pack_rows(sources: Sources, contrasts: Sequence[Contrast]) -> RowData:
    models = sources.foremost(MOST_MODELS)
    tasks = all_tasks(models)
    data = RowData(unparsed={model.name: Counter() for model in models})
    flags: dict[ScoredModel, dict[str, list[int]]] = {model: {} for model in models}
    shortened = set()
    with progress("Packing rows", len(tasks), quiet_when_quick=True) as advance:
        for task_number, id in enumerate(tasks):
            loaded = {m: rows for m in models if id in m.results.tasks and (rows := _load(m, id, data))}
            if _pack_task(data, task_number, models, loaded):
                shortened.add(id)
            for model, rows in loaded.items():
                flips = [_flips(contrast, id) for contrast in contrasts if contrast.candidate is model]
                flags[model][id] = [_flags(reply, row, flips) for reply, row in rows]
                data.unparsed[model.name].update((id, r.reply) for r, row in rows if _is_unparsed(row))
                data.held.add((model.name, id))
            advance(1, id)
    if not data.held:
        return data
    data.packs["index"] = _pack(
        {
            "flags": _FLAGS,
            "first": next((models.index(c.candidate) for c in contrasts if c.candidate in models), 0),
            "tasks": [
                {"id": id, "title": task_title(id, t), "language": t.language} for id, t in tasks.items()
            ],
            "models": [
                {
                    "name": model.name,
                    "against": [c.reference.name for c in contrasts if c.candidate is model],
                    "flags": [flags[model].get(id, []) for id in tasks],
                }
                for model in models
            ],
        }
    )
    if len(models) < len(sources.models) or any(len(r.scored) > len(r.milestones) for r in sources.runs):
        data.notes.append(
            f"To keep the page small, it holds the rows of {', '.join(model.name for model in models)} only. "
            "For another model or checkpoint, run touchstone report on its results folder."
        )
    if shortened:
        data.notes.append(
            f"The longest texts of {', '.join(sorted(shortened))} are shown without their middles. "
            "The task's replies.jsonl has them whole."
        )
    return data


def _load(model: ScoredModel, id: str, data: RowData) -> list[tuple[Reply, ScoredRow]]:
    try:
        return load_scored_replies(model.folder, id, model.results)
    except (UserError, FileNotFoundError) as error:
        warn(f"The report lacks the rows of {id} for {model.name}: {error}")
        data.notes.append(f"The rows of {id} for {model.name} are missing or do not match its scores.")
        return []


def _pack_task(
    data: RowData,
    task_number: int,
    models: list[ScoredModel],
    loaded: dict[ScoredModel, list[tuple[Reply, ScoredRow]]],
) -> bool:
    """Returns whether any text had to be shortened."""
    questions: dict[tuple[str, str, str], int] = {}
    shortened = False
    for model, rows in loaded.items():
        whole = [reply.reply for reply, _ in rows]
        texts = within_budget(whole, REPLY_BUDGET)
        shortened |= texts != whole
        records = [
            {
                "question": questions.setdefault((reply.id, reply.prompt, reply.gold), len(questions)),
                "reply": text,
                # A summary is its own answer, which need not be stored twice.
                "answer": True if row.answer and row.answer == reply.reply.strip() else row.answer,
                "gold": True if row.gold == reply.gold.strip() else row.gold,
                "score": row.score and round(row.score, 4),
                "paperAnswer": True if row.paper_answer == reply.reply else row.paper_answer,
                "paperScore": row.paper_score and round(row.paper_score, 4),
                "reason": row.reason,
                "errorKind": row.error_kind,
            }
            for (reply, row), text in zip(rows, texts, strict=True)
        ]
        by_field = {name: [record[name] for record in records] for name in records[0]}
        data.packs[f"replies-{models.index(model)}-{task_number}"] = _pack(by_field)
    if questions:
        ids, prompts, golds = map(list, zip(*questions, strict=True))
        texts = within_budget(prompts, PROMPT_BUDGET)
        shortened |= texts != prompts
        data.packs[f"prompts-{task_number}"] = _pack({"id": ids, "prompt": texts, "gold": golds})
    return shortened


def within_budget(texts: list[str], budget: int) -> list[str]:
    """Take the middle out of the longest texts, all to one length, until the total fits."""
    remaining = budget
    for shorter, length in enumerate(sorted(map(len, texts))):
        limit = max(remaining // (len(texts) - shorter), _SHORTEST_TEXT)
        if length > limit:
            return [_without_middle(text, limit // 2) if len(text) > limit else text for text in texts]
        remaining -= length
    return texts


def _without_middle(text: str, end: int) -> str:
    return f"{text[:end]}\n[… {len(text) - 2 * end:,} characters left out of this page …]\n{text[-end:]}"


def _is_unparsed(row: ScoredRow) -> bool:
    return row.answer is None and row.score is not None


def _flips(contrast: Contrast, id: str) -> tuple[set[str], set[str]]:
    difference = None if isinstance(contrast.outcome, str) else contrast.outcome.tasks.get(id)
    return (set(difference.fixed), set(difference.broken)) if difference else (set(), set())


def _flags(reply: Reply, row: ScoredRow, flips: list[tuple[set[str], set[str]]]) -> int:
    """A bit for each of _FLAGS; then, for each model compared with, one for fixed and one for broken."""
    bits = [
        row.score is not None and not row.correct,
        _is_unparsed(row),
        reply.prompt_cut,
        reply.reply_cut,
        row.protocols_differ,
        row.leaked,
        row.score is None,
        *(row.id in ids for pair in flips for ids in pair),
    ]
    return sum(1 << position for position, bit in enumerate(bits) if bit)


def _pack(value: Any) -> str:
    return base64.b64encode(gzip.compress(encode_json(value), compresslevel=6, mtime=0)).decode()
