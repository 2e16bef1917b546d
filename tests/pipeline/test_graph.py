from contextlib import nullcontext

import pytest

from tests.support.runs import leave_checkpoints, record_run
from touchstone_core.errors import UserError
from touchstone_core.training.log import StepRecord, log_step

TUNED = {"sft", "eval-sft"}
PRETRAINED = {"pretrain", "export", "eval-pretrain", *TUNED}
EVALUATIONS = {"eval-base", "eval-pretrain", "eval-sft"}


def redone(before, after):
    return {name for name, stage in after.stages.items() if stage.key != before.stages[name].key}


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("eval.limit=2", EVALUATIONS),
        ("eval.general.rows=1000", EVALUATIONS),
        ("hooks.best_by=fpb", set()),
        ("hooks.untuned.shots=2", {"eval-base", "eval-pretrain"}),
        ("sft.learning_rate=0.5", TUNED),
        ("mix.keep_leaked=true", {"mix", *TUNED}),
        ("pretrain.steps=7", PRETRAINED),
        ("blend.general_share=0.5", {"blend", *PRETRAINED}),
        ("corpus.validation_share=0.2", {"corpus", "blend", *PRETRAINED}),
        ("seed=1", {"mix", *PRETRAINED}),
        ("model.template=chatml", {"mix", "sft", *EVALUATIONS}),
        ("pretrain.tensor_parallel=2", set()),
        ("pretrain.save_every=3", set()),
        ("corpus.workers=1", set()),
        ("eval.api.concurrency=2", set()),
        ("wandb.mode=disabled", set()),
        ("cluster=a100-4x8", set()),
        ("name=other", set()),
    ],
)
def test_a_setting_redoes_what_depends_on_it_and_no_more(resolve, override, expected):
    assert redone(resolve(), resolve(override)) == expected


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        ("corpus/finance-en", {"corpus", "blend", *PRETRAINED}),
        ("instructions", {"mix", *TUNED}),
        ("benchmark/fpb", {"data", "corpus", "blend", "mix", "eval-base", *PRETRAINED}),
    ],
)
def test_files_count_by_content_and_not_by_place(resolve, own_sample, part, expected):
    folder, overrides = own_sample
    assert redone(resolve(), resolve(*overrides)) == set()
    with min((folder / part).iterdir()).open("a") as file:
        file.write("\n")
    assert redone(resolve(), resolve(*overrides)) == expected


def test_changed_data_under_unfinished_training_is_refused_until_restart(resolve, own_sample):
    folder, overrides = own_sample
    first = resolve(*overrides)
    record_run(first, restart=False)
    leave_checkpoints(first, "pretrain", [40])
    (folder / "corpus" / "finance-en" / "more.txt").write_text("Rates rose.")
    with pytest.raises(UserError, match=r"reached step 40.*sample/corpus.*--restart"):
        record_run(resolve(*overrides), restart=False)
    with pytest.raises(UserError, match="has changed since this run was started"):
        first.check_files_unchanged("corpus")
    record_run(resolve(*overrides), restart=True)
    assert (first.path("pretrain") / "checkpoints" / "checkpoint-40").is_dir()


@pytest.mark.parametrize(("step_seconds", "refused"), [(40, True), (1, False)])
def test_a_changed_setting_replaces_hours_of_training_only_when_asked(resolve, step_seconds, refused):
    first = resolve()
    record_run(first, restart=False)
    leave_checkpoints(first, "pretrain", [900], total=1000)
    log_step(first.path("pretrain"), StepRecord(step=900, seconds_left=100 * step_seconds))
    refusal = pytest.raises(UserError, match=r"10:00:00.*changes to: corpus\.shards\.")
    with refusal if refused else nullcontext():
        record_run(resolve("corpus.shards=3"), restart=False)
    record_run(resolve("corpus.shards=3"), restart=True)
    record_run(first, restart=False)


def test_a_local_judge_is_known_by_its_weights(resolve, tmp_path):
    weights = tmp_path / "judge" / "model.safetensors"
    weights.parent.mkdir()
    runs = []
    for content in ("first", "first", "second"):
        weights.write_text(content)
        runs.append(resolve(f"eval.judge.model={weights.parent}"))
    assert (redone(*runs[:2]), redone(*runs[1:])) == (set(), EVALUATIONS)
