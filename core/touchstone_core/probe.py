"""Asking another interpreter, before a stage starts, whether it has what the stage needs."""

import shutil
import subprocess
import sys
from collections.abc import Sequence

_UNFIT = 3


def probe(python: Sequence[str], arguments: Sequence[str], absent: str) -> str | None:
    """What a module that ends in `answer_probe` finds wrong, or `absent` if it cannot be imported.

    Empty if all is well. None if that cannot be known, as a login node may be unable to start what a job can.
    """
    if not (python and shutil.which(python[0])):
        return None
    done = subprocess.run([*python, *arguments], capture_output=True, text=True)
    if done.returncode == 0:
        return ""
    if done.returncode == _UNFIT:
        return done.stdout.strip().rpartition("\n")[2]
    return absent if "No module named" in done.stderr else None


def answer_probe(problem: str) -> None:
    if problem:
        print(problem)
        sys.exit(_UNFIT)
