"""Puts each program's result in the place of its reply, so that the task's own scorers mark it."""

from collections import Counter
from dataclasses import replace
from importlib.metadata import version

from touchstone_core.errors import UserError
from touchstone_eval.kinds.record import Answered
from touchstone_eval.programs.in_reply import run_reply
from touchstone_eval.replies import Reply
from touchstone_eval.results import ScoredProgram
from touchstone_eval.solvers.program import PROGRAM


def as_programs(answers: list[Answered]) -> list[Answered]:
    """Take the replies to every task that a program can answer for programs, however they were asked."""
    if not any(PROGRAM.applies_to(answered.task) for answered in answers):
        raise UserError(
            "--programs is for tasks whose answers are numbers, such as finqa, and there is none here."
        )
    return [_as_programs(each) if PROGRAM.applies_to(each.task) else each for each in answers]


def _as_programs(answered: Answered) -> Answered:
    settings = answered.header.settings | {"method": PROGRAM.name}
    return replace(answered, header=answered.header.model_copy(update={"settings": settings}))


def with_results(answered: Answered) -> Answered:
    """Replies that are no programs stay as they are."""
    if answered.header.settings.get("method") != PROGRAM.name:
        return answered
    outcomes = {(r.id, r.sample): run_reply(r.reply, r.reply_cut) for r in answered.replies}
    replies = [
        r.model_copy(update={"reply": outcomes[r.id, r.sample].text(r.gold), "reply_cut": False})
        for r in answered.replies
    ]
    return replace(answered, replies=replies, outcomes=outcomes)


def scored_programs(answered: Answered, replies: list[Reply]) -> list[ScoredProgram]:
    return [
        ScoredProgram(program=outcome.program, result=reply.reply, cause=outcome.cause, error=outcome.error)
        for reply in replies
        if (outcome := answered.outcome(reply))
    ]


def failed_programs(answered: Answered) -> dict[str, int]:
    return dict(Counter(each.cause for each in answered.outcomes.values() if each.cause).most_common())


def program_notes(answered: Answered) -> list[str]:
    if not answered.outcomes:
        return []
    failed = ", ".join(f"{cause} {count:,}" for cause, count in failed_programs(answered).items())
    retried = sum(bool(reply.earlier_turns) for reply in answered.replies)
    sentences = [
        f"The answers are the results of programs, run in Monty {version('pydantic-monty')}.",
        f"Second tries: {retried:,}." if retried else "",
        f"Failed, and so wrong: {failed}." if failed else "",
    ]
    return [" ".join(filter(None, sentences))]
