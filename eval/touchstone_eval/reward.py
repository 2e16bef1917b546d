"""`strict` as a reward for reinforcement learning: 1 for a wholly right reply, and 0 for any other."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from touchstone_core.errors import UserError
from touchstone_eval.benchmarks import get_task
from touchstone_eval.extract.cleaning import without_thinking
from touchstone_eval.kinds.record import Answered, Mark
from touchstone_eval.replies import RepliesHeader, Reply
from touchstone_eval.scoring.one_task import strict_marks
from touchstone_eval.scoring.programs import with_results
from touchstone_eval.solvers import solver_for
from touchstone_eval.task import Task

# In letters and digits beyond the answer's own, which often stands in the prompt.
_SHORTEST_ECHO = 12
_ELSE = r"(?:(?:or |but )?(?:maybe|perhaps|possibly)|or|(?:but|though) it (?:could|might|may)(?: also)? be)"
_ELSE_ZH = r"或者?是?|还是|但?也可能是"
_SENTENCE_END = re.compile(rf"(?i)(?:\n|[.!?] |[。！？])\s*(?!{_ELSE}\b|{_ELSE_ZH})(?=\S)")
_OR = re.compile(rf"(?i),?\s+{_ELSE}\s+|，?(?:{_ELSE_ZH})")
# As in "neutral, without any positive or negative word".
_DENIAL = re.compile(r"(?i)(?:\b(?:not?|without|neither|than|lacks?)|n't) \w|不|没有|无|未")
# Before each announcement of an answer.
_CUE = r"the answer is\b:?|\banswer:|\\boxed|答案[:：是为]"
_STATEMENT = re.compile(rf"(?i)(?={_CUE})")
# Nothing but numbers, as in "12, 13, 14".
_FIGURES = re.compile(r"[\d\s.,;%$()-]+")
_NEXT_FIGURE = re.compile(r"\s*(?:\n|;|, )\s*|(?<=[\d%]) +(?=[\d(])")


class Verdict(NamedTuple):
    reward: float
    unparsed: bool
    cut: bool


def verdicts(task: Task, replies: Sequence[Reply], method: str = "generate") -> list[Verdict]:
    """Stricter than `strict` where training could find a gap: part marks, cut replies, copying, hedging."""
    if not task.answer_kind.is_checkable:
        raise UserError(f"The answers of {task.id} are free text, which no rule can mark right or wrong.")
    answered = _answered(task, replies, solver_for(task, method).name)
    # Only a program's result is its answer.
    answers = with_results(answered).replies
    found = []
    for reply, answer, mark in zip(replies, answers, strict_marks(answered), strict=True):
        # Where no entity is due, `strict` takes any unreadable reply for the right answer "".
        right = mark.score == 1 and bool(mark.answer) and not reply.reply_cut
        earns = right and not (
            _echoes(task, answer)
            or _hedges(task, answer)
            or _adds_labels(task, answer, mark)
            or _fits_both(task, answer, mark)
        )
        found.append(Verdict(float(earns), mark.answer is None, reply.reply_cut))
    return found


def _answered(task: Task, replies: Sequence[Reply], method: str) -> Answered:
    header = RepliesHeader(
        task=task.id, split="train", row_ids=[], split_rows=0, model={}, settings={"method": method}
    )
    numbered = [reply.model_copy(update={"sample": number}) for number, reply in enumerate(replies)]
    return Answered(task, header, numbered, Path())


def _marks(task: Task, row: Reply, texts: Sequence[str]) -> list[Mark]:
    return strict_marks(
        _answered(task, [row.model_copy(update={"reply": text}) for text in texts], "generate")
    )


def _echoes(task: Task, reply: Reply) -> bool:
    """Whether the reply is only a passage of its prompt, or is right only through a copy of the input."""
    text, options = without_thinking(reply.reply), reply.meta.get("options")
    option = options.get(reply.gold, "") if isinstance(options, dict) else ""
    shortest = _SHORTEST_ECHO + len(_bare(f"{reply.gold}{option}"))
    if len(_bare(text)) >= shortest and _bare(text) in _bare(reply.prompt):
        return True
    given = (reply.input or reply.prompt).strip()
    copied = len(_bare(given)) >= shortest and given in text
    return copied and _marks(task, reply, [text.replace(given, "\n")])[0].score != 1


def _hedges(task: Task, reply: Reply) -> bool:
    """Whether it offers a wrong answer too. `strict` reads one of them, and that may be right."""
    text = without_thinking(reply.reply)
    choices = _OR.split(_SENTENCE_END.split(text)[-1])
    offers = [_STATEMENT.split(text)[1:]]
    if len(choices) > len(_OR.split(reply.gold)) and not any(map(_DENIAL.search, choices[:-1])):
        offers.append(choices)
    if not task.answer_kind.list_separator and (figures := _FIGURES.fullmatch(text.rpartition(":")[2])):
        offers.append(_NEXT_FIGURE.split(figures[0].strip()))
    return any(_right_and_wrong(task, reply, pieces) for pieces in offers if len(pieces) > 1)


def _right_and_wrong(task: Task, row: Reply, pieces: Sequence[str]) -> bool:
    marked = zip(pieces, _marks(task, row, pieces), strict=True)
    answers = [mark for piece, mark in marked if mark.answer or piece.strip(" .。") in task.labels]
    return {mark.score == 1 for mark in answers} == {True, False}


def _adds_labels(task: Task, reply: Reply, mark: Mark) -> bool:
    """Beside whole entities or triples, `strict` passes over labels that stand alone, and wrong ones too."""
    if not (task.answer_kind.list_separator and task.labels):
        return False
    label_of = {_bare(name): _bare(label) for label, more in task.labels.items() for name in (label, *more)}
    any_name = re.compile("|".join(sorted(label_of, key=len, reverse=True)))
    due = set(map(_bare, re.split("[,;] ", mark.gold)))
    answer = re.split(f"(?i){_CUE}", without_thinking(reply.reply))[-1]
    for line in re.split(r"[;\n]", _OR.sub("\n", answer)):
        names = any_name.findall(_bare(line))
        # With a colon it is a heading, which may have nothing under it.
        alone = "".join(names) == _bare(line) and not re.search("[:：]", line)
        if alone and any(due.isdisjoint((name, label_of[name])) for name in names):
            return True
    return False


def _fits_both(task: Task, reply: Reply, mark: Mark) -> bool:
    """`strict` takes "down 5" for 5 and for -5, and "yes, 5" for either. Such a reply is never wrong."""
    if not (task.answer_kind.computable and re.fullmatch(r"-?[\d.]+%?", mark.gold)):
        return False
    for rival in (f"-{mark.gold}".removeprefix("--"), "yes", "no"):
        said, gold = _marks(task, reply.model_copy(update={"gold": rival}), [reply.reply, reply.gold])
        if said.score == 1 and gold.score != 1:
            return True
    return False


def _bare(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold())


def strict_reward(
    prompts: Sequence[str | Sequence[Mapping[str, Any]]],
    completions: Sequence[str | Sequence[Mapping[str, Any]]],
    completion_ids: Sequence[Sequence[int]] | None = None,
    *,
    task: str | Sequence[str],
    output: Sequence[object],
    input: Sequence[str | None] | None = None,
    meta: Sequence[Mapping[str, Any] | None] | None = None,
    data: str | Path | None = None,
    programs: bool = False,
    stop_ids: Collection[int] = (),
    **other_columns: Any,
) -> list[float]:
    """A reward function in TRL's signature. Prompts and completions are texts or lists of messages.

    `output` (the gold answers), `input` and `meta` are columns of imported rows. `task` is one id, or a
    column of them, and `data` the imported folder that holds a task of your own. With `programs`, a reply
    to a numeric task is run. With `stop_ids`, a reply that ends in none of them was cut, and earns nothing.
    """
    if stop_ids and completion_ids is None:
        raise UserError("strict_reward needs completion_ids to see which replies end in one of stop_ids.")
    count = len(completions)
    tasks = [task] * count if isinstance(task, str) else task
    columns = {"prompts": prompts, "task": tasks, "output": output, "input": input, "meta": meta}
    for name, column in (columns | {"completion_ids": completion_ids}).items():
        if column is not None and (isinstance(column, str) or len(column) != count):
            raise UserError(f"strict_reward needs a list of {count} for '{name}': one for each completion.")
    by_task: dict[str, dict[int, Reply]] = defaultdict(dict)
    for index, id in enumerate(tasks):
        by_task[id][index] = Reply(
            id=str(index),
            prompt=_text(prompts[index]),
            input=(input[index] if input else None) or "",
            reply=_text(completions[index]),
            gold=str(output[index]),
            # A table of rows from several tasks fills the keys that a row lacks with None.
            meta={key: value for key, value in ((meta and meta[index]) or {}).items() if value is not None},
            reply_cut=bool(stop_ids and completion_ids and not {*completion_ids[index][-1:]} & {*stop_ids}),
        )
    rewards: dict[int, float] = {}
    for id, replies in by_task.items():
        found = verdicts(_task(id, data), list(replies.values()), "program" if programs else "generate")
        rewards |= {index: verdict.reward for index, verdict in zip(replies, found, strict=True)}
    return [rewards[index] for index in range(count)]


@cache
def _task(id: str, data: str | Path | None) -> Task:
    return get_task(id, Path(data) if data else None)


def _text(turns: str | Sequence[Mapping[str, Any]]) -> str:
    return turns if isinstance(turns, str) else turns[-1].get("content") or ""
