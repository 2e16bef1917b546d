"""FinQA's language of programs (Chen et al. 2021), which ConvFinQA shares, translated to Python."""

import re
from collections.abc import Sequence
from decimal import Decimal

_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "exp": "**", "greater": ">"}
_OF_ROWS = {"table_max": "max({})", "table_min": "min({})", "table_sum": "sum({})"}
_BETWEEN_STEPS = re.compile(r"(?<=\)), *(?=\w+\()")
_STEP = re.compile(r"(\w+)\((.+), (.+)\)")
_NUMBER = re.compile(r"(?:const_)?(-?(?:\d+\.?\d*|\.\d+))(%?)")


def to_python(program: str, table: Sequence[Sequence[str]]) -> str | None:
    """`subtract(5, 4), divide(#0, 4)` gives `x0 = 5 - 4` and `ans = x0 / 4`. None if it cannot be read."""
    try:
        *steps, last = (_expression(step, table) for step in _BETWEEN_STEPS.split(program.strip()))
    except (KeyError, ValueError):
        return None
    return "\n".join([*(f"x{number} = {step}" for number, step in enumerate(steps)), f"ans = {last}"])


def _expression(step: str, table: Sequence[Sequence[str]]) -> str:
    if not (found := _STEP.fullmatch(step)):
        # A turn of a conversation may only look a figure up.
        return _number(step)
    operation, first, second = found.groups()
    if operation in _OPERATORS:
        return f"{_operand(first)} {_OPERATORS[operation]} {_operand(second)}"
    # A cell repeats a negative figure or a percentage in brackets, as in "-5 ( 5 )".
    cells = [
        _number(str(cell).partition("(")[0]) for cell in {row[0]: row[1:] for row in table if row}[first]
    ]
    form = f"sum({{}}) / {len(cells)}" if operation == "table_average" else _OF_ROWS[operation]
    return form.format(f"[{', '.join(cells)}]")


def _operand(text: str) -> str:
    if earlier := re.fullmatch(r"#(\d+)", text.strip()):
        return f"x{earlier[1]}"
    number = _number(text)
    return f"({number})" if number.startswith("-") or "/" in number else number


def _number(text: str) -> str:
    if not (found := _NUMBER.fullmatch(re.sub(r"[$,\s]", "", text).replace("const_m", "-"))):
        raise ValueError(text)
    return f"{Decimal(found[1]):f}" + " / 100" * bool(found[2])
