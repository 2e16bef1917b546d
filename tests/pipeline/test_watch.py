import json
import shutil

import pytest

from tests.support.environment import touchstone
from tests.support.runs import modification_times
from touchstone_core.formats.summaries import RunSummary
from touchstone_eval.importer.stage import import_data
from touchstone_eval.results import load_results
from touchstone_pipeline.checkpoint_eval.foreign_checkpoints import what_is_lacking
from touchstone_pipeline.packaged import SAMPLE

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    import_data(SAMPLE / "benchmark", folder, tasks=["fpb"])
    return folder


def test_a_checkpoint_is_not_whole_until_all_its_parts_are(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "checkpoint-1")

    def lacking(quiet_seconds=0):
        return what_is_lacking(folder, needs_tokenizer=True, quiet_seconds=quiet_seconds)

    assert lacking() is None
    (folder / "config.json").touch()
    assert "still being written" in lacking(quiet_seconds=3600)
    (folder / "trainer_state.json").write_text("{}")
    assert lacking(quiet_seconds=3600) is None
    (folder / "tokenizer.json").unlink()
    assert "tokenizer" in lacking()
    shard = (folder / "model.safetensors").rename(folder / "model-00001-of-00002.safetensors")
    assert "index" in lacking()
    index = {"weight_map": {"a": shard.name, "b": "model-00002-of-00002.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "model-00002-of-00002.safetensors").write_bytes(shard.read_bytes()[:-1])
    assert "00002-of-00002.safetensors is missing or unfinished" in lacking()


def test_watch_evaluates_each_whole_checkpoint_once(tiny_model, data, tmp_path):
    for step in (5, 10):
        shutil.copytree(tiny_model, tmp_path / f"checkpoint-{step}")
    cut = tmp_path / "checkpoint-10" / "model.safetensors"
    cut.write_bytes(cut.read_bytes()[:-8])
    options = ["--once", "--tasks", "fpb", "--data", data, "--set", "wandb.mode=disabled"]
    assert "checkpoint-10 is not ready" in touchstone("watch", tmp_path, *options).stderr
    first = modification_times(tmp_path / "touchstone" / "checkpoint-5")
    shutil.copy(tiny_model / "model.safetensors", cut)
    assert "checkpoint-10" in touchstone("watch", tmp_path, *options).stdout
    assert first and modification_times(tmp_path / "touchstone" / "checkpoint-5") == first
    assert "fpb" in load_results(tmp_path / "touchstone" / "checkpoint-10" / "eval").tasks


def test_the_callback_scores_checkpoints_that_the_trainer_deletes_at_once(tiny_model, data, tmp_path):
    from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

    from touchstone_pipeline.callback import EvaluationCallback

    callback = EvaluationCallback(
        "fpb", data=data, out=tmp_path / "scores", wandb={"mode": "disabled"}, max_new_tokens=4
    )
    arguments = {
        "max_steps": 3,
        "save_steps": 1,
        "save_total_limit": 1,
        "learning_rate": 0.01,
        "use_cpu": True,
    }
    Trainer(
        AutoModelForCausalLM.from_pretrained(tiny_model),
        TrainingArguments(tmp_path / "training", report_to=[], **arguments),
        train_dataset=[{"input_ids": [5, 6, 7], "labels": [5, 6, 7]}] * 8,
        processing_class=AutoTokenizer.from_pretrained(tiny_model),
        callbacks=[callback],
    ).train()
    assert [path.name for path in (tmp_path / "training").glob("checkpoint-*")] == ["checkpoint-3"]
    models = RunSummary.load(tmp_path / "scores" / "summary.json").models
    assert [model.step for model in models] == [1, 2, 3]
    assert len({load_results(tmp_path / "scores" / model.results).model["weights"] for model in models}) == 3
    assert sum(model.best for model in models) == 1
