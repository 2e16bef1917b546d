"""Runs a program in Monty, a Python interpreter that reaches only what its host hands it: here, nothing."""

import math
import os
import sys
from datetime import datetime
from decimal import Decimal
from functools import cache, lru_cache
from typing import Literal

from pydantic_monty import (
    CollectString,
    Monty,
    MontyCrashedError,
    MontyRuntimeError,
    MontySession,
    MontySyntaxError,
    OSPolicy,
    ResourceLimits,
)

from touchstone_core.errors import TouchstoneError
from touchstone_eval.programs.outcome import Cause, Outcome, Value

# Counted in CPU time, so that a busy machine gives the same verdicts as an idle one.
CPU_SECONDS = 5.0
MEMORY_MIB = 256
_PRINTED_BYTES = 2**20
_RESULT_CHARACTERS = 2000
_MESSAGE_CHARACTERS = 300
# Monty wants a deadline by the clock too. This one is too far off to decide a verdict.
_DEADLINE_SECONDS = 3600
_SAME_EVERY_TIME = OSPolicy(datetime=datetime(2024, 7, 26), random_start={"seed": 0}, sleep="zero")
# Where a result is looked for, in order. `ans` is Program of Thoughts' name, `solution` FinanceReasoning's.
_RESULTS = {"ans": "ans", "solution": "solution()", "answer": "answer"}


@lru_cache(maxsize=4096)
def run_program(program: str) -> Outcome:
    try:
        return _attempt(program)
    except MontyCrashedError:
        # The worker may have been killed from outside, which is no fault of the program.
        pass
    try:
        return _attempt(program)
    except MontyCrashedError as crash:
        if crash.timed_out:
            return _out_of_time(program)
        return Outcome(program, cause="crash", error="The program crashed the interpreter.")


@cache
def _workers() -> tuple[Monty, int]:
    """With the id of this process. They end when it does."""
    clock: Literal["cpu", "wall"] = "cpu" if sys.platform == "linux" else "wall"
    return Monty(execution_clock=clock, request_timeout=_DEADLINE_SECONDS).__enter__(), os.getpid()


def _attempt(program: str) -> Outcome:
    limits = ResourceLimits(max_feed_duration_secs=CPU_SECONDS, max_memory=MEMORY_MIB * 2**20)
    workers, owner = _workers()
    if owner != os.getpid():
        # Monty's threads do not survive a fork, and a call would wait for them forever.
        raise TouchstoneError("Programs cannot run in a forked process. Start it with the 'spawn' method.")
    with workers.checkout(limits=limits, os_policy=_SAME_EVERY_TIME) as session:
        try:
            result, units = _result(session, program), _variable(session, "units")
        except (MontySyntaxError, MontyRuntimeError) as error:
            return _failure(program, error)
    if not (values := _values(result)):
        wanted = "Set `ans` to a finite number, True or False, a short text, or a short list of those."
        return Outcome(program, cause="no result", error=f"The program gave no answer. {wanted}")
    return Outcome(program, values, units[:_MESSAGE_CHARACTERS] if isinstance(units, str) else "")


def _result(session: MontySession, program: str) -> object:
    printed = CollectString(_PRINTED_BYTES)
    closing = session.feed_run(program, print_callback=printed)
    result = closing if isinstance(closing, int | float | Decimal) else None
    source = next((code for name, code in _RESULTS.items() if _variable(session, name) is not None), None)
    if source:
        result = session.feed_run(f"_result = {source}\n_result", print_callback=printed)
        # An object such as a range arrives as its repr, which must not pass for a text with numbers in it.
        if _values(result) and not session.feed_run("_result == _arrived", inputs={"_arrived": result}):
            return None
    return printed.output.strip().rpartition("\n")[2] if result is None else result


def _variable(session: MontySession, name: str) -> object:
    try:
        return session.feed_run(name)
    except MontyRuntimeError as error:
        if isinstance(error.exception(), NameError):
            return None
        raise


def _values(result: object) -> tuple[Value, ...]:
    """Empty if the result cannot be an answer."""
    items = list(result) if isinstance(result, list | tuple | set | frozenset) else [result]
    values: list[Value] = []
    room = _RESULT_CHARACTERS
    for item in items:
        value = float(item) if isinstance(item, Decimal) and item.is_finite() else item
        is_number = isinstance(value, int | float) and abs(value) < 1e300 and not math.isnan(value)
        if not (isinstance(value, Value) and (is_number or isinstance(value, str))):
            return ()
        if (room := room - len(str(value)) - 1) < 0:
            return ()
        values.append(value)
    # A set's order differs between processes.
    ordered = sorted(values, key=str) if isinstance(result, set | frozenset) else values
    return tuple(ordered) if any(str(value).strip() for value in values) else ()


def _out_of_time(program: str) -> Outcome:
    return Outcome(program, cause="time limit", error=f"The program ran for over {CPU_SECONDS:g} seconds.")


def _failure(program: str, error: MontySyntaxError | MontyRuntimeError) -> Outcome:
    raised, message = error.exception(), error.display("type-msg")[:_MESSAGE_CHARACTERS]
    if isinstance(raised, TimeoutError):
        return _out_of_time(program)
    if isinstance(raised, MemoryError):
        return Outcome(program, cause="memory limit", error="The program used too much memory or output.")
    causes: dict[Cause, bool] = {
        "syntax error": isinstance(raised, SyntaxError),
        "missing library": isinstance(raised, ImportError),
        "unsupported Python": isinstance(raised, NotImplementedError),
        "no access": isinstance(raised, PermissionError) or "not supported in this environment" in message,
        "recursion limit": isinstance(raised, RecursionError),
        "runtime error": True,
    }
    place = "".join(f"Line {frame.line}: " for frame in error.traceback()[-1:])
    return Outcome(program, cause=next(cause for cause in causes if causes[cause]), error=place + message)
