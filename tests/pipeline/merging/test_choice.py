"""The rule that picks a weight, and all that is settled before any model is loaded."""

import json
import shutil
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.support.runs import SMALL
from touchstone_core.errors import UserError
from touchstone_core.formats.merging import TradeOff, Trial
from touchstone_core.models import read_model_shape
from touchstone_pipeline.config.files import load_recipe
from touchstone_pipeline.executors.slurm import cluster_world_sizes, profile_of, write_dry_run
from touchstone_pipeline.merging import kinship
from touchstone_pipeline.packaged import SAMPLE
from touchstone_pipeline.run.plan import plan
from touchstone_pipeline.run.preflight import check_data
from touchstone_pipeline.run.start import sketched
from touchstone_pipeline.stages.merge import STAGE
from touchstone_pipeline.stages.tiny_model import tiny_dimensions

INSTRUCT = ["merge.method=instruct", "merge.instruct=Qwen/Qwen2-7B-Instruct"]


def trade_off(limit, *points):
    """The base model has 1 bit per byte, and a better score than any merge."""
    trials = [
        Trial(
            name="base model",
            weight=weight,
            unmerged=weight == 1,
            score=score,
            interval=(score - 0.03, score + 0.03),
            bits_per_byte=bits,
        )
        for weight, score, bits in [(None, 0.99, 1.0), *points]
    ]
    weights = [point[0] for point in points]
    return TradeOff(method="", score_name="overall", weights=weights, max_general_loss=limit, trials=trials)


@pytest.mark.parametrize(
    ("limit", "weight", "said"),
    [
        (None, 0.5, "near the best. It scores 0.800, against the unmerged model's 0.820."),
        (0.9, 1, "leaves the model unmerged"),
        (0.3, 0.5, "within 30% of the base model's"),
        (0.04, 0.25, "clearly below the unmerged model's 0.820"),
        (0, 0.25, "No weight keeps general bits per byte within 0%"),
    ],
)
def test_only_a_limit_gives_up_score_for_general_ability(limit, weight, said):
    found = trade_off(limit, (0.25, 0.6, 1.01), (0.5, 0.8, 1.05), (0.75, 0.8, 1.2), (1, 0.82, 1.6))
    assert (found.weight, found.misses_limit) == (weight, limit == 0)
    assert said in found.verdict
    assert found.costs_score == (weight == 0.25)


def test_without_general_tasks_the_best_score_wins():
    found = trade_off(None, (0.25, 0.8, None), (0.5, 0.81, None))
    assert found.weight == 0.5 and "general ability took no part" in found.verdict


def test_a_score_of_nothing_within_the_limit_beats_any_beyond_it():
    assert trade_off(0.02, (0.25, 0.9, 1.03), (0.5, 0.0, 1.01)).weight == 0.5


def test_it_changes_no_other_key_and_its_own_follows_what_decides_the_weight(resolve):
    def keys(*overrides):
        return {name: stage.key for name, stage in resolve(*overrides).stages.items()}

    merged = keys("merge={}")
    assert {name: key for name, key in merged.items() if "merge" not in name} == keys()
    assert keys("merge.weights=[1, 0.75, 0.5, 0.25]", "eval.limit=3")["merge"] == merged["merge"]
    for change in ("merge.max_general_loss=0.1", "eval.shots=1", "hooks.best_by=fpb", "sft.steps=3"):
        assert keys("merge={}", change)["merge"] != merged["merge"], change
    assert keys("merge.weights=0.5", "eval.shots=1")["merge"] == keys("merge.weights=0.5")["merge"]


def test_an_instruct_models_template_asks_the_merged_model_only_where_nothing_was_tuned():
    untuned = load_recipe(SMALL, [*INSTRUCT, "sft=null", "eval.template=plain", "hooks.untuned.shots=3"])
    asked = [untuned.evaluation(tuned=untuned.is_tuned(stage)) for stage in ("pretrain", "merge")]
    assert [(each.template, each.shots) for each in asked] == [("plain", 3), (None, 0)]
    assert (
        load_recipe(SMALL, [*INSTRUCT, "model.template=chatml"]).evaluation(tuned=True).template == "chatml"
    )
    assert not load_recipe(SMALL, ["merge={}", "sft=null"]).is_tuned("merge")


def test_the_7b_recipe_plans_two_candidates_and_one_node_of_an_evaluation(tmp_path):
    def planned(*overrides):
        recipe = load_recipe("touchstone-gpt-7b", overrides)
        return recipe, plan(recipe, cluster_world_sizes(recipe))["stages"]["merge"]

    assert planned("merge.weights=0.5")[1]["disk_gb"] == 14.2
    recipe, figures = planned(*INSTRUCT, "cluster.stages.default.nodes=4", "cluster.stages.merge.memory=64G")
    assert (figures["disk_gb"], figures["gpus"]) == (28.4, 1)
    scripts = write_dry_run(sketched({tmp_path: recipe}, tmp_path))
    (script,) = (file.read_text() for file in scripts if file.name.startswith("merge-"))
    assert all(f"#SBATCH --{line}\n" in script for line in ("nodes=1", "gpus-per-node=1", "mem=64G"))
    assert profile_of(planned("merge={}")[0]) == profile_of(load_recipe("touchstone-gpt-7b"))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["merge.method=instruct"], "name the model in `instruct`"),
        (["merge.instruct=a/b"], "would not use `instruct`"),
        (["merge.density=0.2"], "only method 'ties'"),
        (["merge.weights=[50]"], "merge.weights.0"),
        (["merge={}", "sft=null", "pretrain=null"], "no trained model"),
        (["merge.max_general_loss=0.02"], "merge.max_general_loss.*general has no files"),
    ],
)
def test_a_merge_that_cannot_work_is_refused_before_training(overrides, message, tmp_path):
    with pytest.raises(UserError, match=message):
        recipe = load_recipe(SMALL, overrides)
        plan(recipe, cluster_world_sizes(recipe))
        check_data(recipe, tmp_path, edition=3)


def test_tasks_without_validation_rows_allow_only_a_single_weight(tmp_path):
    (tmp_path / "raw" / "fpb").mkdir(parents=True)
    shutil.copy(SAMPLE / "benchmark" / "fpb" / "test.jsonl", tmp_path / "raw" / "fpb")
    flags = [f"data.raw={tmp_path / 'raw'}", "eval.tasks=[fpb]", "sft=null", "merge={}"]
    check_data(load_recipe(SMALL, [*flags, "merge.weights=0.5"]), tmp_path, edition=3)
    with pytest.raises(UserError, match=r"give merge\.weights one weight"):
        check_data(load_recipe(SMALL, flags), tmp_path, edition=3)


def test_an_interpreter_without_mergekit_is_refused():
    recipe = load_recipe(SMALL, ["merge={}"])
    STAGE.check_python(recipe, [sys.executable], gpus=False)
    with pytest.raises(UserError, match="lacks mergekit"):
        STAGE.check_python(recipe, [sys.executable, "-I", "-S"], gpus=False)


def test_it_merges_what_the_last_training_left(resolve):
    run = resolve("merge={}", "rl.tasks=[finqa]")
    assert run.model_before("merge") == run.path("rl") / "model"
    assert "rl" in run.stages["merge"].inputs["stages"]
    assert run.final_model() == run.path("merge") / "model"


def model(folder, seed=0, noise=0.0, vocab=("a", "b"), added=(("<end>", 2),), template="{{ 1 }}", **config):
    folder.mkdir()
    tokens = [{"content": content, "id": id} for content, id in added]
    files = {
        "config.json": tiny_dimensions(
            **{"model_type": "qwen2", "vocab_size": 8, "rope_theta": 1e6, **config}
        ),
        "tokenizer.json": {"model": {"vocab": {t: id for id, t in enumerate(vocab)}}, "added_tokens": tokens},
        "tokenizer_config.json": {"chat_template": template},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    matrix = np.random.default_rng(seed).normal(size=(64, 64)) + noise * np.sin(np.arange(64))
    save_file({"model.layers.0.w": matrix.astype("f2" if noise else "f4")}, folder / "model.safetensors")
    return folder


def check(base, instruct):
    kinship.check_dimensions(read_model_shape(base), instruct)
    kinship.check_chat_template(instruct)
    kinship.check_descriptions(base, instruct)
    kinship.check_weights(base, instruct)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"model_type": "llama"}, "model_type is llama"),
        ({"num_key_value_heads": 4}, "num_key_value_heads is 4"),
        ({"tie_word_embeddings": False}, "tie_word_embeddings is False"),
        ({"quantization_config": {"bits": 4}}, "quantised"),
        ({"rope_parameters": {"rope_theta": 1e4}}, "rope_theta is 10000"),
        ({"vocab": ("b", "a")}, "differ in 2 tokens"),
        ({"added": [("<end>", 3)]}, "'<end>'"),
        ({"added": [("<new>", 8)], "vocab_size": 16}, "no embedding for its token '<new>'"),
        ({"template": None}, "no chat template"),
        ({"seed": 1}, "unrelated"),
        ({}, "the base model's own weights"),
    ],
)
def test_an_instruct_model_of_another_base_is_refused(other, message, tmp_path):
    base = model(tmp_path / "base")
    # Real ones differ in padding, in the tokens that fill it, in their longest input and in their type.
    more = {"added": [("<end>", 2), ("<think>", 3)], "vocab_size": 16, "max_position_embeddings": 99}
    check(base, model(tmp_path / "own", noise=0.3, **more))
    with pytest.raises(UserError, match=message):
        check(base, model(tmp_path / "other", **other))


@pytest.mark.parametrize("content", [b"version https://git-lfs.github.com/spec/v1\n", b"", None])
def test_weights_that_were_not_wholly_downloaded_are_refused(content, tmp_path):
    file = model(tmp_path / "other") / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-9] if content is None else content)
    with pytest.raises(UserError, match="Download it again"):
        check(model(tmp_path / "base"), file.parent)
