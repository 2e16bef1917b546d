"""The quick faults. `python -m tests.faults` has the rest."""

import errno
import signal
import sys

import psutil
import pytest

from tests.support.environment import is_running, touchstone, wait_until
from tests.support.runs import SMALL, set_flags, start_touchstone
from touchstone_core.store import atomic
from touchstone_core.store.locking import exclusive
from touchstone_pipeline.cli import main

pytestmark = pytest.mark.slow


def test_a_second_command_on_a_folder_is_refused(tmp_path):
    with exclusive(tmp_path):
        assert "Another touchstone command" in touchstone("run", SMALL, "--out", tmp_path, expect=2).stderr


def test_a_folder_of_other_things_is_left_alone(tmp_path):
    (tmp_path / "data").mkdir()
    assert "already holds 'data'" in touchstone("run", SMALL, "--out", tmp_path, expect=2).stderr


def test_a_full_disk_is_named_and_leaves_no_part_of_a_file(tmp_path, monkeypatch, capsys):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(atomic.os, "fsync", full)
    monkeypatch.setattr(sys, "argv", ["touchstone", "run", SMALL, "--out", str(tmp_path)])
    with pytest.raises(SystemExit, match="1"):
        main()
    assert "No space left on device. Free some space" in capsys.readouterr().err
    assert {path.name for path in tmp_path.iterdir()} <= {".lock"}


def test_a_dead_engine_is_reported_with_its_stage_and_log_and_ctrl_c_leaves_no_process(tiny_model, tmp_path):
    engine = tmp_path / "python"
    engine.write_text('#!/bin/sh\necho "ImportError: libnccl is missing"\nexit 1\n')
    engine.chmod(0o755)
    flags = set_flags(
        f"model.base={tiny_model}", "pretrain=null", "mix.max_length=2048", "wandb.mode=disabled"
    )
    flags += set_flags(f"local.python.sft={engine}", f"local.python.eval={engine}")
    arguments = ["run", SMALL, "--out", tmp_path / "run", *flags]
    message = touchstone(*arguments, expect=1).stderr
    assert "Stage sft failed: ImportError: libnccl is missing" in message
    assert "logs/node-0.log" in message

    engine.write_text("#!/bin/sh\nsleep 600 &\nwait\n")
    process = start_touchstone(*arguments, log=tmp_path / "log")
    parent = psutil.Process(process.pid)
    wait_until(lambda: len(parent.children(recursive=True)) >= 4, 120)
    descendants = parent.children(recursive=True)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert "Interrupted" in (tmp_path / "log").read_text()
    wait_until(lambda: not any(is_running(child.pid) for child in descendants), 10)
