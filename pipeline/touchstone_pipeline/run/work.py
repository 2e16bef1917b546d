"""What each stage does: the one place where a package's output is handed to the next."""

from collections.abc import Callable
from typing import Any

from touchstone_core.errors import UserError
from touchstone_core.formats.chat import ChatFormat
from touchstone_core.store.locking import exclusive
from touchstone_core.store.manifest import write_manifest
from touchstone_core.training.checkpoints import complete_checkpoints
from touchstone_core.training.launch import Launch
from touchstone_data_prep.corpus.blend import build_blend
from touchstone_data_prep.corpus.build import build_corpus, corpus_counts, phases, run_phase
from touchstone_data_prep.mix.build import build_mix
from touchstone_eval.importer.stage import import_data
from touchstone_eval.prompts.templates import resolve_chat_format
from touchstone_pipeline.checkpoint_eval.exports import copy_model, exported
from touchstone_pipeline.checkpoint_eval.retention import initial_holds
from touchstone_pipeline.run.folder import Run
from touchstone_pipeline.stages.base_model import prepare_base
from touchstone_pretrain.stage import pretrain
from touchstone_sft.stage import tune

Counts = dict[str, Any]
STAGE_LOCK = "stage-lock"


def run_stage(run: Run, name: str, launch: Launch) -> None:
    """Do a stage unless it is finished. The first node holds the lock and writes the manifest."""
    if launch.node_rank:
        if not run.finished(name):
            _WORK[name](run, launch)
        return
    with exclusive(run.path(name), STAGE_LOCK):
        if not run.finished(name):
            _check_needs(run, name)
            _finish(run, name, _WORK[name](run, launch))


def run_corpus_shard(run: Run, phase: str, shard: int) -> None:
    """One task of a Slurm array. The last phase finishes the stage."""
    if run.finished("corpus"):
        return
    _check_needs(run, "corpus")
    run_phase(run.recipe.corpus, phase, shard, **_corpus_inputs(run))
    if phase == phases(run.recipe.corpus)[-1].name:
        _finish(run, "corpus", corpus_counts(run.path("corpus")))


def _check_needs(run: Run, name: str) -> None:
    for need in run.stages[name].needs:
        if not run.finished(need):
            raise UserError(f"Stage {name} needs stage {need}, which has not finished in {run.folder}.")


def _finish(run: Run, name: str, counts: Counts) -> None:
    run.check_files_unchanged(name)
    stage = run.stages[name]
    write_manifest(run.path(name), name, stage.key, stage.inputs, run.record.config.get(name) or {}, counts)


def _chat(run: Run) -> ChatFormat:
    return resolve_chat_format(run.base_model(), run.recipe.model.template)


def _corpus_inputs(run: Run) -> dict[str, Any]:
    data = run.path("data") if run.recipe.corpus.decontaminate else None
    return {"tokenizer": run.base_model(), "data": data, "out": run.path("corpus")}


def _model(run: Run, launch: Launch) -> Counts:
    return prepare_base(run.record.base, run.path("model") / "model")


def _data(run: Run, launch: Launch) -> Counts:
    data = run.recipe.data
    return import_data(data.raw, run.path("data"), own_tasks=data.own_tasks, full_security=data.full_security)


def _corpus(run: Run, launch: Launch) -> Counts:
    return build_corpus(run.recipe.corpus, **_corpus_inputs(run))


def _blend(run: Run, launch: Launch) -> Counts:
    return build_blend(run.recipe.blend, corpus=run.path("corpus"), out=run.path("blend"))


def _mix(run: Run, launch: Launch) -> Counts:
    return build_mix(
        run.recipe.mix,
        data=run.path("data"),
        tokenizer=run.base_model(),
        chat=_chat(run),
        seed=run.recipe.seed,
        out=run.path("mix"),
    )


def _pretrain(run: Run, launch: Launch) -> Counts:
    assert run.recipe.pretrain
    return pretrain(
        run.recipe.pretrain,
        base=run.base_model(),
        blend=run.path("blend"),
        out=run.path("pretrain"),
        launch=launch,
        seed=run.recipe.seed,
        holds=initial_holds(run, "pretrain"),
    )


def _export(run: Run, launch: Launch) -> Counts:
    checkpoints = complete_checkpoints(run.path("pretrain"))
    last_step = run.final_step("pretrain")
    if not checkpoints or checkpoints[-1].step != last_step:
        raise UserError(
            f"The last checkpoint (step {last_step}) is gone from {run.path('pretrain')}. Restore it, or "
            "delete that folder's manifest.json to train again from the checkpoint before."
        )
    copy_model(exported(checkpoints[-1]), run.path("export") / "model")
    return {"step": last_step}


def _sft(run: Run, launch: Launch) -> Counts:
    assert run.recipe.sft
    return tune(
        run.recipe.sft,
        base=run.path("export") / "model" if run.recipe.pretrain else run.base_model(),
        mix=run.path("mix"),
        chat=_chat(run),
        out=run.path("sft"),
        launch=launch,
        seed=run.recipe.seed,
        holds=initial_holds(run, "sft"),
    )


_WORK: dict[str, Callable[[Run, Launch], Counts]] = {
    "model": _model,
    "data": _data,
    "corpus": _corpus,
    "blend": _blend,
    "mix": _mix,
    "pretrain": _pretrain,
    "export": _export,
    "sft": _sft,
}
