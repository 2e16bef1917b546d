from pathlib import Path

from touchstone_core import processes


def test_the_cause_is_the_last_error_unless_the_log_could_not_be_written(tmp_path, monkeypatch):
    log = tmp_path / "log"
    log.write_text("loading\nValueError: bad shape\ncleaning up\n")
    assert processes.last_error(log) == "ValueError: bad shape"
    log.write_text(
        "  exitcode  : -9 (pid: 515)\n  traceback : Signal 9 (SIGKILL) received by PID 515\n=====\n"
    )
    assert "out of memory" in processes.last_error(log)
    monkeypatch.setattr(processes.tempfile, "TemporaryFile", lambda dir: Path("/dev/full").open("wb"))  # noqa: SIM115
    assert processes.last_error(log).startswith("No space left on device")
