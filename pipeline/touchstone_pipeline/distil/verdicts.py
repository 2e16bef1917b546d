"""Which replies are fit to teach: those that `strict` marks right, that are whole, and that are no guess."""

import ast
import re
from collections import Counter
from dataclasses import dataclass

from touchstone_eval.kinds.record import Answered
from touchstone_eval.programs.outcome import Outcome
from touchstone_eval.replies import Reply
from touchstone_eval.reward import verdicts as rewards
from touchstone_eval.scoring.one_task import strict_marks
from touchstone_eval.scoring.programs import with_results

WRONG, CUT, CUT_THINKING = "wrong", "cut at the limit", "cut while thinking"
BARE, CONSTANT, CHANCE = "no reasoning", "only states its result", "a label that most samples miss"
EVASIVE = "hedges, echoes or gives no answer"
# In UTF-8, beyond the answer itself: about 7 English words or 13 Chinese characters.
_LEAST_REASONING_BYTES = 40
_NUMBER = re.compile(r"\d+(?:\.\d+)?|\.\d+")
_YES_NO = ("yes", "no", "true", "false")
_COMPUTE_NOTHING = {"print", "round", "float", "int", "str", "solution"}


@dataclass
class Verdict:
    reply: Reply
    # What came of its program, if it is one.
    outcome: Outcome | None
    right: bool
    # Whether its row has so few possible answers that a guess is often right.
    guessable: bool
    # Why it is not taught.
    flaw: str | None


def mark_replies(answered: Answered) -> list[Verdict]:
    scored, kind, verdicts = with_results(answered), answered.task.answer_kind, []
    for reply, mark in zip(answered.replies, strict_marks(answered), strict=True):
        outcome, right = scored.outcome(reply), mark.score == 1
        flaws = {
            "withheld by the provider": reply.filtered,
            CUT_THINKING: reply.reasoning_cut,
            f"failed program: {outcome and outcome.cause}": outcome and outcome.cause,
            # Even where its answer is right, it would teach the student to stop in mid-sentence.
            CUT: reply.reply_cut,
            WRONG: not right,
            "the teacher saw only part of the row": reply.prompt_cut,
        }
        flaw = next((name for name, applies in flaws.items() if applies), None)
        verdicts.append(Verdict(reply, outcome, right, kind.is_class or mark.gold.lower() in _YES_NO, flaw))
    return verdicts


def flag_guesses(verdicts: list[Verdict], answered: Answered, *, teaches_thoughts: bool) -> None:
    right = Counter(verdict.reply.id for verdict in verdicts if verdict.right)
    sound, header = [verdict for verdict in verdicts if not verdict.flaw], answered.header
    # What RL would not reward is not taught either.
    earned = (
        rewards(answered.task, [each.reply for each in sound], header.settings["method"]) if sound else []
    )
    for verdict, reward in zip(sound, earned, strict=True):
        reply = verdict.reply
        taught = reply.reply + reply.reasoning * teaches_thoughts
        if not reward.reward:
            verdict.flaw = EVASIVE
        elif verdict.guessable and 2 * right[reply.id] <= header.samples:
            verdict.flaw = CHANCE
        elif verdict.outcome:
            verdict.flaw = CONSTANT if states_its_result(verdict.outcome, reply.prompt) else None
        elif len(taught.encode()) - len(reply.gold.encode()) < _LEAST_REASONING_BYTES:
            verdict.flaw = BARE


def states_its_result(outcome: Outcome, prompt: str) -> bool:
    """Whether the teacher worked the answer out in its head. To copy one from the prompt is no fault."""
    result = outcome.text()
    numbers = _numbers(result)
    if result.lower() not in _YES_NO and numbers <= _numbers(prompt):
        return False
    try:
        nodes = list(ast.walk(ast.parse(outcome.program)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        # The sandbox ran it, and knows a later Python than this one may.
        return False
    stated = (value for node in nodes for value in _given_as_result(node))
    literals = (node.operand if isinstance(node, ast.UnaryOp) else node for node in stated)
    written = " ".join(str(node.value) for node in literals if isinstance(node, ast.Constant))
    return not any(map(_computes, nodes)) or bool(numbers and numbers <= _numbers(written))


def _given_as_result(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.Assign(targets=[ast.Name("ans" | "answer")], value=value) | ast.Return(ast.expr() as value):
            return [value]
        case ast.Call(func=ast.Name("print"), args=values):
            return values
    return []


def _computes(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return not (isinstance(node.func, ast.Name) and node.func.id in _COMPUTE_NOTHING)
    return isinstance(node, ast.BinOp | ast.AugAssign | ast.Compare)


def _numbers(text: str) -> set[float]:
    """Without signs, which filings write as brackets."""
    return set(map(float, _NUMBER.findall(re.sub(r"(?<=\d),(?=\d{3})", "", text))))
