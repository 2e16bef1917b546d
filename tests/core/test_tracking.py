"""The real wandb library, read back from its files or from a stand-in server on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import psutil
import pytest

from tests.support.environment import is_running, need, touchstone, wait_until
from tests.support.wandb_files import read_parts, stand_in_server
from touchstone_core.errors import TouchstoneError
from touchstone_core.tracking import WandbSettings, client, follow_training, log_evaluation
from touchstone_core.tracking.upload import upload
from touchstone_core.training.log import StepRecord, log_step, start_log

pytestmark = pytest.mark.slow

KEY = "0123456789" * 4


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Every test talks to this server or to none, and has a home folder of its own."""
    need(find_spec("wandb"), "the wandb extra")
    for name in [name for name in os.environ if name.startswith(("WANDB_", "XDG_", "NETRC"))]:
        monkeypatch.delenv(name)
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path / "home")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    with stand_in_server() as server:
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_API_KEY", KEY)
        monkeypatch.setattr("touchstone_core.tracking.upload.RETRIES", 1)
        yield server


@pytest.fixture
def run(tmp_path):
    return tmp_path / "研究 run"


def following(run, mode="offline", config=None):
    return follow_training(WandbSettings(mode=mode), run, "group", "pretrain", run / "stage", config or {})


def train(run, first, last):
    start_log(run / "stage", 1000, first - 1)
    for step in range(first, last + 1):
        log_step(run / "stage", StepRecord(step=step, loss=1 / step))


def curve(rows, key="train/loss"):
    return [(row["step"], row[key]) for row in rows if key in row]


def losses(last):
    return [(step, 1 / step) for step in range(1, last + 1)]


def test_curves_continue_after_a_requeue_and_a_torn_file(run, server, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "the-callers-own")
    config = {"learning_rate": 1e-5, "url": "https://me:hunter2@host"}
    with following(run, config=config):
        train(run, 1, 300)
    # A kill loses the end of W&B's file, and training goes back to its checkpoint.
    [file] = run.glob("wandb/*/*.wandb")
    os.truncate(file, file.stat().st_size * 2 // 3)
    assert file.stat().st_size > 32768
    with following(run, config=config):
        train(run, 101, 310)
        validation = StepRecord(step=310, validation_loss=2.5, validation_loss_by_source={"新闻": 2.0})
        log_step(run / "stage", validation)
    with following(run, config=config):
        pass
    first, second = read_parts(run)
    assert 100 < len(first["rows"]) < 300
    assert curve(first["rows"] + second["rows"]) == losses(310)
    assert curve(second["rows"], "validation/loss/新闻") == [(310, 2.0)]
    assert curve(second["rows"], "validation/loss/u65b0u95fb") == [(310, 2.0)]
    assert first["run"][0]["run_id"] == second["run"][0]["run_id"] != "the-callers-own"
    assert second["run"][0]["run_group"] == "group"
    assert second["run"][0]["config"]["update"]["learning_rate"] == 1e-5
    written = b"".join(file.read_bytes() for file in run.rglob("*") if file.is_file())
    assert KEY.encode() not in written and b"hunter2" not in written
    assert (server.requests, list((run.parent / "home").iterdir())) == (0, [])
    assert upload(run)["uploaded"] == 2
    assert curve(server.rows) == losses(310)


def test_a_job_that_is_killed_and_never_resumed_loses_no_point(run, server):
    job = (
        "import pathlib, sys, time\nfrom touchstone_core.tracking import *\nrun = pathlib.Path(sys.argv[1])\n"
        "with follow_training(WandbSettings(), run, 'group', 'pretrain', run / 'stage', {}): time.sleep(600)"
    )
    train(run, 1, 400)
    with subprocess.Popen([sys.executable, "-c", job, run]) as process:
        wait_until(lambda: any(file.stat().st_size > 100 for file in run.glob("wandb/*/*.wandb")))
        children = psutil.Process(process.pid).children(recursive=True)
        for each in (process, *children):
            each.kill()
    wait_until(lambda: not any(is_running(child.pid) for child in children))
    log_step(run / "stage", StepRecord(step=401, loss=1 / 401))
    upload(run.rename(run.with_name("moved")))
    assert curve(server.rows) == losses(401)


def test_refused_tables_are_not_counted_and_arrive_later_from_a_moved_run(run, server, capfd):
    def evaluate(mode, step):
        tables = {"replies": (["reply"], [[f"第{step}"]])}
        log_evaluation(WandbSettings(mode=mode), run, "group", "sft", step, {"fiqa-sa/a b": step}, tables)

    server.refusals = {"createArtifact": 403}
    evaluate("online", 1)
    assert "403" in capfd.readouterr().err
    evaluate("offline", 2)
    moved = run.rename(run.with_name("moved"))
    for refused in ("createArtifact", "upload/media"):
        server.refusals = {refused: 403}
        with pytest.raises(TouchstoneError, match="not uploaded, and 0 were"):
            upload(moved)
        assert "403" in capfd.readouterr().err
    server.refusals, server.runs, server.files = {}, {}, {}
    assert upload(moved) == {"uploaded": 2, "uploaded_before": 0, "in_use": 0}
    assert sorted(server.tables) == [[["第1"]], [["第2"]]]
    names = ("checkpoint_step", "eval/fiqa-sa/a b", "eval/fiqa_sa/a_b")
    assert [[row[name] for name in names] for row in server.rows] == [[1, 1, 1], [2, 2, 2]]


def test_a_refusal_an_outage_and_a_deleted_run_each_give_their_reason(run, server, capfd):
    server.refusals = {"file_stream": 403}
    with following(run, "online"):
        train(run, 1, 3)
    assert "403" in capfd.readouterr().err
    for words, status in (("file_stream", 403), ("", 503)):
        server.refusals = {words: status}
        with pytest.raises(TouchstoneError, match="not uploaded"):
            upload(run)
        assert f"says {status}" in capfd.readouterr().err
    server.refusals = {}
    assert upload(run)["uploaded"] == 1
    [deleted] = server.runs
    server.refusals, server.runs = {f'"name":"{deleted}"': 409}, {}
    with pytest.raises(TouchstoneError, match="--new-ids"):
        upload(run, again=True)
    upload(run, again=True, new_ids=True)
    with following(run, "online"):
        train(run, 4, 5)
    assert len(server.runs) == 1 and deleted not in server.runs
    assert curve(server.rows) == losses(5)


def test_checkpoints_keep_their_axis_whatever_order_they_finish_in(run):
    def evaluate(step):
        tables = {"fineval/a": (["reply", "right"], [["积极\ud83d", True], [None, 0.5]])}
        log_evaluation(WandbSettings(), run, "group", "sft", step, {"fpb/accuracy": step / 1000}, tables)

    evaluate(300)
    with ThreadPoolExecutor() as pool:
        list(pool.map(evaluate, [100, 200, 300]))
    parts = read_parts(run)
    points = [(row["checkpoint_step"], row["eval/fpb/accuracy"]) for part in parts for row in part["rows"]]
    assert points[0] == (300, 0.3) and sorted(points) == [(100, 0.1), (200, 0.2), (300, 0.3)]
    assert len({part["run"][0]["run_id"] for part in parts}) == 1
    assert parts[0]["metric"][-1]["step_metric"] == "checkpoint_step"
    table = parts[0]["folder"] / "files" / parts[0]["rows"][0]["tables/fineval/a.path"]
    assert json.loads(table.read_text())["data"] == [["积极\\ud83d", True], [None, 0.5]]


def test_online_records_arrive_live_and_sync_fills_the_gaps(run, server, monkeypatch, capfd):
    with monkeypatch.context() as patch:
        patch.delenv("WANDB_API_KEY")
        with following(run, "online"):
            train(run, 1, 2)
    assert "touchstone sync" in capfd.readouterr().err
    with following(run, "online"):
        train(run, 3, 4)
        deadline = time.monotonic() + 90
        while len(server.rows) < 2 and time.monotonic() < deadline:
            time.sleep(0.2)
        assert curve(server.rows) == losses(4)[2:]
        counts = json.loads(touchstone("sync", run, "--json").stdout)
        assert counts == {"uploaded": 0, "uploaded_before": 0, "in_use": 2}
    assert json.loads(touchstone("sync", run.parent, "--json").stdout)["uploaded"] == 1
    assert sorted(curve(server.rows)) == losses(4)


def test_an_outage_costs_a_warning_and_sync_uploads_afterwards(run, server, monkeypatch, capfd):
    monkeypatch.setattr(client, "NETWORK_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent, monkeypatch.context() as patch:
        patch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with following(run, "online"):
            train(run, 1, 3)
    assert "logged offline" in capfd.readouterr().err
    with following(run):
        train(run, 4, 5)
    server.refusals = {"": 401}
    assert "not uploaded" in touchstone("sync", run, expect=1).stderr
    server.refusals = {}
    stored = next(run.glob("wandb/offline-run-*/*.wandb"))
    killed_early = run / "wandb" / "offline-run-20260101_000000-early" / "run-early.wandb"
    killed_early.parent.mkdir()
    killed_early.write_bytes(stored.read_bytes()[:7])
    touchstone("sync", run)
    assert curve(server.rows) == losses(5)
    assert "holds no W&B files" in touchstone("sync", run / "stage", expect=2).stderr


def test_a_hang_is_cut_short(run, tmp_path, monkeypatch, capfd):
    (tmp_path / "wandb.py").write_text("import time; time.sleep(600)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(client, "PATIENCE_SECONDS", 0.2)
    before = set(psutil.Process().children())
    log_evaluation(WandbSettings(), run, "group", "sft", 1, {"a": 1.0})
    assert "hung" in capfd.readouterr().err
    assert set(psutil.Process().children()) <= before


def test_without_wandb_or_a_writable_folder_the_work_goes_on(run, monkeypatch, capfd):
    with following(run, "disabled"):
        train(run, 1, 1)
    assert not (run / "wandb").exists()
    (run / "wandb").touch()
    with pytest.raises(ZeroDivisionError), following(run):
        raise ZeroDivisionError
    assert "W&B did not get pretrain" in capfd.readouterr().err
    monkeypatch.setattr(client, "find_spec", lambda name: None)
    monkeypatch.setattr(client, "_is_installed", client._is_installed.__wrapped__)
    log_evaluation(WandbSettings(), run, "group", "sft", 1, {"a": 1.0})
    assert "Install the 'wandb' extra" in capfd.readouterr().err
