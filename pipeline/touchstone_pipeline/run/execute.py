"""Do one stage of a run. Both executors come here."""

from typing import assert_never

from touchstone_core.errors import UserError
from touchstone_core.store.locking import exclusive
from touchstone_core.store.manifest import write_manifest
from touchstone_core.training.launch import Launch
from touchstone_pipeline.checkpoint_eval.retention import initial_holds
from touchstone_pipeline.run.folder import Run
from touchstone_pipeline.run.upgrades import check_remaking
from touchstone_pipeline.stages.record import BuildStage, StageCounts, TrainingStage
from touchstone_pipeline.stages.registry import STAGE_TYPES

STAGE_LOCK = "stage-lock"


def run_stage(run: Run, name: str, launch: Launch) -> None:
    """Do a stage unless it is finished. The first node holds the lock and writes the manifest."""
    if launch.node_rank:
        if not run.finished(name):
            _work(run, name, launch)
        return
    with exclusive(run.path(name), STAGE_LOCK):
        if not run.finished(name):
            _check_ready(run, name)
            _finish(run, name, _work(run, name, launch))


def run_stage_shard(run: Run, name: str, phase: str, shard: int) -> None:
    """One task of a Slurm array. The last phase finishes the stage."""
    stage = STAGE_TYPES[name]
    assert isinstance(stage, BuildStage)
    if not run.finished(name):
        _check_ready(run, name)
        if (counts := stage.build_shard(run, phase, shard)) is not None:
            _finish(run, name, counts)


def _work(run: Run, name: str, launch: Launch) -> StageCounts:
    match stage := STAGE_TYPES[name]:
        case BuildStage():
            return stage.build(run)
        case TrainingStage():
            return stage.train(run, launch, initial_holds(run, name))
        case _:
            assert_never(stage)


def _check_ready(run: Run, name: str) -> None:
    check_remaking(run, name)
    for need in run.stages[name].needs:
        if not run.finished(need):
            raise UserError(f"Stage {name} needs stage {need}, which has not finished in {run.folder}.")


def _finish(run: Run, name: str, counts: StageCounts) -> None:
    run.check_files_unchanged(name)
    stage = run.stages[name]
    if stage.revision != STAGE_TYPES[name].revision:
        counts = counts | {"finished_by_revision": STAGE_TYPES[name].revision}
    write_manifest(run.path(name), name, stage.key, stage.inputs, run.record.config.get(name) or {}, counts)
