"""One sample of one row, from its first question to its last reply."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields, replace
from itertools import chain

from touchstone_core.formats.rows import Row
from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.backends.model import Answer, Model
from touchstone_eval.prompts.selection import Asker
from touchstone_eval.prompts.token_ids import Prompt
from touchstone_eval.replies import Reply, Turn
from touchstone_eval.runner.request_journal import Journal


class Conversation:
    def __init__(self, row: Row, sample: int, first: Prompt, asker: Asker, model: Model) -> None:
        self.row, self.sample, self._asker, self._model = row, sample, asker, model
        # What the model is to answer next.
        self.prompt = first
        # Its replies so far, as they are stored.
        self.replies: list[Reply] = []
        self.finished = False
        self._turns: list[Turn] = []

    def stored(self, *journals: Journal[Reply]) -> Iterator[Answer]:
        """To the next prompt. Only the answers, since a gold answer can be corrected without changing it."""
        requests = (self._request(reasoning_cut=True), self._request(reasoning_cut=False))
        found = (journal.find(self.row.id, request) for request in requests for journal in journals)
        return (_answer(reply) for reply in found if reply)

    def resume(self, *journals: Journal[Reply], earlier_limit: int | None = None) -> None:
        """Go through the turns that are stored."""
        while not self.finished:
            stored = chain(self.stored(*journals), self._ended_within(earlier_limit, journals))
            answers = (self._model.reusable(self.prompt, answer) for answer in stored)
            if (answer := next(filter(None, answers), None)) is None:
                return
            self.add(answer)

    def add(self, answer: Answer) -> Reply:
        row, question, asker = self.row, self.prompt.question, self._asker
        reply = Reply.to(
            row,
            sample=self.sample,
            group=row.group,
            request=self._request(answer.reasoning_cut),
            earlier_turns=self._turns,
            **asdict(answer),
        )
        if self.replies:
            reply.prompt_cut |= self.replies[-1].prompt_cut
        self.replies.append(reply)
        asked = question.follow_ups[-1][1] if question.follow_ups else row.prompt
        turn = Turn(asked=asked, reply=answer.reply, reasoning=answer.reasoning, reply_cut=answer.reply_cut)
        self._turns = [*self._turns, turn]
        unanswered = answer.filtered or answer.reasoning_cut
        follow_up = None if unanswered else asker.solver.follow_up(asker.task, row, self._turns)
        if follow_up is None:
            self.finished = True
        else:
            follow_ups = (*question.follow_ups, (answer.reply, follow_up))
            whole = replace(asker.question(row), follow_ups=follow_ups, sampling=question.sampling)
            self.prompt = self._model.prompt(whole)
        return reply

    def _ended_within(self, limit: int | None, journals: Sequence[Journal[Reply]]) -> Iterator[Answer]:
        """A reply that ended by itself under a lower limit would end there under this one too."""
        question = self.prompt.question
        if limit and limit < question.max_new_tokens:
            request = self._model.request(
                replace(self.prompt, question=replace(question, max_new_tokens=limit))
            )
            found = (journal.find(self.row.id, request) for journal in journals)
            yield from (_answer(reply) for reply in found if reply and not reply.reply_cut)

    def _request(self, reasoning_cut: bool) -> str:
        """A cut thought holds for its own limit only, so a higher limit asks just those rows again."""
        request = self._model.request(self.prompt)
        return fingerprint([request, self.prompt.thinking_tokens]) if reasoning_cut else request


def _answer(reply: Reply) -> Answer:
    return Answer(**{field.name: getattr(reply, field.name) for field in fields(Answer)})
