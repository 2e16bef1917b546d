"""Removes from a reply what is not part of its wording: thinking, markup and special tokens."""

import re
import unicodedata

_THINKING = re.compile(r"[<\[◁](/?)(?:think(?:ing)?|thought|reasoning|scratchpad)[>\]▷]", re.I)
_END_OF_TURN = re.compile(r"<\|(?:im_end|endoftext|eot_id|end_of_text|end)\|>|</s>|<end_of_turn>")
_RUN_ON = re.compile(
    r"\n[ \t]*(?:(?:text|input|question|q\d*|human|user|instruction|sentence|headline|context"
    r"|问题|题目|文本|输入|用户|上下文) ?:|user\n)",
    re.I,
)
_CIRCLED = {0x2460 + index: f"({index + 1}) " for index in range(20)}
_REWRITES = [
    (re.compile(pattern, re.I | re.M), replacement)
    for pattern, replacement in (
        (r"\x1b\[[\d;]*m|\x00", ""),
        (r"\\(?:text(?:bf|it|rm)?|math(?:bf|rm|it|sf)|mbox) ?\{([^{}]{0,200})\}", r"\1"),
        (r"\{,\}|,\\!", ","),
        (r"\\[dt]?frac\{([^{}]{1,40})\}\{([^{}]{1,40})\}", r"\1/\2"),
        (r"\\(?:boxed|fbox) ?\{([^{}]{0,200})\}\$*", r"\nFinal answer: \1 "),
        (
            r"[<\[](?:final[_ ])?answer[>\]]|^#### (?=[-$\d.,%]+$)|【(?:正确|参考|最终)?答案】",
            "\nFinal answer: ",
        ),
        (r"[<\[]/(?:final[_ ])?answer[>\]]|<br ?/?>|^ *```\w*|\r\n?", "\n"),
        (r"\\approx", "≈"),
        (r"\\(?:times|cdot)|(?<=[\d)%]) ?\* ?(?=[\d($])", " × "),
        (r"\\[()\[\],;! ]|\$\$", " "),
        (r"\\(?=[%$_*&])|</?(?:b|i|u|em|strong|p|code)>|<\|\w{1,30}\|>|~~[^~\n]{1,200}~~", ""),
        (r"^ *(?:#{1,6}|>+) +|[*`\u200b-\u200d\ufeff]|(?<![\w/])_++|(?<!_)_++(?![\w/])", ""),
        (r"’", "'"),
        (r"[^\S\n]{2,}|[^\S\n ]", " "),
        (r" ?\n\s*\n ?", "\n\n"),
    )
]
_MARKUP = re.compile(r"[\x00\\<\[{【#`*_~>’\u200b-\u200d\ufeff]|[^\S\n ]|\s\s")


def without_thinking(reply: str) -> str:
    """A block that never closes was cut short, so no answer follows it. A chat template may open one."""
    kept: list[str] = []
    start, thinking = 0, False
    for tag in _THINKING.finditer(reply):
        if not thinking:
            kept = [] if tag[1] else [*kept, reply[start : tag.start()]]
        start, thinking = tag.end(), not tag[1]
    text = "\n".join(kept if thinking else [*kept, reply[start:]])
    return _END_OF_TURN.split(text, maxsplit=1)[0].strip()


def plain(reply: str) -> str:
    """The reply in half-width forms without markup. A boxed or tagged answer becomes `Final answer: ...`."""
    text = without_thinking(reply)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text.translate(_CIRCLED))
    if _MARKUP.search(text):
        for pattern, replacement in _REWRITES:
            text = pattern.sub(replacement, text)
    return text.strip()


def before_run_on(text: str) -> str | None:
    """What precedes the next example, where a model goes on to invent one, as base models do."""
    marker = _RUN_ON.search(text)
    return text[: marker.start()].strip() if marker else None
