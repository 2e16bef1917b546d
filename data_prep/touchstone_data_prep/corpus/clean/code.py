"""How much of a text still looks like code or markup, for the data card's warning. Nothing is dropped."""

import re

_WINDOW, _WINDOWS, _SIGNS = 200, 10, 3
_SIGN = re.compile(
    # Tags and their attributes, but not WikiText's stand-in for a rare word.
    r"""<(?!unk>)/?[A-Za-z][\w:-]*[>\s]|/>|=["']"""
    # Braces, JSON keys, calls and operators.
    r"""|[{}]|":\s*["\[\dtfn]|\(\)|==|=>|&&|\|\|"""
    # XBRL's names, and the symbols of uuencoded data.
    r"|:(?<=[a-z]:)[A-Z][a-z]+[A-Z]|[@^\\]\S{0,8}[#!=;?]"
)


def code_share(text: str) -> float:
    starts = range(0, len(text), max(_WINDOW, len(text) // _WINDOWS))
    return sum(len(_SIGN.findall(text, at, at + _WINDOW)) >= _SIGNS for at in starts) / max(len(starts), 1)
