"""Spot keys and tokens, so that none is written to a file."""

import re

_NAME = (
    r"(?:[a-z0-9]+_)*(?:token|secret|password|passwd|credentials?|apikey|(?:api|access|secret|private)_key)"
)
_SECRET = re.compile(
    r"\bhf_[A-Za-z0-9]{30,}|\bsk-[\w-]{20,}|\bgh[pousr]_\w{30,}|\bwandb_v1_\w{20,}|\bAKIA[A-Z0-9]{16}\b"
    r"|://[^/\s:@]+:[^/\s@$]+@"
    # An assignment, unless its value comes from a variable or a command.
    rf"|(?<![\w.])(?i:{_NAME})=[\"']?[^\s\"'$`]"
)


def is_secret_name(name: str) -> bool:
    return bool(re.fullmatch(_NAME, name, re.IGNORECASE))


def holds_secret(text: str) -> bool:
    return bool(_SECRET.search(text))
