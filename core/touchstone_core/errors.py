"""The failures that the command line turns into a message and an exit code."""

from importlib.util import find_spec
from pathlib import Path


class TouchstoneError(Exception):
    """A failure whose message says all that the user needs."""

    exit_code = 1


class UserError(TouchstoneError):
    """A mistake in a file, key or flag. The message names it and gives the cure."""

    exit_code = 2


class ReadFailed(UserError):
    """A file could not be opened or read. Its content is not at fault, so another try may succeed."""


class MissingColumn(UserError):
    """A file lacks a column. Its own type lets a caller suggest a flag in place of renaming the column."""


class StageFailed(TouchstoneError):
    """An engine stopped."""

    def __init__(self, stage: str, cause: str, log: Path) -> None:
        super().__init__(f"Stage {stage} failed: {cause}\nFull log: {log}")


class Paused(TouchstoneError):
    """Training saved and stopped on request. The same command resumes it."""

    exit_code = 75  # EX_TEMPFAIL; Slurm scripts requeue on it.


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Refuse, without importing anything, when one of the top-level `modules` is not installed."""
    missing = [module for module in modules if find_spec(module) is None]
    if missing:
        from touchstone_core.installation import pip_arguments

        python = " under Python 3.12" if extra in ("train", "pretrain") else ""
        raise UserError(
            f"{purpose} needs {', '.join(missing)}, from the '{extra}' extra. "
            f"Run `pip install {pip_arguments(extra)}`{python}, or the same with `uv pip`."
        )


def did_you_mean(word: str, choices: list[str]) -> str:
    """A sentence that suggests the nearest choice, or lists them all."""
    from difflib import get_close_matches

    close = get_close_matches(word, choices, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(choices)}."
