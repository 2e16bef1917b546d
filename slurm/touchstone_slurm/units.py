"""Times and memory sizes as Slurm writes them."""

import re

_WITH_DAYS = re.compile(r"(\d+)-(\d+)(?::(\d+))?(?::(\d+))?", re.ASCII)
_WITHOUT_DAYS = re.compile(r"(?:(\d+):(?=\d+:))?(\d+)(?::(\d+))?", re.ASCII)
_MEMORY = re.compile(r"(\d+)(?:([MGT])B?)?", re.ASCII | re.IGNORECASE)


def seconds(time: str) -> int | None:
    """None for anything that is not a length of time, such as UNLIMITED."""
    match = _WITH_DAYS.fullmatch(time) or _WITHOUT_DAYS.fullmatch(time)
    if not match:
        return None
    parts = reversed(match.groups("0"))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def megabytes(memory: str) -> int | None:
    match = _MEMORY.fullmatch(memory)
    return int(match[1]) << 10 * "MGT".index((match[2] or "M").upper()) if match else None
