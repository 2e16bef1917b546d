import json
import shutil

import pytest

from tests.support.runs import leave_checkpoints, modification_times
from tests.support.scored_folders import scored_folder
from touchstone_core.errors import UserError
from touchstone_core.store.manifest import write_manifest
from touchstone_core.training.checkpoints import checkpoint_at, complete_checkpoints, prune
from touchstone_eval.scoring import SCORER_VERSION
from touchstone_pipeline.checkpoint_eval.models import RunModel, stage_models
from touchstone_pipeline.checkpoint_eval.retention import initial_holds, settle_holds
from touchstone_pipeline.config.files import load_recipe
from touchstone_pipeline.packaged import CONFIGS, LATEST_EDITION
from touchstone_pipeline.run.outputs import summarise
from touchstone_pipeline.run.preflight import check_data


def evaluated(run, step, reported, validation, earlier_score=None):
    """The shares are those of right replies. An earlier scorer gave the validation rows `earlier_score`."""
    folder = RunModel(run, "sft", step).folder
    for split, share in {"eval": reported, "validation": validation}.items():
        scored_folder(folder / split, {"finqa": [("1" if n < 10 * share else "2", "1") for n in range(10)]})
        if earlier_score is not None:
            results = json.loads((folder / split / "results.json").read_text())
            results["scorer_version"] = SCORER_VERSION - 1
            results["averages"]["overall"]["strict"] = earlier_score
            (folder / split / "results.json").write_text(json.dumps(results))
    write_manifest(folder, "eval-sft", "key", {}, {}, {"save_id": RunModel(run, "sft", step).save_id})
    settle_holds(run, "sft")
    return [checkpoint.step for checkpoint in complete_checkpoints(run.path("sft"))]


def ranked(run):
    return [(model.validation_score, model.best) for model in summarise(run).models if model.stage == "sft"]


def test_checkpoints_are_ranked_by_one_scorer_and_stored_results_stay(resolve):
    run = resolve("sft.keep_last=1")
    leave_checkpoints(run, "sft", [10, 20, 30], initial_holds(run, "sft"))
    evaluated(run, 10, reported=0.5, validation=0.2, earlier_score=0.9)
    assert ranked(run)[0] == (0.9, True)
    stored = modification_times(run.path("eval-sft"))
    assert evaluated(run, 20, reported=0.5, validation=0.4) == [20, 30]
    assert ranked(run) == [(0.2, False), (0.4, True), (None, False)]
    assert stored.items() <= modification_times(run.path("eval-sft")).items()


def test_the_best_checkpoint_stays_while_its_results_are_being_rewritten(resolve):
    run = resolve("sft.keep_last=1")
    leave_checkpoints(run, "sft", [10, 20], initial_holds(run, "sft"))
    evaluated(run, 10, reported=0.5, validation=0.9)
    (RunModel(run, "sft", 10).folder / "validation" / "results.json").unlink()
    assert evaluated(run, 20, reported=0.5, validation=0.4) == [10, 20]


def test_a_step_that_is_trained_again_is_evaluated_again(resolve):
    run = resolve()
    leave_checkpoints(run, "sft", [10])
    evaluated(run, 10, reported=0.5, validation=0.9)
    model = RunModel(run, "sft", 10)
    shutil.rmtree(model.checkpoint.folder)
    assert model.evaluated
    leave_checkpoints(run, "sft", [10])
    assert not model.evaluated


def test_a_new_scorer_alone_does_not_delete_the_former_best(resolve):
    run = resolve("sft.keep_last=1")
    leave_checkpoints(run, "sft", [10, 20, 30], initial_holds(run, "sft"))
    evaluated(run, 10, reported=0.5, validation=0.2, earlier_score=0.9)
    assert evaluated(run, 20, reported=0.5, validation=0.6, earlier_score=0.1) == [10, 30]
    assert evaluated(run, 30, reported=0.5, validation=0.4) == [10, 30]
    assert ranked(run) == [(0.2, False), (0.6, True), (0.4, False)]


def test_awaiting_and_best_checkpoints_outlive_the_retention_rule(resolve):
    run = resolve("sft.keep_last=1")
    leave_checkpoints(run, "sft", [10, 20, 30, 40], initial_holds(run, "sft"))
    prune(run.path("sft"), 1)
    assert evaluated(run, 30, reported=0.9, validation=0.2) == [10, 20, 30, 40]
    assert evaluated(run, 10, reported=0.1, validation=0.5) == [10, 20, 40]
    assert evaluated(run, 40, reported=0.8, validation=0.1) == [10, 20, 40]
    assert evaluated(run, 20, reported=0.7, validation=0.4) == [10, 40]
    # The deleted checkpoints keep their scores, and the reported rows had no say.
    models = [(model.step, model.best) for model in summarise(run).models if model.stage == "sft"]
    assert models == [(10, True), (20, False), (30, False), (40, False)]


def test_a_checkpoint_without_its_mark_is_not_due(resolve):
    run = resolve()
    leave_checkpoints(run, "sft", [10])
    checkpoint_at(run.path("sft"), 20).folder.mkdir()
    assert [model.name for model in stage_models(run, "sft")] == ["sft-10"]


def test_last_and_final_leave_out_the_other_checkpoints(resolve):
    for stage in ("pretrain", "sft"):
        leave_checkpoints(resolve(), stage, [50, 100], total=100)

    def due(which):
        run = resolve(f"hooks.checkpoints={which}")
        return [model.name for stage in ("pretrain", "sft") for model in stage_models(run, stage)]

    assert due("last") == ["pretrain-100", "sft-100"]
    assert due("final") == ["sft-100"]


def test_a_temporary_checkpoint_is_neither_due_nor_held(resolve):
    run = resolve()
    leave_checkpoints(run, "sft", [10], initial_holds(run, "sft"))
    temporary = checkpoint_at(run.path("sft"), 13)
    temporary.folder.mkdir()
    temporary.mark_complete(initial_holds(run, "sft"), temporary=True)
    assert evaluated(run, 10, reported=0.1, validation=0.1) == [10, 13]
    assert [model.step for model in summarise(run).models if model.stage == "sft"] == [10]
    assert temporary.holds == []


def evaluated_on_two_tasks(run, step, finqa, convfinqa):
    folder = RunModel(run, "sft", step).folder
    pairs = {
        task: [("1" if n < right else "2", "1") for n in range(4)]
        for task, right in {"finqa": finqa, "convfinqa": convfinqa}.items()
    }
    scored_folder(folder / "validation", pairs)
    write_manifest(folder, "eval-sft", "key", {}, {}, {"save_id": RunModel(run, "sft", step).save_id})
    return kept(run)


def kept(run):
    settle_holds(run, "sft")
    return [checkpoint.step for checkpoint in complete_checkpoints(run.path("sft"))]


def test_best_by_picks_and_no_change_of_config_deletes_the_former_best(resolve):
    run = resolve("sft.keep_last=1", "hooks.best_by=finqa")
    leave_checkpoints(run, "sft", [10, 20, 30], initial_holds(run, "sft"))
    evaluated_on_two_tasks(run, 10, finqa=3, convfinqa=0)
    evaluated_on_two_tasks(run, 20, finqa=2, convfinqa=4)
    assert evaluated_on_two_tasks(run, 30, finqa=1, convfinqa=3) == [10, 30]
    assert ranked(run) == [(0.75, True), (0.5, False), (0.25, False)]

    overall = resolve("sft.keep_last=1")
    assert overall.stages == run.stages
    leave_checkpoints(overall, "sft", [40], initial_holds(overall, "sft"))
    assert evaluated_on_two_tasks(overall, 40, finqa=0, convfinqa=0) == [10, 30, 40]
    assert [model.role for model in summarise(overall).models] == [
        "",
        "",
        "best of its stage, but deleted",
        "",
        "",
    ]

    other_rows = resolve("sft.keep_last=1", "eval.limit=4")
    for step in (10, 30):
        evaluated_on_two_tasks(other_rows, step, finqa=0, convfinqa=0)
    assert evaluated_on_two_tasks(other_rows, 40, finqa=4, convfinqa=4) == [10, 30, 40]


def test_checkpoints_that_lack_the_named_score_are_all_kept(resolve):
    run = resolve("sft.keep_last=1", "hooks.best_by=fpb")
    leave_checkpoints(run, "sft", [10, 20], initial_holds(run, "sft"))
    assert evaluated(run, 10, reported=0.5, validation=0.5) == [10, 20]


@pytest.mark.parametrize("records", ["own_tasks", "added_tasks"])
def test_a_users_task_may_pick_checkpoints(resolve, tmp_path, records):
    setting = f"data.{records}=[{CONFIGS}/project/tasks/tickets.yaml]"
    alone = ["data.raw=null", "mix.tasks=null", "eval.tasks=[touchstone]"] * (records == "own_tasks")
    for name in ("tickets", "own"):
        check_data(resolve(setting, *alone, f"hooks.best_by={name}").recipe, tmp_path, LATEST_EDITION)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["hooks.best_by=fbp"], "Did you mean 'fpb'"),
        (["hooks.best_by=general"], "Choose from: overall, touchstone, en, "),
        (["hooks.best_by=zh", "eval.tasks=[fpb]"], "'zh', but the checkpoints of pretrain"),
        (["hooks.best_by=fomc", "hooks.untuned.tasks=[fpb]"], "the checkpoints of pretrain"),
        (["hooks.best_by=fpb", "hooks.pick_best=false"], "picks nothing"),
        (["eval.general={}"], "touchstone data fetch --tasks general --out"),
        (["hooks.untuned.general={}"], "Set eval.general"),
    ],
)
def test_what_cannot_be_scored_is_refused_before_the_run(resolve, tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        check_data(resolve(*overrides).recipe, tmp_path, LATEST_EDITION)


def test_the_papers_recipe_only_warns_of_data_that_was_fetched_without_general_tasks(resolve, capsys):
    general = f"eval.general={load_recipe('touchstone-gpt-7b').eval.general.model_dump_json()}"
    run = resolve(general)
    check_data(run.recipe, run.home, LATEST_EDITION)
    assert "Forgetting will NOT be measured on mmlu, cmmlu" in capsys.readouterr().err
    with pytest.raises(UserError, match="merge: general has no files"):
        check_data(resolve(general, "merge={}").recipe, run.home, LATEST_EDITION)
