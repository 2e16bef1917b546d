"""Helpers for tests of whole runs."""

import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

from touchstone_core.training.checkpoints import checkpoint_at
from touchstone_core.training.log import start_log

# The cheapest whole recipe. The quickstart takes longer, because it learns.
SMALL = str(Path(__file__).with_name("small.yaml"))


def set_flags(*overrides):
    return [part for override in overrides for part in ("--set", override)]


def start_touchstone(*arguments, log):
    with log.open("ab") as output:
        command = [sys.executable, "-m", "touchstone_pipeline", *map(str, arguments)]
        # A shell starts background commands deaf to Ctrl-C, and their children would inherit that.
        hear_interrupts = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        return subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, preexec_fn=hear_interrupts)


def leave_checkpoints(run, stage, steps, holds=(), total=100):
    """The marks that a trainer leaves, without the training."""
    start_log(run.path(stage), total, resumed_step=0)
    for step in steps:
        checkpoint = checkpoint_at(run.path(stage), step)
        checkpoint.folder.mkdir(parents=True)
        checkpoint.mark_complete(holds)


def modification_times(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and not file.name.startswith("."))
    return {file: file.stat().st_mtime_ns for file in files}


def weights(model):
    return {file.name: file.read_bytes() for file in model.glob("*.safetensors")}


def record_run(run, restart=False):
    from touchstone_pipeline.run.resolve import record_runs
    from touchstone_pipeline.run.upgrades import Versions

    record_runs([run], Versions.of(run.home), restart=restart)
