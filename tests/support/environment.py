"""What the machine offers to tests and benchmarks."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

REPOSITORY = Path(__file__).parents[2]


def shared_path():
    return Path(os.environ.get("TOUCHSTONE_TEST_DATA", REPOSITORY.parent / "shared" / "data"))


class RealData:
    """The test-data folder. `data / "corpus"` is that part's path, and skips the test if it is not there."""

    def __init__(self, root):
        self.root, self.parent = root, root.parent

    def __truediv__(self, part):
        path = self.find(part)
        need(path.exists(), f"{part} in the test data (see TOUCHSTONE_TEST_DATA in docs/architecture.md)")
        return path

    def find(self, part):
        """What `touchstone data fetch` downloads is the benchmark's part, with no folder around it."""
        first, *rest = Path(part).parts
        if first in ("benchmark", "more-benchmarks") and (self.root / "fpb").is_dir():
            return self.root.joinpath(*rest)
        return self.root / part


def need(present, what):
    """Skip a test that lacks something. CI installs everything, so there a lack is a failure."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def touchstone(*arguments, expect=0, **options):
    """Run the command as a user would, and check its exit code."""
    command = [sys.executable, "-m", "touchstone_pipeline", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == expect, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def wait_until(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.05)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
