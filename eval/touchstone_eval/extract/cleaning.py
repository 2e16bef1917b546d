"""Removes from a reply what is not part of its wording: reasoning, markup and special tokens."""

import re
import unicodedata

from touchstone_eval.prompts.reasoning import split_reasoning

_OTHER_THINKING = re.compile(
    r"(?i:[<\[](/?)(?:think(?:ing)?|thought|reasoning|scratchpad)[>\]])|\Aanalysis(?=[A-Z])"
)
_END_OF_TURN = re.compile(
    r"<\|(?:im_end|endoftext|eot_id|end_of_text|end|return)\|>|</s>|<end_of_turn>|<eoa>"
)
_RUN_ON = re.compile(
    r"\n[ \t]*(?:(?:text|input|question|q\d*|human|user|instruction|sentence|headline|context"
    r"|问题|题目|文本|输入|用户|上下文) ?:|user\n)",
    re.I,
)
_CIRCLED = {0x2460 + index: f"({index + 1}) " for index in range(20)}
# Normalising would turn 10⁶ into 106, and 6⅜ into 63/8.
_RAISED = re.compile(r"(?<=\d)(?:(?=[¼-¾⅐-⅞])|([⁻⁰¹²³⁴-⁹]+))")
# LaTeX parsers read the % and $ of financial prose as a comment and as mathematics, so these do instead.
_REWRITES = [
    (re.compile(pattern, re.I | re.M), replacement)
    for pattern, replacement in (
        (r"\x1b\[[\d;]*m|\x00|\\(?:left|right)\b|\\(?:begin|end)\{\w+\*?\}", ""),
        (r"\{,\}|,\\!|(?<=\d)\\[,;! ](?=\d{3}\b)", ","),
        (r"\\(?:text(?:bf|it|rm)?|math(?:bf|rm|it|sf)|mbox) ?\{([^{}]{0,200})\}", r"\1"),
        (r"([\^_])\{([^{}]{1,40})\}", r"\1\2"),
        (r"\\[dt]?frac\{([^{}]{1,200})\}\{([^{}]{1,200})\}", r" \1/\2"),
        (r"\}[$ ]*(,|、|和|and|or|或)[$ ]*\\boxed\{", r" \1 "),
        (r"\\(?:boxed|fbox) ?\{([^{}]{0,200})\}\$*", r"\nFinal answer: \1 "),
        (
            r"[<\[](?:final[_ ])?answer[>\]]|^#### (?=[-$\d.,%]+$)|[【\[](?:正确|参考|最终)?答案[】\]]",
            "\nFinal answer: ",
        ),
        (r"[<\[]/(?:final[_ ])?answer[>\]]|<br ?/?>|^ *```\w*|\r\n?", "\n"),
        (r"\\approx", "≈"),
        (r"\\(?:times|cdot|div)|(?<=[\d)%]) ?\* ?(?=[\d($])", " × "),
        (r"\\[()\[\],;! \\]|\$\$|&(?= ?=)|\\q?quad", " "),
        (
            r"\\(?=[%$_*&])|</?(?:b|i|u|em|strong|p|code)>|<\|\w{1,30}\|>|~~[^~\n]{1,200}~~"
            r"|<<[^<>\n]{1,80}>>",
            "",
        ),
        (r"^ *(?:#{1,6}|>+) +|[*`\u200b-\u200d\ufeff]|(?<![\w/])_++|(?<!_)_++(?![\w/])", ""),
        (r"’", "'"),
        (r"[^\S\n]{2,}|[^\S\n ]", " "),
        (r" ?\n\s*\n ?", "\n\n"),
    )
]
_MARKUP = re.compile(r"[\x00\\<\[{【#`*_~>’\u200b-\u200d\ufeff]|[^\S\n ]|\s\s")


def without_thinking(reply: str) -> str:
    """A thought that never closes was cut short, so no answer follows it. A chat template may open one."""
    thought = split_reasoning(_OTHER_THINKING.sub(r"<\1think>", reply), opened=False, cut=False)
    return _END_OF_TURN.split(thought.answer if thought else reply, maxsplit=1)[0].strip()


def plain(reply: str) -> str:
    """The reply in half-width forms without markup. A boxed or tagged answer becomes `Final answer: ...`."""
    text = without_thinking(reply)
    if not text.isascii():
        text = _RAISED.sub(lambda raised: f"^{raised[1]}" if raised[1] else " ", text.translate(_CIRCLED))
        text = unicodedata.normalize("NFKC", re.sub(r"(?<=\d)[\u2009\u202f](?=\d{3})", ",", text))
    if _MARKUP.search(text):
        for pattern, replacement in _REWRITES:
            text = pattern.sub(replacement, text)
    return text.strip()


def before_run_on(text: str) -> str | None:
    """What precedes the next example, where a model goes on to invent one, as base models do."""
    marker = _RUN_ON.search(text)
    return text[: marker.start()].strip() if marker else None
