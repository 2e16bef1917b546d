"""Another harness's replies, from any table with a row for each."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from touchstone_core.errors import MissingColumn, UserError, did_you_mean
from touchstone_core.formats.rows import Row, imported_tasks, load_rows
from touchstone_core.progress import say, warn
from touchstone_core.reading import read_records
from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.benchmarks import dataset_of
from touchstone_eval.kinds.label import label_named
from touchstone_eval.kinds.record import Answered, UnreadableGold
from touchstone_eval.prompts.reasoning import split_reasoning
from touchstone_eval.replies import RepliesHeader, Reply
from touchstone_eval.scoring.matching import candidate_rows
from touchstone_eval.task import Task

BACKEND = "predictions"
_LLAMAFACTORY = {"reply": "predict", "gold": "label", "prompt": "prompt"}
# The share of matched rows whose gold answers must bear out a label code or a row order.
_BORNE_OUT = 0.9


@dataclass(frozen=True)
class ReplyColumns:
    # The columns of the reply, the gold answer and the prompt, where they are not LlamaFactory's.
    columns: Mapping[str, str] = field(default_factory=dict)
    # The label that each of the file's codes stands for.
    labels: Mapping[str, str] = field(default_factory=dict)


def load_table(path: Path, task: Task, layout: ReplyColumns, model_name: str, data: Path | None) -> Answered:
    """A row's id is its place in the file, on which the `paper` protocol's seeded guesses depend."""
    replies = _with_reasoning_marked(_read(path, task, layout, gold_needed=data is None))
    rows = load_rows(data, task.id, "eval") if data and task.id in imported_tasks(data) else []
    has_prompts = len({reply.prompt for reply in replies}) > 1 or (len(replies) == 1 and replies[0].prompt)
    candidates = candidate_rows([reply.prompt for reply in replies], rows) if rows and has_prompts else []
    replies = _decoded(replies, task, layout.labels or _learned_codes(replies, candidates, task))
    if candidates:
        replies = _matched(
            replies, candidates, task, path, bool(layout.columns) and not task.answer_kind.is_class
        )
    elif data and not task.is_own and not (rows and "tags" in rows[0].meta):
        why = "it has no prompts (--columns prompt=NAME)" if rows else f"{data} has no {task.id} rows"
        warn(f"The rows of {path} are not matched to the benchmark's: {why}.")
    if rows and "tags" in rows[0].meta and not any("tags" in reply.meta for reply in replies):
        replies = _tagged_in_order(replies, rows, task, path)

    # LlamaFactory writes a gold answer for every row, so there a blank one is damage, which scoring refuses.
    keeps_blank = not layout.columns or task.answer_kind.gold_may_be_empty
    kept = [reply for reply in replies if keeps_blank or reply.gold.strip()] or replies
    lacks = f"rows without a gold answer are left out: {len(replies) - len(kept):,}"
    if len(kept) < len(replies):
        warn(f"{path}: {lacks}.")
    matched = any("benchmark_id" in reply.meta for reply in kept)
    return _answered(
        task, kept, path, model_name, len(rows) * matched, lacks if len(kept) < len(replies) else None
    )


def _answered(
    task: Task,
    replies: list[Reply],
    path: Path,
    name: str = "",
    split_rows: int = 0,
    partial: str | None = None,
) -> Answered:
    header = RepliesHeader(
        task=task.id,
        definition=task.model_dump(mode="json") if task.is_own else None,
        split="eval",
        row_ids=[reply.id for reply in replies],
        split_rows=max(split_rows, len(replies)),
        partial=partial,
        model={"name": name, "backend": BACKEND},
        settings={},
    )
    return Answered(task, header, replies, path)


def _read(path: Path, task: Task, layout: ReplyColumns, gold_needed: bool) -> list[Reply]:
    if unknown := [key for key in layout.columns if key not in _LLAMAFACTORY]:
        raise UserError(f"--columns has no key '{unknown[0]}'. Its keys are {', '.join(_LLAMAFACTORY)}.")
    names = {**_LLAMAFACTORY, **layout.columns}
    # A column that happens to be called `label` need not hold gold answers.
    reads_gold = gold_needed or "gold" in layout.columns or not layout.columns
    required = {"reply", *layout.columns, *(["gold"] if reads_gold else [])}
    replies: list[Reply] = []
    in_prompt = dataset_of(task).grouping.in_prompt
    try:
        for number, record in enumerate(
            read_records(path, [names[key] for key in names if key in required]), 1
        ):
            prompt = record.text(names["prompt"], "")
            shared = in_prompt.search(prompt) if in_prompt else None
            replies.append(
                Reply(
                    id=str(number),
                    prompt=prompt,
                    reply=record.text(names["reply"], "" if layout.columns else None),
                    gold=record.text(names["gold"], "") if reads_gold else "",
                    group=fingerprint(shared[1]) if shared else None,
                )
            )
    except UserError as error:
        if replies or not (isinstance(error, MissingColumn) or "the row has no" in str(error)):
            raise
        problem = str(error).removesuffix(" Add or rename it.")
        raise UserError(
            f"{problem} Name the file's own with --columns reply=NAME,gold=NAME,prompt=NAME."
        ) from None
    if not replies:
        raise UserError(f"{path} has no rows.")
    return replies


def _with_reasoning_marked(replies: list[Reply]) -> list[Reply]:
    """Where a chat template opened every thought, a reply that never closes it is reasoning throughout."""
    thoughts = [split_reasoning(reply.reply, opened=False, cut=False) for reply in replies]
    closed = sum(thought is not None and not thought.marked for thought in thoughts)
    opened = [reply.prompt.rstrip().endswith("<think>") for reply in replies]
    return [
        reply.model_copy(update={"reply": f"<think>{reply.reply}"})
        if closed and thought is None and (by_prompt or 2 * closed > len(replies))
        else reply
        for reply, thought, by_prompt in zip(replies, thoughts, opened, strict=True)
    ]


def _code(cell: str) -> str:
    # A column of whole numbers with a gap in it comes back from pandas as 1.0.
    return re.sub(r"(?<=\d)\.0$", "", unicodedata.normalize("NFKC", cell).strip()).casefold()


def _learned_codes(replies: list[Reply], candidates: list[list[Row]], task: Task) -> dict[str, str]:
    """Codes that are no labels of the task stand for what the benchmark has in the same rows."""
    codes = {_code(reply.gold) for reply in replies} - {""}
    if not task.answer_kind.is_class or any(label_named(task, code) for code in codes):
        return {}
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    for reply, rows in zip(replies, candidates, strict=False):
        seen[_code(reply.gold)].update(row.output for row in rows[:1])
    tops = {code: seen[code].most_common(1)[0] for code in sorted(codes) if seen[code]}
    learned = {
        code: label for code, (label, times) in tops.items() if times >= _BORNE_OUT * seen[code].total()
    }
    if not codes or len(set(learned.values())) < len(codes):
        return {}
    say(f"Label codes, from the rows that match: {', '.join(f'{k}={v}' for k, v in learned.items())}.")
    return learned


def _decoded(replies: list[Reply], task: Task, codes: Mapping[str, str]) -> list[Reply]:
    labels = {}
    for code, name in codes.items():
        if not (label := label_named(task, name)):
            known = did_you_mean(name, list(task.labels)) if task.labels else "It has none."
            raise UserError(f"--labels: '{name}' is not a label of {task.id}. {known}")
        labels[_code(str(code))] = label
    for reply in replies if labels else ():
        reply.gold = labels.get(_code(reply.gold), reply.gold)
        reply.reply = labels.get(_code(reply.reply), reply.reply)
    return replies


def _gold_reader(task: Task, replies: list[Reply], path: Path) -> Callable[[str], str | None]:
    """What `strict` reads in a gold answer, by which two spellings of one agree."""
    if task.answer_kind.is_prose:
        return lambda gold: " ".join(gold.split())
    mark = task.answer_kind.scorer(_answered(task, replies, path)).mark

    @cache
    def read(gold: str) -> str | None:
        try:
            return mark("", Reply(id="", prompt="", reply="", gold=gold)).gold
        except UnreadableGold:
            return None

    return read


def _matched(
    replies: list[Reply], candidates: list[list[Row]], task: Task, path: Path, replaces_gold: bool
) -> list[Reply]:
    """A matched row takes the benchmark's input and group. With another gold answer it is another row,
    unless it `replaces_gold`: harnesses round a number or word a reference in their own ways."""
    read = _gold_reader(task, replies, path)
    used: Counter[str] = Counter()
    for reply, rows in zip(replies, candidates, strict=True):
        gold = read(reply.gold)
        row = min(rows, key=lambda row: (read(row.output) != gold, used[row.id]), default=None)
        differs = row is not None and bool(reply.gold.strip()) and read(row.output) != gold
        if row is None or (differs and not replaces_gold):
            reply.meta = {"unmatched": True}
            continue
        used[row.id] += 1
        reply.input, reply.group, reply.meta = row.input, row.group, {**row.meta, "benchmark_id": row.id}
        reply.meta |= {"gold_in_file": reply.gold} if differs else {}
        reply.gold = reply.gold if read(row.output) == gold else row.output
    found = sum(map(bool, candidates))
    if task.answer_kind.is_class and found - used.total() > max(3, 0.3 * found):
        warn(
            f"{path}: {found - used.total():,} of the {found:,} rows whose text is the benchmark's have "
            "another gold answer. If its codes mean something else, say so with --labels CODE=LABEL,..."
        )
    say(f"{task.id}: {used.total():,} of {len(replies):,} rows match the benchmark's.")
    return replies


def _tagged_in_order(replies: list[Reply], rows: list[Row], task: Task, path: Path) -> list[Reply]:
    """Without prompts that match, tags go by row order. Rows in another order would silently score near 0."""
    read, pairs = _gold_reader(task, replies, path), list(zip(replies, rows, strict=False))
    alike = sum(read(reply.gold) == read(row.output) for reply, row in pairs)
    if len(replies) > len(rows) or alike < _BORNE_OUT * len(replies):
        raise UserError(
            f"{path} does not follow the {task.id} rows of --data: it has {len(replies):,} rows against "
            f"{len(rows):,}, and {alike:,} gold answers agree in order. "
            "Without --data, `strict` is still scored."
        )
    return [reply.model_copy(update={"input": row.input, "meta": row.meta}) for reply, row in pairs]
