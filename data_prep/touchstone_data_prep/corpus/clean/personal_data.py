"""E-mail addresses, phone numbers and ID numbers. A bare run of digits is a figure unless it is labelled."""

import re
from collections import Counter

_EMAIL_DOMAIN = re.compile(r"@[A-Za-z0-9-]{1,63}(?:\.[A-Za-z0-9-]{1,63}){0,5}\.[A-Za-z]{2,12}(?![A-Za-z])")
_EMAIL_USER = re.compile(r"[A-Za-z0-9][A-Za-z0-9._%+-]*\Z")
# Finds, at the speed of a scan for digits, the few places where the patterns below are worth trying.
_DIGIT_RUN = re.compile(r"[0-9][0-9 ()（）.\-－–—‑]{5,}[0-9]")
_DASH = "[-－–—‑]"
_NUMBER = re.compile(
    rf"""
    (?<![0-9A-Za-z$¥￥€£])(?<![0-9][.,])(?<![0-9]{_DASH})
    (?: (?P<resident> [1-9][0-9]{{5}} (?:19|20)[0-9]{{2}} (?:0[1-9]|1[0-2]) [0-3][0-9] [0-9]{{3}} [0-9Xx] )
      | (?P<social> [0-9]{{3}}-[0-9]{{2}}-[0-9]{{4}} (?!-[0-9X]) )
      | (?P<phone>
            (?:\+?1[-. ])?
            (?: (?: \([2-9][0-9]{{2}}\)[ ]? | [2-9][0-9]{{2}}{_DASH} ) [0-9]{{3}}{_DASH}
              | [2-9][0-9]{{2}}\.[0-9]{{3}}\. ) [0-9]{{4}}
          | (?:(?:\+|00)?86[- ]?)? (?: 0[1-9][0-9]{{1,2}}[ ]?{_DASH}[ ]? | [(（]0[1-9][0-9]{{1,2}}[)）][ ]? )
            [2-9][0-9]{{2,3}}[ -]?[0-9]{{4}}
          | (?:\+?86[- ]?)? 1[3-9][0-9]-[0-9]{{4}}-[0-9]{{4}}
          | \+86[- ]? 1[3-9][0-9][ ]?[0-9]{{4}}[ ]?[0-9]{{4}}
          | \+[1-9][0-9]{{0,2}} (?:-[0-9]{{1,4}}){{1,3}} -[0-9]{{4,8}}
        )
      | (?P<bare> [+(（]?[0-9] (?: [0-9] | (?:[)）][ ]?|[ ]?[(（]|[ ]|{_DASH})(?=[0-9]) ){{6,21}} (?<=[0-9]) )
    )
    (?![0-9])(?![.,][0-9])(?![ ]?(?:[%％元万亿股美港]|million|billion|yuan|dollars|shares))
    """,
    re.VERBOSE,
)
# Between a label and its number may stand a colon, a few filler words, and other numbers of the same list.
_GAP = (
    r"(?:号码|号|方式|[是为]|\b(?:number|no|is|us|me|at|on|or)\b|\[PHONE\]|[\s:：.#|,，、/()（）或]){0,16}\Z"
)
_PHONE_LABEL = re.compile(
    r"(?:电话|传真|热线|致电|拨打|手机号|联系方式|"
    r"\b(?:tel|telephone|phone|fax|facsimile|call (?:us|me)|(?:mobile|cell) (?:number|no)))" + _GAP,
    re.IGNORECASE,
)
# These also name a row of figures: a segment, a shareholder, an option, a transfer.
_LOOSE_LABEL = re.compile(
    r"(?:手机|拨|联系(?:人[:：]?\w{2,4})?|先生|女士|微信|\b(?:mobile|cell|call))" + _GAP, re.IGNORECASE
)
_PHONE_SHAPE = re.compile(rf"[(（]?(?:\+|0\d).*|1[3-9]\d ?\d{{4}} ?\d{{4}}|\d+{_DASH}\d+{_DASH}\d+")
_DATE_OR_YEARS = re.compile(rf"(?:19|20)\d\d(?:(?:{_DASH}\d\d){{2}}|(?:(?: |{_DASH})(?:19|20)\d\d)+)")
_ROW_OF_FIGURES = re.compile(r"[\d ()]+ \d{1,3}|\d{4}(?: \d{4}){2,}|\d{5,}(?: \d{5,})+")
_WIDE_DIGITS = re.compile("[０-９]{4}")
_NARROW = str.maketrans("０１２３４５６７８９", "0123456789")
_ID_LABEL = re.compile(r"(?:身份证|证件|\b(?:SSN|social security|ID card))" + _GAP, re.IGNORECASE)
_RESIDENT_WEIGHTS = (7, 9, 10, 5, 8, 4, 2, 1, 6, 3, 7, 9, 10, 5, 8, 4, 2)
_LABEL_REACH = 60
_EDITS = {
    "[EMAIL]": "e-mail addresses masked",
    "[PHONE]": "phone numbers masked",
    "[ID]": "ID numbers masked",
}


def mask_personal_data(text: str, edits: Counter[str]) -> str:
    return _mask_numbers(_mask_emails(text, edits), edits)


def _mask_emails(text: str, edits: Counter[str]) -> str:
    pieces, done = [], 0
    for domain in _EMAIL_DOMAIN.finditer(text):
        if user := _EMAIL_USER.search(text, max(done, domain.start() - 64), domain.start()):
            pieces += [text[done : user.start()], "[EMAIL]"]
            done = domain.end()
            edits[_EDITS["[EMAIL]"]] += 1
    return "".join([*pieces, text[done:]])


def _mask_numbers(text: str, edits: Counter[str]) -> str:
    pieces, done, recent = [], 0, ""
    narrow = text.translate(_NARROW) if _WIDE_DIGITS.search(text) else text
    for run in _DIGIT_RUN.finditer(narrow):
        if run[0].count(".") == 1 and run[0].replace(".", "").isdigit():
            continue
        position = max(done, run.start() - 1)
        # The window reaches past the run for the unit that would make it a figure.
        while (match := _NUMBER.search(narrow, position, run.end() + 10)) and match.start() < run.end():
            before = (recent + text[max(done, match.start() - _LABEL_REACH) : match.start()])[-_LABEL_REACH:]
            if mask := _mask_for(match, before):
                pieces += [text[done : match.start()], mask]
                done, recent = match.end(), before + mask
                edits[_EDITS[mask]] += 1
            # A run that is not masked may still hold a number that is, after a space.
            position = match.end() if mask else match.start() + 1
    return "".join([*pieces, text[done:]])


def _mask_for(match: re.Match[str], before: str) -> str | None:
    if match["phone"]:
        return "[PHONE]"
    if match["social"] or (match["resident"] and _has_check_digit(match[0])):
        return "[ID]"
    digits = sum(map(str.isdigit, match[0]))
    if digits >= 9 and _ID_LABEL.search(before):
        return "[ID]"
    if not 7 <= digits <= 15 or _DATE_OR_YEARS.fullmatch(match[0]):
        return None
    if _PHONE_SHAPE.fullmatch(match[0]):
        return "[PHONE]" if _PHONE_LABEL.search(before) or _LOOSE_LABEL.search(before) else None
    return "[PHONE]" if _PHONE_LABEL.search(before) and not _ROW_OF_FIGURES.fullmatch(match[0]) else None


def _has_check_digit(number: str) -> bool:
    total = sum(int(digit) * weight for digit, weight in zip(number, _RESIDENT_WEIGHTS, strict=False))
    return "10X98765432"[total % 11] == number[-1].upper()
