"""Reads a summary or other free text."""

import re

from touchstone_eval.extract.cleaning import without_thinking

_HEADING = re.compile(
    r"[#* ]{0,8}(?:(?:here is|here's) (?:a|the) [\w ]{0,20}summary[\w ]{0,30}|summary|answer|the answer is"
    r"|摘要|总结|答案[是为]?)\*{0,2} ?[:：]\*{0,2}\s*",
    re.I,
)
_ANSWER_CUE = re.compile(
    r"(?:\bthe (?:final )?answer is\b:?|\banswer\*{0,2}:|答案\*{0,2}(?:[是为][:：]?|[:：]))\*{0,2}", re.I
)


def read_free_text(reply: str, chain_of_thought: bool = False) -> str:
    """The reply without its thinking and its heading. Reasoning that was asked for ends at the last cue."""
    text = without_thinking(reply)
    if chain_of_thought:
        text = _ANSWER_CUE.split(text)[-1].strip()
    heading = _HEADING.match(text)
    return text[heading.end() :] if heading else text
