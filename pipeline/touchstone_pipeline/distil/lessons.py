"""One task's way from train rows to examples for the mix, with a count of all that is left out."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from touchstone_core.formats.rows import Row, load_rows
from touchstone_data_prep.mix.examples import REASONING, ChatTurn, Example, SourceRows, count, turn
from touchstone_data_prep.mix.lengths import Fitter
from touchstone_eval.benchmarks import dataset_of
from touchstone_eval.kinds.record import Answered
from touchstone_eval.prompts.selection import Asker, sample_rows
from touchstone_eval.replies import RepliesHeader, Reply
from touchstone_eval.solvers.program import PROGRAM
from touchstone_eval.task import Task
from touchstone_pipeline.distil.asking import Asked
from touchstone_pipeline.distil.card import KEPT, TaskCard, Usage
from touchstone_pipeline.distil.settings import DistilSettings
from touchstone_pipeline.distil.verdicts import BARE, Verdict, flag_guesses, mark_replies

NO_GOLD = "no gold program"


class Lessons:
    """`rows` are those still without an example. Each step takes some out, and counts them on the card."""

    def __init__(
        self, task: Task, source: SourceRows, settings: DistilSettings, data: Path, fitter: Fitter
    ) -> None:
        """`source` has the train rows that may be shown to a teacher."""
        self.task, self._settings, self._fitter = task, settings, fitter
        self._asker = Asker(task, data, settings.asking(task))
        self.card = TaskCard(rows=dict(source.counts.dropped))
        self.examples: list[Example] = []
        self.guessable = False
        allowed = {example.id for example in source.examples}
        self.rows = [row for row in load_rows(data, task.id, "train") if row.id in allowed]
        # Before the teacher is paid for a row that the mix would drop whatever the answer.
        misfits = self._misfits(
            [self._example(row, row.id, turn("assistant", row.output)) for row in self.rows]
        )
        self._settle(lambda row: misfits.get(row.id))
        chosen = {row.id for row in sample_rows(self.rows, settings.limit, seed=0)}
        self._settle(lambda row: None if row.id in chosen else "over the limit")

    def drop_known(self, student: Asked) -> None:
        for turns in student.turns.values():
            self.card.student.add(turns)
        known = {verdict.reply.id for verdict in mark_replies(student.answered) if verdict.right}
        self._settle(lambda row: "the student gets it right" if row.id in known else None)

    def take_gold(self, raw: Path | None) -> None:
        if not self._settings.wants_program(self.task):
            return
        dataset = dataset_of(self.task)
        programs = dataset.gold_programs(dataset, raw) if raw else ()
        published = {_bare(text): program for text, program in programs}
        replies = [
            Reply.to(row, _block(code))
            for row in self.rows
            if (code := row.meta.get("program") or published.get(_bare(row.input)))
        ]
        count(self.card.gold_programs, NO_GOLD, len(self.rows) - len(replies))
        ids, method = [reply.id for reply in replies], {"method": PROGRAM.name}
        header = RepliesHeader(
            task=self.task.id, split="train", row_ids=ids, split_rows=len(ids), model={}, settings=method
        )
        verdicts = mark_replies(Answered(self.task, header, replies, raw or Path())) if replies else []
        self._take(verdicts)
        for verdict in verdicts:
            count(self.card.gold_programs, verdict.flaw or KEPT)

    def take_replies(self, teacher: Asked) -> None:
        settings, verdicts = self._settings, mark_replies(teacher.answered)
        if settings.drop_guesses:
            flag_guesses(verdicts, teacher.answered, teaches_thoughts=self._fitter.teaches_reasoning)
        for verdict in verdicts:
            # Some APIs think, and do not show it.
            if settings.method == "thinking" and not verdict.reply.reasoning:
                verdict.flaw = verdict.flaw or BARE
        self._take(verdicts)
        self.guessable = any(verdict.guessable and not verdict.flaw for verdict in verdicts)
        for verdict in verdicts:
            usage = self.card.teacher.setdefault(verdict.flaw or KEPT, Usage())
            usage.add(teacher.turns[verdict.reply.id, verdict.reply.sample])

    def finish(self) -> None:
        self._settle(
            lambda row: "no reply is fit to teach" if self._settings.teacher else "no right gold program"
        )
        self.card.examples = len(self.examples)
        self.card.example_tokens = sum(example.tokens for example in self.examples)

    def _take(self, verdicts: list[Verdict]) -> None:
        """A row's earliest samples, so that more samples leave its examples as they were."""
        rows = {row.id: row for row in self.rows}
        sound = [verdict for verdict in verdicts if not verdict.flaw]
        examples = [
            self._example(rows[each.reply.id], f"{each.reply.id}/{each.reply.sample}", _answer(each))
            for each in sound
        ]
        misfits = self._misfits(examples)
        taken: Counter[str] = Counter()
        seen = set()
        for verdict, example in zip(sound, examples, strict=True):
            id, answer = verdict.reply.id, example.messages[-1]
            text = (id, answer["content"], self._fitter.teaches_reasoning and answer.get(REASONING))
            if example.id in misfits:
                verdict.flaw = misfits[example.id]
            elif text in seen or taken[id] == self._settings.replies_per_row:
                verdict.flaw = "right, and not needed"
            else:
                seen.add(text)
                taken[id] += 1
                self.examples.append(replace(example, id=f"{self.task.id}/{example.id}"))
        self._settle(lambda row: KEPT if taken[row.id] else None)

    def _example(self, row: Row, id: str, answer: ChatTurn) -> Example:
        return Example(id, [*self._asker.question(row).messages, answer], row.input, row.id)

    def _misfits(self, examples: list[Example]) -> Mapping[str, str]:
        """Why the mix would drop each that it would. Sets the others' `tokens`."""
        reasons = {}
        for example in examples:
            # The mix writes an answer out for the chat template, and must get it as it was.
            copy, source = replace(example), SourceRows.named(self.task.id)
            if not self._fitter.fit(source, [copy]):
                (reasons[example.id],) = source.counts.dropped
            example.tokens = copy.tokens
        return reasons

    def _settle(self, fate: Callable[[Row], str | None]) -> None:
        fates = [(row, fate(row)) for row in self.rows]
        self.rows = [row for row, settled in fates if not settled]
        for settled in filter(None, (settled for _, settled in fates)):
            count(self.card.rows, settled)


def _answer(verdict: Verdict) -> ChatTurn:
    reply = verdict.reply
    if verdict.outcome and reply.earlier_turns:
        # A second try speaks of an error that the student will not be shown.
        return turn("assistant", _block(verdict.outcome.program))
    # The request was for a block, though a bare program is run too.
    text = (
        _block(verdict.outcome.program)
        if verdict.outcome and "```" not in reply.reply
        else reply.reply.strip()
    )
    return turn("assistant", text) | ({REASONING: reply.reasoning} if reply.reasoning else {})


def _block(program: str) -> str:
    return program if "```" in program else f"```python\n{program}\n```"


def _bare(text: str) -> str:
    """Copies of a dataset space its rows differently."""
    return "".join(text.split())
