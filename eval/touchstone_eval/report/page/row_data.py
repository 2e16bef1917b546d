"""The row browser's data, packed so that the page stays small and opens only what it shows.

`index` holds every row's flags, which is all that filtering needs. `prompts-<task>` holds a task's prompts
once for all models, and `replies-<model>-<task>` the rest. Each is JSON, gzipped, in Base64.
"""

import base64
import gzip
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from touchstone_core.errors import UserError
from touchstone_core.progress import progress, warn
from touchstone_core.store.atomic import encode_json
from touchstone_eval.replies import Reply
from touchstone_eval.report.contrasts import Contrast
from touchstone_eval.report.scores import all_tasks, task_title
from touchstone_eval.report.sources import ScoredModel, Sources
from touchstone_eval.results import ScoredRow, ScoredSample, load_scored_samples
from touchstone_eval.statistics.pairing import pair_rows

# The page holds the rows of this many models, and of more while all rows together stay within the budget.
FEWEST_MODELS = 6
ROW_BUDGET = 300_000
# Characters for one task's prompts, and for one model's replies to it.
PROMPT_BUDGET = 8_000_000
REPLY_BUDGET = 2_000_000
_SHORTEST_TEXT = 400
_FLAGS: dict[str, Callable[[list[Reply], ScoredRow], bool]] = {
    "wrong": lambda _, row: row.score is not None and not row.correct,
    "unparsed": lambda _, row: _is_unparsed(row),
    "inferred": lambda _, row: row.inferred,
    "promptCut": lambda samples, _: any(reply.prompt_cut for reply in samples),
    "replyCut": lambda samples, _: any(reply.reply_cut for reply in samples),
    "filtered": lambda _, row: row.filtered,
    "programFailed": lambda _, row: any(program.cause for program in row.programs),
    "differ": lambda _, row: row.protocols_differ,
    "leaked": lambda _, row: row.leaked,
    "unjudged": lambda _, row: row.score is None,
    "unmatched": lambda _, row: row.unmatched,
}

# Each scored row of a task, with its replies.
RowsWithReplies = list[tuple[list[Reply], ScoredRow]]


@dataclass
class RowData:
    packs: dict[str, str] = field(default_factory=dict)
    # The (model, task) pairs that the browser holds.
    held: set[tuple[str, str]] = field(default_factory=set)
    # By model: how often each (task, place of its first row, reply) had no readable answer.
    unparsed: dict[str, Counter[tuple[str, int, str]]] = field(default_factory=dict)
    # By model and task: the rows with a cut reply, which with several samples are fewer than those replies.
    cut_rows: dict[tuple[str, str], int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # Tasks in which some model's rows could be paired with another's only by line.
    by_line: set[str] = field(default_factory=set)


def browsable(sources: Sources) -> list[ScoredModel]:
    for most in range(len(sources.models), FEWEST_MODELS, -1):
        models = sources.foremost(most)
        if sum(task.n * task.samples for m in models for task in m.results.tasks.values()) <= ROW_BUDGET:
            return models
    return sources.foremost(FEWEST_MODELS)


def pack_rows(sources: Sources, contrasts: Sequence[Contrast]) -> RowData:
    models = browsable(sources)
    tasks = all_tasks(models)
    data = RowData(unparsed={model.name: Counter() for model in models})
    flags: dict[ScoredModel, dict[str, list[int]]] = {model: {} for model in models}
    shortened = set()
    with progress("Packing rows", len(tasks), quiet_when_quick=True) as advance:
        for task_number, id in enumerate(tasks):
            loaded = {m: rows for m in models if id in m.results.tasks and (rows := _load(m, id, data))}
            if _pack_task(data, id, task_number, models, loaded):
                shortened.add(id)
            for model, rows in loaded.items():
                flips = [_flips(contrast, id) for contrast in contrasts if contrast.candidate is model]
                flags[model][id] = [_flags(samples, row, flips) for samples, row in rows]
                data.cut_rows[model.name, id] = sum(_FLAGS["replyCut"](*row) for row in rows)
                data.held.add((model.name, id))
            advance(1, id)
    if not data.held:
        return data
    data.packs["index"] = _pack(
        {
            "flags": list(_FLAGS),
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
    if data.by_line:
        data.notes.append(
            f"In {', '.join(sorted(data.by_line))}, a file has no prompts, so its rows are paired with the "
            "other models' by line. Their gold answers all agree."
        )
    if shortened:
        data.notes.append(
            f"The longest texts of {', '.join(sorted(shortened))} are shown without their middles. "
            "The task's replies.jsonl has them whole."
        )
    return data


def _load(model: ScoredModel, id: str, data: RowData) -> RowsWithReplies:
    try:
        return load_scored_samples(model.folder, id, model.results)
    except (UserError, FileNotFoundError) as error:
        warn(f"The report lacks the rows of {id} for {model.name}: {error}")
        data.notes.append(f"The rows of {id} for {model.name} are missing or do not match its scores.")
        return []


def _pack_task(
    data: RowData,
    id: str,
    task_number: int,
    models: list[ScoredModel],
    loaded: dict[ScoredModel, RowsWithReplies],
) -> bool:
    """Returns whether any text had to be shortened."""
    questions: dict[tuple[str, str], int] = {}
    shortened = False
    partners = _partners(data, id, [[row for _, row in rows] for rows in loaded.values()])
    for (model, rows), numbers in zip(loaded.items(), partners, strict=True):
        whole = [text for samples, _ in rows for reply in samples for text in _texts(reply)]
        whole += [each.program for _, row in rows for each in row.programs]
        shown = dict(zip(whole, within_budget(whole, REPLY_BUDGET), strict=True))
        shortened |= any(text != short for text, short in shown.items())
        first_places: dict[str, int] = {}
        records = []
        for place, (samples, row) in enumerate(rows):
            first, same_as = samples[0], None
            if _is_unparsed(row):
                same_as = first_places.setdefault(first.reply, place)
                data.unparsed[model.name][id, same_as, first.reply] += 1
            readings = row.samples or [ScoredSample(answer=row.answer, score=row.score)]
            records.append(
                {
                    "id": row.id,
                    "question": questions.setdefault((first.prompt, first.gold), len(questions)),
                    "partners": numbers[place],
                    "sameReplyAs": same_as,
                    "samples": [_sample(*pair, shown) for pair in zip(samples, readings, strict=True)],
                    "programs": [[shown[p.program], p.result, p.cause, p.error] for p in row.programs],
                    "answer": _or_same(row.answer, first.reply.strip()),
                    "rule": row.rule,
                    "gold": _or_same(row.gold, first.gold.strip()),
                    "score": _rounded(row.score),
                    "paperAnswer": _or_same(row.paper_answer, first.reply),
                    "paperScore": _rounded(row.paper_score),
                    "reason": row.reason,
                    "errorKind": row.error_kind,
                }
            )
        by_field = {name: [record[name] for record in records] for name in records[0]}
        data.packs[f"replies-{models.index(model)}-{task_number}"] = _pack(by_field)
    if questions:
        prompts, golds = map(list, zip(*questions, strict=True))
        texts = within_budget(prompts, PROMPT_BUDGET)
        shortened |= texts != prompts
        data.packs[f"prompts-{task_number}"] = _pack({"prompt": texts, "gold": golds})
    return shortened


def _partners(data: RowData, id: str, by_model: list[list[ScoredRow]]) -> list[dict[int, int]]:
    """For each model, from a row's place to a number that its partners in the other models have too."""
    numbered: list[dict[int, int]] = []
    unused = count()
    for rows in by_model:
        numbers: dict[int, int] = {}
        for earlier, theirs in zip(by_model, numbered, strict=False):
            if len(numbers) == len(rows):
                break
            pairing, taken = pair_rows(rows, earlier), set(numbers.values())
            found = {ours: theirs[at] for ours, at in pairing.places.items() if theirs[at] not in taken}
            numbers = found | numbers
            if pairing.by_line and found:
                data.by_line.add(id)
        numbered.append({place: next(unused) for place in range(len(rows))} | numbers)
    return numbered


def _texts(reply: Reply) -> list[str]:
    turns = (text for turn in reply.earlier_turns for text in (turn.asked, turn.reply))
    return [reply.reply, reply.reasoning, *turns]


def _sample(reply: Reply, reading: ScoredSample, shown: dict[str, str]) -> list[object]:
    turns = [[shown[turn.asked], shown[turn.reply]] for turn in reply.earlier_turns]
    answer = _or_same(reading.answer, reply.reply.strip())
    return [shown[reply.reply], answer, _rounded(reading.score), shown[reply.reasoning], turns]


def _or_same(value: str | None, source: str) -> str | bool | None:
    """A summary is its own answer, which need not be stored twice."""
    return True if value and value == source else value


def _rounded(score: float | None) -> float | None:
    return score and round(score, 4)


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
    if difference is None:
        return set(), set()
    own_id = difference.ids_in_b.get
    return {own_id(row, row) for row in difference.fixed}, {own_id(row, row) for row in difference.broken}


def _flags(samples: list[Reply], row: ScoredRow, flips: list[tuple[set[str], set[str]]]) -> int:
    """A bit for each of _FLAGS; then, for each model compared with, one for fixed and one for broken."""
    bits = [holds(samples, row) for holds in _FLAGS.values()] + [
        row.id in ids for pair in flips for ids in pair
    ]
    return sum(1 << position for position, bit in enumerate(bits) if bit)


def _pack(value: Any) -> str:
    return base64.b64encode(gzip.compress(encode_json(value), compresslevel=6, mtime=0)).decode()
