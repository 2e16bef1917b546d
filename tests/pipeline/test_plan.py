import json
import os

import pytest

from tests.support.environment import touchstone
from tests.support.runs import SMALL, set_flags
from touchstone_core.errors import UserError
from touchstone_core.models import read_model_shape
from touchstone_data_prep.hub.preview import Preview
from touchstone_pipeline.config.files import load_recipe
from touchstone_pipeline.executors.slurm import cluster_world_sizes
from touchstone_pipeline.run.plan import plan
from touchstone_pipeline.run.start import check_for_cluster
from touchstone_pipeline.stages.base_model import base_shape


def plan_7b(*overrides):
    recipe = load_recipe("touchstone-gpt-7b", overrides)
    return plan(recipe, cluster_world_sizes(recipe))


@pytest.mark.parametrize(("name", "parameters"), [("Qwen2-7B", 7_615_616_512), ("Qwen2-0.5B", 494_032_768)])
def test_built_in_dimensions_are_the_real_configs(shared_data, name, parameters):
    shape = read_model_shape(shared_data / "qwen2" / name)
    assert (base_shape(f"Qwen/{name}"), shape.parameters) == (shape, parameters)


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("Qwen/Qwen3-8B", "Qwen3-8B"),
        ("Qwen/Qwen3-0.6B", "Qwen3-0.6B"),
        ("meta-llama/Llama-3.1-8B", "Llama-3.1-8B"),
        ("meta-llama/Llama-3.2-1B", "Llama-3.2-1B-resaved"),
    ],
)
def test_newer_built_in_dimensions_are_the_real_configs(shared_data, name, folder):
    assert base_shape(name) == read_model_shape(shared_data / "chat-templates" / folder)


ONE_NODE = ["pretrain.tensor_parallel=2", "sft.micro_batch_size=1"]
SMALL_CARDS = ["pretrain.tensor_parallel=4", "sft.zero_stage=2", "sft.micro_batch_size=1"]


@pytest.mark.parametrize(
    ("name", "advice", "gpus", "usable_gib"),
    [
        *(
            (name, *each)
            for name in ("touchstone-gpt-7b", "qwen3-8b")
            for each in [([], 32, 77), (ONE_NODE, 8, 79), (SMALL_CARDS, 32, 39)]
        ),
        ("qwen2-0.5b", [], 1, 23),
        ("qwen3-0.6b", [], 1, 23),
    ],
)
def test_every_stage_of_a_recipe_fits_the_cards_that_it_names(name, advice, gpus, usable_gib):
    planned = plan(load_recipe(name, advice), {"pretrain": gpus, "sft": gpus})
    assert max(stage["memory_gb"] for stage in planned["stages"].values()) < usable_gib


@pytest.mark.parametrize(("name", "parameters"), [("qwen3-8b", 8_190_735_360), ("qwen3-0.6b", 596_049_920)])
def test_the_qwen3_recipes_count_the_real_parameters(name, parameters):
    assert base_shape(load_recipe(name).model.base).parameters == parameters


def test_only_pretraining_refuses_an_architecture_without_a_record(shared_data, tmp_path):
    config = json.loads((shared_data / "chat-templates" / "Llama-3.1-8B" / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": "mistral"}))
    tuning_only = "pretrain=null", "eval.perplexity=null"
    assert plan_7b(f"model.base={tmp_path}", *tuning_only)["parameters"] == 8_030_261_248
    with pytest.raises(UserError, match=r"'mistral' model.*pretrain=null"):
        plan_7b(f"model.base={tmp_path}")


def test_smollm2s_built_in_dimensions_are_its_real_configs(real_model):
    assert base_shape("HuggingFaceTB/SmolLM2-135M-Instruct") == read_model_shape(real_model)


def test_the_7b_plan_is_made_offline_and_only_warns_of_absent_data(tmp_path):
    done = touchstone(
        "plan", "touchstone-gpt-7b", "--json", cwd=tmp_path, env=os.environ | {"HF_HUB_OFFLINE": "1"}
    )
    planned = json.loads(done.stdout)
    pretraining = planned["stages"]["pretrain"]
    assert planned["parameters"] == 7_615_616_512
    assert (pretraining["gpus"], pretraining["steps"]) == (32, 10**11 // (4096 * 1024))
    # About 47 GFLOP a token on 32 cards of 312 TFLOP/s at half their peak.
    assert pretraining["days"] == pytest.approx(47e9 * 1e11 / (32 * 312e12 * 0.5) / 86400, rel=0.06)
    assert all(stage["fits"]["80gb"] for stage in planned["stages"].values())
    assert "corpus.paths.0" in done.stderr
    assert not list(tmp_path.iterdir())


def test_the_changes_that_the_recipe_names_fit_40_gb_cards():
    assert not any(stage["fits"]["40gb"] for stage in plan_7b()["stages"].values())
    small = plan_7b("pretrain.tensor_parallel=4", "sft.zero_stage=2", "sft.micro_batch_size=1")
    assert all(stage["fits"]["40gb"] for stage in small["stages"].values())


def test_the_plan_is_for_the_profiles_gpu_type():
    def on(gpu_type, *overrides):
        return plan_7b(f"cluster.stages.pretrain.gpu_type={gpu_type}", *overrides)

    a100, h100 = (on(name)["stages"]["pretrain"] for name in ("a100", "nvidia_h100_80gb_hbm3"))
    assert a100["gpu_hours"] / h100["gpu_hours"] == pytest.approx(989 / 312, rel=0.001)
    large = "pretrain.micro_batch_size=2", "pretrain.tensor_parallel=1"
    assert any("H100 has 80 GB" in warning for warning in on("h100", *large)["warnings"])
    assert not any("GB a GPU" in warning for warning in on("h200", *large)["warnings"])
    assert any("not 'l40s'" in warning for warning in on("l40s")["warnings"])


def test_the_plan_counts_the_corpus_scratch_files():
    # 100 billion tokens, at 4 bytes in the token files and 4 in the scratch files.
    assert plan_7b()["stages"]["pretrain"]["disk_gb_preparing"] == pytest.approx(8e11 / 2**30, abs=0.1)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("pretrain.tensor_parallel=8", "tensor_parallel"),
        ("pretrain.pipeline_parallel=3", "pipeline_parallel"),
        ("pretrain.global_batch_size=1000", "992"),
        ("sft.global_batch_size=100", "96 or 128"),
        ("mix.max_length=262144", "at most 131072"),
        ("eval.tasks=[fbp]", "fpb"),
    ],
)
def test_the_impossible_is_refused_with_the_nearest_possible(override, message):
    with pytest.raises(UserError, match=message):
        plan_7b(override)


def test_a_dry_run_needs_no_slurm_data_or_weights(tmp_path):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "PATH": ""}
    touchstone("submit", "touchstone-gpt-7b", "--dry-run", "--out", "out", cwd=tmp_path, env=environment)
    (script,) = (tmp_path / "out").rglob("pretrain-*.sbatch")
    assert "#SBATCH --nodes=4" in script.read_text()
    assert not (tmp_path / "out" / "run.json").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.raw=nowhere", "data.raw is"),
        ("model.base=./nowhere", "model.base is"),
        ("corpus.paths=[empty]", "empty"),
        ("mix.general=[empty]", "empty"),
        ("blend.general_share=0.2 corpus.paths.0=${sample}/corpus/finance-en", "no general text"),
        ("eval.tasks=[cpa]", "cpa has no files"),
        ("eval.tasks=[fbp]", "fpb"),
        ("sft.global_batch_size=7", "global_batch_size"),
        ("local.python.sft=nowhere", "not a program"),
    ],
)
def test_bad_input_is_refused_before_any_stage_starts(tmp_path, override, message):
    (tmp_path / "empty").mkdir()
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = touchstone("run", SMALL, *set_flags(*override.split()), expect=2, cwd=tmp_path, env=environment)
    assert message in done.stderr
    assert not (tmp_path / "runs").exists()


def test_a_real_model_is_not_submitted_without_gpus_by_accident(tmp_path):
    with pytest.raises(UserError, match="pretrain would get no GPU"):
        check_for_cluster({tmp_path: load_recipe("qwen2-0.5b", ["cluster=null"])}, dry_run=False)
    check_for_cluster({tmp_path: load_recipe("smollm2-cpu")}, dry_run=False)


def test_the_blend_names_each_share_that_its_sources_cannot_fill():
    shares = ["blend.token_budget=1000", "blend.general_share=0.5", "blend.max_repeats=1"]
    recipe = load_recipe(SMALL, shares)
    previews = [
        Preview("news", "finance", tokens=2000, languages={"en": 1, "zh": 1}),
        Preview("web", "general", tokens=400, languages={"en": 1, "zh": 1}),
        Preview("chats", "instructions", tokens=9000),
    ]
    [warning] = (warning for stage in recipe.stage_types for warning in stage.shortfalls(recipe, previews))
    assert "draws 500 tokens of general text, and the sources hold about 400" in warning
