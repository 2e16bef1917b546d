"""The whole recipe on tiny models of other architectures, with their real configs and chat templates."""

import json
import shutil
from unittest.mock import Mock

import pytest
import yaml

from tests.support.old_transformers import assert_same_in_old_transformers
from tests.support.pretraining import train
from tests.support.tuning_driver import Case, run_cases
from touchstone_core.errors import Paused
from touchstone_core.formats.summaries import RunSummary
from touchstone_core.training.log import read_log
from touchstone_pipeline.checkpoint_eval.evaluate import evaluate_by_name
from touchstone_pipeline.checkpoint_eval.models import pending_models
from touchstone_pipeline.commands._runs import requested_run
from touchstone_pipeline.config.files import load_recipe
from touchstone_pipeline.executors.local import run_locally, run_stages
from touchstone_pipeline.packaged import SAMPLE
from touchstone_pipeline.run.start import started
from touchstone_pipeline.stages.tiny_model import build_tiny_model
from touchstone_pretrain.model_config import read_pretrainable

pytestmark = pytest.mark.slow

SIZES = {"num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 32, "vocab_size": 320}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
TRAINING = {"global_batch_size": 2, "steps": 4, "learning_rate": 0.01, "precision": "fp32"}
LLAMA_TOKENS = ["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]


def write_model(folder, real, template):
    """The real config, with only its sizes and token ids changed. Llama's is as transformers 5 saves it."""
    from tokenizers.processors import TemplateProcessing
    from transformers import AutoConfig, AutoTokenizer, PreTrainedTokenizerFast

    config = json.loads((real / "config.json").read_text())
    sizes = SIZES | {"tie_word_embeddings": config["tie_word_embeddings"]}
    texts = [file.read_text() for file in sorted((SAMPLE / "corpus" / "finance-en").glob("*.txt"))]
    build_tiny_model(texts, folder, config["model_type"], **sizes | {"vocab_size": 300})
    tokenizer = AutoTokenizer.from_pretrained(folder)
    if config["model_type"] == "llama":
        backend, start = tokenizer.backend_tokenizer, LLAMA_TOKENS[0]
        backend.add_special_tokens(LLAMA_TOKENS)
        backend.post_processor = TemplateProcessing(
            f"{start} $A", special_tokens=[(start, backend.token_to_id(start))]
        )
        tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=backend, bos_token=start, eos_token="<|endoftext|>"
        )
    else:
        tokenizer.add_tokens(["<think>", "</think>"])
    build_tiny_model(["a"], folder, config["model_type"], **sizes)
    tokenizer.chat_template = (template / "chat_template.jinja").read_text()
    tokenizer.save_pretrained(folder)
    ids = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    (folder / "config.json").write_text(json.dumps(config | sizes | ids | {"torch_dtype": "float32"}))
    if config["model_type"] == "llama":
        AutoConfig.from_pretrained(folder).save_pretrained(folder)


def write_recipe(folder):
    recipe = {
        "model": {"base": str(folder / "base")},
        "data": {"raw": str(folder / "benchmark")},
        "corpus": {"paths": [str(SAMPLE / "corpus" / "finance-en")], "shards": 1, "validation_share": 0.2},
        "pretrain": {**TRAINING, "sequence_length": 64, "validation_sequences": 2},
        "sft": {**TRAINING, "zero_stage": 0},
        "eval": {"tasks": ["fpb"], "limit": 2, "max_new_tokens": 4},
        "hooks": {"checkpoints": "final", "pick_best": False},
        "wandb": {"mode": "disabled"},
    }
    shutil.copytree(SAMPLE / "benchmark" / "fpb", folder / "benchmark" / "fpb")
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    return folder / "recipe.yaml"


def run_until_tuning(folder, monkeypatch):
    """Returns the run and its tuning job. Pretraining's ranks are forked, which spares their imports."""
    out, recipe, versions = requested_run(str(write_recipe(folder)), folder / "run", [], upgrade=False)
    tuning = Mock(side_effect=Paused("later"))
    monkeypatch.setattr("touchstone_pretrain.stage.run_workers", lambda _, __, job, *rest: train(job))
    monkeypatch.setattr("touchstone_sft.stage.run_workers", tuning)
    with (
        started({out: recipe}, out, on_slurm=False, restart=False, versions=versions) as (run,),
        pytest.raises(Paused),
    ):
        run_stages(run, [name for name, stage in run.stages.items() if not stage.is_evaluation])
    return run, tuning.call_args.args[2]


def test_qwen3_and_llama_pass_the_whole_recipe_and_come_out_as_they_went_in(
    shared_data, tmp_path, monkeypatch
):
    """Starting the engines is most of a run's cost, so the two share their processes."""
    real, runs, cases, written = shared_data / "chat-templates", [], [], []
    for config, template in [("Qwen3-0.6B", "Qwen3-0.6B"), ("Llama-3.1-8B", "Llama-3.2-3B-Instruct")]:
        write_model(tmp_path / config / "base", real / config, real / template)
        run, job = run_until_tuning(tmp_path / config, monkeypatch)
        runs.append(run)
        cases.append(Case(job=job))
    run_cases(cases, tmp_path / "driver", processes=1)
    for run in runs:
        folder = run.folder.parent
        run_stages(run, ["sft"])
        for model in pending_models(run):
            evaluate_by_name(run, model.name)
        run_locally([run])
        assert RunSummary.load(folder / "run" / "summary.json").finished
        held_out = [each.validation_loss for each in read_log(folder / "run" / "pretrain")[1]]
        assert held_out[-1] < held_out[0]
        written += (models := [run.path("export") / "model", folder / "run" / "model"])
        assert [read_pretrainable(model) for model in models] == [read_pretrainable(folder / "base")] * 2
    assert_same_in_old_transformers(written)


def test_a_run_that_began_with_llama_rewritten_as_qwen2_goes_on_with_that_copy(shared_data, tmp_path):
    from touchstone_core.store.fingerprint import FileDigests
    from touchstone_core.training.launch import Launch
    from touchstone_pipeline.run.execute import run_stage
    from touchstone_pipeline.run.resolve import resolve_run

    real = shared_data / "chat-templates"
    write_model(tmp_path / "base", real / "Llama-3.1-8B", real / "Llama-3.2-3B-Instruct")
    recipe = load_recipe(str(write_recipe(tmp_path)), [])
    new, stored = (
        resolve_run(recipe, tmp_path / name, tmp_path / name, FileDigests()) for name in ("new", "old")
    )
    build_tiny_model(["a"], copy := stored.path("model") / "model")
    for run, start in [(new, tmp_path / "base"), (stored, copy)]:
        run_stage(run, "model", Launch())
        assert run.model_before("pretrain") == run.base_model() == start
    assert read_pretrainable(copy).shape.model_type == "qwen2"
