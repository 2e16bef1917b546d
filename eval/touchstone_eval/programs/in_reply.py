"""Finds the program in a reply, and runs it."""

import re
from textwrap import dedent

from touchstone_eval.programs.outcome import Outcome
from touchstone_eval.programs.sandbox import run_program
from touchstone_eval.prompts.reasoning import split_reasoning

_FENCE = "```"
_LANGUAGE = re.compile(r"(?i)[ \t]*(?:(python3?|py)\b[ \t]*\n?|[a-z]*[ \t]*\n)")


def run_reply(reply: str, cut: bool = False) -> Outcome:
    """The program is the first `python` block, else the first block, else the whole reply.

    `cut` says that the reply stopped at its token limit. Reasoning is never searched for programs."""
    thought = split_reasoning(reply, opened=False, cut=cut)
    text = (thought.answer if thought else reply).replace("\r\n", "\n")
    pieces = text.split(_FENCE)
    blocks = [(_LANGUAGE.match(block), block) for block in pieces[1:-1:2]]
    if blocks:
        language, block = min(blocks, key=lambda found: not (found[0] and found[0][1]))
        text = block[language.end() :] if language else block
    program = dedent(text).strip("\n").rstrip()
    if not program:
        return Outcome("", cause="no program", error="The reply holds no program.")
    # The first lines of a program may well run, and give a step of the calculation as its answer.
    if not blocks and (cut or _FENCE in text):
        return Outcome(program, cause="unfinished", error="The program stops before its closing ```.")
    return run_program(program)
