"""The stage as the pipeline calls it, through torchrun."""

import json
import os
import shutil
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.environment import touchstone
from tests.support.pretraining import changed, curve, train
from touchstone_core.errors import Paused, UserError
from touchstone_core.formats.corpus import BLEND_FILE
from touchstone_core.training.checkpoints import checkpoint_at, complete_checkpoints
from touchstone_core.training.launch import Launch
from touchstone_pretrain.stage import pretrain

pytestmark = pytest.mark.slow


def run(job, **launch):
    return pretrain(
        job.settings, base=job.base, blend=job.blend, out=job.out, launch=Launch(**launch), seed=job.seed
    )


def test_a_signal_saves_and_pauses(make_job, monkeypatch):
    # Slurm sets this for GPUs that it only pretends to have.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    job, ended = make_job(steps=20_000, save_every=20_000), threading.Event()

    def signal_once_training():
        while not ended.is_set() and not curve(job, "loss"):
            time.sleep(0.1)
        if not ended.is_set():
            os.kill(os.getpid(), signal.SIGUSR1)

    threading.Thread(target=signal_once_training).start()
    try:
        with pytest.raises(Paused, match="on request"):
            run(job)
    finally:
        ended.set()
    assert [checkpoint.step for checkpoint in complete_checkpoints(job.out)] == [len(curve(job, "loss"))]
    assert min(curve(job, "tokens_per_second")) > 0 and min(curve(job, "memory_gb")) > 0
    assert min(curve(job, "seconds_left")) > 0 and curve(job, "mfu") == []


def test_two_nodes_go_on_from_the_checkpoint_before_a_damaged_one(trained, copy_run, capfd, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    job = copy_run(trained())
    (checkpoint_at(job.out, 8).folder / "state.json").write_text("{")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with ThreadPoolExecutor() as nodes:
        first, second = nodes.map(lambda rank: run(job, nodes=2, node_rank=rank, master_port=port), range(2))
    assert first == second
    assert curve(job, "loss") == pytest.approx(curve(trained(), "loss"), abs=1e-5)
    assert (first["steps"], first["tokens"], first["damaged_checkpoints"]) == (8, 1024, 1)
    assert first["epochs"] == pytest.approx({"filings": 768 / 177, "news": 256 / 44})
    assert first["last_validation_loss"] < first["first_validation_loss"]
    assert set(first["last_validation_loss_by_source"]) == {"filings", "news", "general"}
    assert (job.out / first["final_checkpoint"]).is_dir()
    said = capfd.readouterr().err
    assert "step 8 is damaged" in said and "going on from step 4" in said
    assert "do not fill a sequence: news (8)" in said


def test_a_finished_run_starts_no_process(trained, copy_run):
    job = copy_run(trained())
    assert run(job, python="absent")["loss"] == curve(job, "loss")[-1]


def test_another_runs_checkpoints_are_refused(trained, copy_run, tmp_path):
    job = copy_run(trained(), until=4)
    with pytest.raises(UserError, match="other values of: learning_rate, seed"):
        run(changed(job, learning_rate=1.0).model_copy(update={"seed": 5}))
    with pytest.raises(UserError, match="other values of: adam_beta1"):
        run(changed(job, adam_beta1=0.5))
    blend = shutil.copytree(job.blend, tmp_path / "blend")
    job.read_blend().model_copy(update={"content": "second"}).save(blend / BLEND_FILE)
    with pytest.raises(UserError, match="other values of: data"):
        run(job.model_copy(update={"blend": blend}))
    assert curve(train(job), "loss") == curve(trained(), "loss")


def test_a_corpus_of_a_larger_vocabulary_is_refused(make_job, make_base):
    with pytest.raises(UserError, match="vocabulary of 250 tokens, and the model only 200"):
        run(make_job().model_copy(update={"base": make_base(vocab_size=200)}))


def check_gpu(tmp_path, **environment):
    done = touchstone("check-gpu", "--json", "--out", tmp_path, env=os.environ | environment)
    report = json.loads(done.stdout)
    assert report["passed"] and not list(tmp_path.iterdir())
    assert report["checks"]["tokens_per_second"]["value"] > 0
    return report, {name for name, check in report["checks"].items() if check["passed"]}


def test_check_gpu_says_when_it_ran_on_the_cpu(tmp_path):
    report, passed = check_gpu(tmp_path, CUDA_VISIBLE_DEVICES="")
    assert (report["device"], passed) == ("CPU", {"logit_error", "resumed_loss_difference"})


@pytest.mark.gpu
def test_check_gpu_passes_on_a_gpu(tmp_path):
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    assert check_gpu(tmp_path)[1] == {"logit_error", "resumed_loss_difference", "peak_memory_gb"}


def test_a_measurement_fails_past_its_limit_or_without_a_number():
    from touchstone_pretrain.check.node import Measurement, NodeReport

    def passed(value):
        return NodeReport("GPU", 1, 1, {"speed": Measurement(5.0), "error": Measurement(value, 0.1)}).passed

    assert [passed(value) for value in (0.1, 0.2, float("nan"), None)] == [True, False, False, False]
