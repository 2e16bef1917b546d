from tests.support.runs import leave_checkpoints
from touchstone_core.store.manifest import write_manifest
from touchstone_core.training.checkpoints import checkpoint_at, complete_checkpoints, prune
from touchstone_pipeline.checkpoint_eval.models import RunModel, stage_models
from touchstone_pipeline.checkpoint_eval.retention import initial_holds, settle_holds
from touchstone_pipeline.run.outputs import summarise


def evaluated(run, step, reported, validation):
    counts = {"overall": {"eval": reported, "validation": validation}}
    write_manifest(RunModel(run, "sft", step).folder, "eval-sft", "key", {}, {}, counts)
    settle_holds(run, "sft")
    return [checkpoint.step for checkpoint in complete_checkpoints(run.path("sft"))]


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
