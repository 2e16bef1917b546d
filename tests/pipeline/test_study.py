import pytest

from tests.support.runs import SMALL, leave_checkpoints, record_run
from touchstone_core.errors import UserError
from touchstone_core.store.manifest import write_manifest
from touchstone_core.training.checkpoints import complete_checkpoints
from touchstone_pipeline.checkpoint_eval.models import RunModel
from touchstone_pipeline.checkpoint_eval.retention import initial_holds, settle_holds
from touchstone_pipeline.config.files import built_in
from touchstone_pipeline.config.study import check_arms_differ, load_study, record_study
from touchstone_pipeline.executors.slurm import graph_jobs
from touchstone_pipeline.run.start import sketched


def sketch(name, folder):
    study, trials = load_study(name, [], None, [])
    runs = sketched({trial.folder(folder): trial.recipe for trial in trials}, folder)
    check_arms_differ(trials, runs)
    return study, trials, runs


def written(tmp_path, text):
    (tmp_path / "study.yaml").write_text(f"base: {SMALL}\n{text}")
    return str(tmp_path / "study.yaml")


@pytest.mark.parametrize(
    ("name", "pretrainings", "tunings"),
    [
        ("continual-pretraining", 3, 6),
        ("general-instructions", 3, 6),
        ("general-text", 9, 9),
        ("languages", 9, 9),
        ("leaked-rows", 3, 6),
        ("lora", 3, 6),
    ],
)
def test_shipped_studies_share_all_that_their_arms_have_in_common(tmp_path, name, pretrainings, tunings):
    assert name in built_in("ablations")
    jobs = graph_jobs(sketch(name, tmp_path)[2])
    stages = [job.stage for job in jobs]
    assert (stages.count("pretrain"), stages.count("sft")) == (pretrainings, tunings)
    assert len({job.arguments[3] for job in jobs if job.stage == "corpus"}) == 1


@pytest.mark.parametrize(
    ("name", "tunings", "reinforcements"), [("programs", 6, 0), ("distilling", 9, 0), ("rl", 3, 6)]
)
def test_the_studies_of_numbers_tune_each_model_once(tmp_path, name, tunings, reinforcements):
    stages = [job.stage for job in graph_jobs(sketch(name, tmp_path)[2])]
    assert [stages.count(stage) for stage in ("pretrain", "sft", "rl")] == [0, tunings, reinforcements]


def test_a_grid_crosses_the_named_arms_and_the_seeds(tmp_path):
    text = "arms: {a: , b: {sft.steps: 3}}\ngrid: {sft.learning_rate: [0.1, 0.2]}\nseeds: [4, 5]"
    _, trials, _ = sketch(written(tmp_path, text), tmp_path)
    last = trials[-1]
    assert len(trials) == 8
    assert (last.arm, last.recipe.seed) == ("b+learning_rate=0.2", 5)
    assert (last.recipe.sft.steps, last.recipe.sft.learning_rate) == (3, 0.2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("arms: {a: , b: {pretrain: null}}\ngrid: {pretrain.steps: [1]}", "turn the stage on again"),
        ("arms: {a: }", "at least two arms"),
        ("arms: {a: , b: {sft.step: 1}}", "Arm b: unknown key 'sft.step'"),
        ("arms: {a: , b: {pretrain.save_every: 1}}", "very same result"),
        ("arms: {a: , b: {seed: 1}}", "under `seeds`"),
        ("arms: {a: , ../b: {sft.steps: 1}}", "pattern"),
        ("arms: {a: , b: {sft.steps: 1}}\nbaseline: c", "no arm is named 'c'"),
        ("arms: {a: , b: {sft.steps: 1}}\nseeds: [1, 1]", "listed twice"),
    ],
)
def test_a_mistaken_study_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        sketch(written(tmp_path, text), tmp_path)


def test_shared_training_keeps_its_checkpoints_until_every_arm_has_evaluated_them(tmp_path):
    text = "set: {sft.keep_last: 1, hooks.pick_best: false}\narms: {a: , b: {eval.limit: 1}}"
    study, _, runs = sketch(written(tmp_path, text), tmp_path)
    for run in runs:
        record_run(run, restart=False)
    record_study(study, tmp_path)
    leave_checkpoints(runs[0], "sft", [1, 2], initial_holds(runs[0], "sft"))
    for run, kept in zip(runs, ([1, 2], [2]), strict=True):
        for step in (1, 2):
            model = RunModel(run, "sft", step)
            write_manifest(model.folder, "eval-sft", "key", {}, {}, {"save_id": model.save_id})
        settle_holds(run, "sft")
        assert [found.step for found in complete_checkpoints(run.path("sft"))] == kept
