import json
import os
import pickle
import shutil

import pytest

from tests.support.environment import touchstone
from tests.support.pretraining import train
from touchstone_core.errors import UserError
from touchstone_core.training.checkpoints import checkpoint_at
from touchstone_pretrain.convert import export, model_files
from touchstone_pretrain.convert.export import ExportDiffers, export_checkpoint, verify_export

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def untouched(make_job):
    """A model after a round trip through Megatron: its one step is the warmup's first, at a rate of zero."""
    from touchstone_core.errors import Paused

    job = make_job(sequence_length=208, tensor_parallel=2).model_copy(update={"deadline": 1.0})
    with pytest.raises(Paused):
        train(job, 2)
    return job, checkpoint_at(job.out, 1).folder


def load(folder):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(folder)


def test_a_round_trip_keeps_every_weight_and_megatron_gives_the_same_logits(untouched, tmp_path, monkeypatch):
    import torch
    from safetensors.torch import load_file

    job, checkpoint = untouched
    monkeypatch.setattr(model_files, "SHARD_BYTES", 40_000)
    export_checkpoint(checkpoint, tmp_path / "model")
    assert len(list((tmp_path / "model").glob("model-0000?-of-0000?.safetensors"))) > 2
    before, after = load(job.base), load(tmp_path / "model")
    torch.testing.assert_close(after.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert after.lm_head.weight.shape[0] == 260 and job.read_blend().vocabulary_size == 250
    assert after.config.rope_parameters["rope_theta"] == 1e6
    probe = load_file(checkpoint / "probe.safetensors")
    assert probe["positions"].max() > 200
    expected = before(probe["tokens"][None]).logits[0, probe["positions"]]
    torch.testing.assert_close(probe["logits"], expected, rtol=0, atol=1e-5)


def test_a_sharded_export_trains_again(untouched, make_job, trained, tmp_path, monkeypatch):
    from tests.support.pretraining import curve

    monkeypatch.setattr(model_files, "SHARD_BYTES", 40_000)
    export_checkpoint(untouched[1], tmp_path / "model")
    job = train(make_job().model_copy(update={"base": tmp_path / "model"}))
    assert curve(job, "loss") == curve(trained(), "loss")


@pytest.mark.parametrize("change", [{"rms_norm_eps": 1e-5}, {"rope_theta": 10_000.0}])
def test_equal_weights_under_another_config_fail_verification(untouched, tmp_path, change):
    export_checkpoint(untouched[1], tmp_path)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(ExportDiffers):
        verify_export(untouched[1], tmp_path)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_swapped_gate_and_up_fail_and_leave_nothing(trained, tmp_path, monkeypatch, precision):
    real = export._tensors

    def swapped(*arguments):
        for name, tensor in real(*arguments):
            yield name.replace("gate_", "UP_").replace("up_", "gate_").replace("UP_", "up_"), tensor

    monkeypatch.setattr(export, "_tensors", swapped)
    with pytest.raises(ExportDiffers, match="was not kept"):
        export_checkpoint(checkpoint_at(trained(precision=precision).out, 8).folder, tmp_path / "model")
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_damaged_weights_are_refused(untouched, tmp_path):
    checkpoint = shutil.copytree(untouched[1], tmp_path / "checkpoint")
    file = checkpoint / "model" / "__0_0.distcp"
    file.write_bytes(bytes(file.stat().st_size))
    with pytest.raises(UserError, match="has changed since it was written"):
        export_checkpoint(checkpoint, tmp_path / "model")


def test_a_checkpoints_index_cannot_run_code(tmp_path):
    from touchstone_pretrain.convert.checkpoint_reader import CheckpointReader

    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / ".metadata").write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(UserError, match="not a checkpoint's index"):
        CheckpointReader(tmp_path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("name", ["notes.txt", ".git"])
def test_other_files_are_never_replaced(untouched, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match="Choose a new or empty folder"):
        export_checkpoint(untouched[1], tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_the_command_needs_only_the_checkpoint_and_not_its_optimizer(make_job, tiny_model, tmp_path):
    from touchstone_core.models import load_tokenizer

    job = train(make_job(steps=1).model_copy(update={"base": shutil.copytree(tiny_model, tmp_path / "base")}))
    checkpoint = checkpoint_at(job.out, 1).folder.rename(tmp_path / "moved")
    shutil.rmtree(job.base)
    shutil.rmtree(checkpoint / "optimizer")
    done = touchstone("export", checkpoint, "--out", tmp_path / "model", "--json")
    assert json.loads(done.stdout)["parameters"] == load(tmp_path / "model").num_parameters()
    ours, original = load_tokenizer(tmp_path / "model"), load_tokenizer(tiny_model)
    assert ours.encode("净利润 rose") == original.encode("净利润 rose")
    assert ours.chat_template == original.chat_template
    assert (
        "not a pretraining checkpoint"
        in touchstone("export", job.out, "--out", tmp_path / "x", expect=2).stderr
    )
