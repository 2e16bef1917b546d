"""How Program of Thoughts (Chen et al. 2023) hands a program's result to TAT-QA's scorer, faults included."""

import ast
from collections.abc import Sequence
from contextlib import suppress

from touchstone_eval.programs.outcome import Outcome, Value

_UNREADABLE = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)
_COMPREHENSIONS = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def prediction(outcome: Outcome) -> tuple[Sequence[Value], str]:
    """The answer's items and its scale."""
    items = outcome.values
    if len(items) == 1 and isinstance(items[0], str):
        # They read a text as Python once more, so '46,552' is two numbers.
        with suppress(*_UNREADABLE):
            read = ast.literal_eval(items[0])
            parts = read if isinstance(read, tuple) else (read,)
            items = parts if all(isinstance(part, int | float) for part in parts) else items
    # The scorer takes a result of 0 for no answer.
    if not items or items == (0,) or _fails_for_them(outcome.program):
        return (), ""
    # The scorer sorts the items, so they must be of one sort.
    if any(isinstance(item, str) for item in items):
        return list(map(str, items)), "" if outcome.units in str(items[0]) else outcome.units
    return items, outcome.units


def _fails_for_them(program: str) -> bool:
    """They run a program inside a function, where a comprehension cannot see the program's variables."""
    try:
        statements = [node for node in ast.parse(program).body if isinstance(node, ast.Assign)]
    except _UNREADABLE:
        return False
    variables = _names(statements, ast.Store)
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, _COMPREHENSIONS):
            # Its first iterable is evaluated outside it.
            outside = set(ast.walk(node.generators[0].iter))
            inside = [name for name in ast.walk(node) if isinstance(name, ast.Name) and name not in outside]
            if (_names(inside, ast.Load) - _names([node], ast.Store)) & variables:
                return True
    return False


def _names(nodes: Sequence[ast.AST], use: type[ast.expr_context]) -> set[str]:
    found = (name for node in nodes for name in ast.walk(node) if isinstance(name, ast.Name))
    return {name.id for name in found if isinstance(name.ctx, use)}
