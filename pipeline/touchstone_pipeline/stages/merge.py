"""Merging with mergekit, at the weight that does best on validation rows."""

import math
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from touchstone_core.errors import Paused, StageFailed, UserError
from touchstone_core.formats.corpus import LEAKS_FILE, Leaks
from touchstone_core.formats.lineage import Lineage
from touchstone_core.formats.merging import TRADE_OFF, TradeOff, Trial
from touchstone_core.formats.rows import imported_tasks
from touchstone_core.models import ModelShape, locate_model, looks_like_path
from touchstone_core.probe import probe
from touchstone_core.processes import child_process, last_error, log_tail
from touchstone_core.progress import progress, say, warn
from touchstone_core.store.atomic import remove_folder
from touchstone_core.training.checkpoints import checkpoint_at
from touchstone_core.training.launch import Launch
from touchstone_core.training.log import StepRecord, log_step, start_log
from touchstone_core.training.worker import stop_file, stop_requested
from touchstone_eval.settings import GeneralSettings
from touchstone_pipeline.checkpoint_eval.model_copies import copy_model
from touchstone_pipeline.merging import kinship
from touchstone_pipeline.merging.methods import METHODS, SHARD_BYTES
from touchstone_pipeline.merging.settings import MergeSettings
from touchstone_pipeline.stages.base_model import base_shape
from touchstone_pipeline.stages.record import (
    BASE_MODEL,
    BENCHMARK_DATA,
    Cost,
    Hardware,
    Inputs,
    StageCounts,
    TrainingStage,
    Upstream,
)
from touchstone_slurm.attempt import noting_progress

if TYPE_CHECKING:
    from touchstone_pipeline.config.recipe import Recipe
    from touchstone_pipeline.run.folder import Run

INSTRUCT, CANDIDATES = "merge.instruct", "candidates"
_TRIALS = "trials"


@dataclass(frozen=True)
class PlannedTrial:
    id: str
    name: str
    weight: float | None = None
    unmerged: bool = False

    def file(self, stage: Path) -> Path:
        return stage / _TRIALS / self.id / "trial.json"


def planned_trials(settings: MergeSettings) -> list[PlannedTrial]:
    """An Instruct model reads plain text worse than its base does, so general loss is counted from it."""
    if not settings.chooses:
        return []
    first = ("instruct", "Instruct model") if settings.instruct else ("base", "base model")
    same = METHODS[settings.method].unmerged_weight
    return [
        PlannedTrial(*first),
        *([] if same in settings.weights else [PlannedTrial("unmerged", "unmerged model", unmerged=True)]),
        *(
            PlannedTrial(f"weight-{w}", f"weight {w:g}" + " (unmerged)" * (w == same), w, w == same)
            for w in settings.weights
        ),
    ]


class MergeStage(TrainingStage[MergeSettings]):
    name = "merge"
    title = "Merging"
    section = MergeSettings
    description = "[Merging](merging.md) with the base model or its Instruct version."
    extra, modules = "merge", ("torch", "mergekit")
    # Most of its work is evaluation.
    resources_like, one_node = "eval", True

    def other_models(self, recipe: "Recipe") -> Mapping[str, str]:
        return {INSTRUCT: name} if (name := self.settings(recipe).instruct) else {}

    def brings_template(self, recipe: "Recipe") -> bool:
        tuned = any(stage.chat_tuned for stage in recipe.training_through(self.name))
        return bool(self.settings(recipe).instruct) and not tuned

    def validation_need(self, recipe: "Recipe") -> str | None:
        return "give merge.weights one weight" if self.settings(recipe).chooses else None

    def measures_general(self, recipe: "Recipe") -> bool:
        settings = self.settings(recipe)
        return settings.chooses and (settings.max_general_loss is not None or recipe.eval.general is not None)

    def inputs(self, recipe: "Recipe", upstream: Upstream) -> Inputs:
        values: dict[str, Any] = {"instruct": upstream.other_models.get(INSTRUCT)}
        if not self.settings(recipe).chooses:
            return Inputs([upstream.model, BASE_MODEL], values=values)
        # The reported rows' limit and perplexity take no part in the choice.
        ways = (recipe.evaluation(tuned=tuned) for tuned in (True, False))
        asked = [way.model_copy(update={"limit": None, "perplexity": None}).identity(str) for way in ways]
        values |= {"validation": asked, "best_by": recipe.hooks.best_by}
        judge = recipe.eval.judge.folders if recipe.eval.judge else []
        return Inputs([upstream.model, BASE_MODEL, BENCHMARK_DATA], files=judge, values=values)

    def named_tasks(self, recipe: "Recipe") -> Iterator[tuple[str, str]]:
        if self.measures_general(recipe):
            key = self.name if recipe.eval.general else "merge.max_general_loss"
            yield from ((key, task) for task in (recipe.eval.general or GeneralSettings()).tasks)

    def check_fit(self, recipe: "Recipe", shape: ModelShape, processes: int) -> None:
        settings = self.settings(recipe)
        if recipe.training_stages == [self.name]:
            raise UserError(
                "merge has no trained model to merge. Turn pretrain or sft on, or set it to null."
            )
        # `plan` needs no network, so a model on the hub waits for `check`.
        if settings.instruct and looks_like_path(settings.instruct):
            kinship.check_dimensions(shape, locate_model(settings.instruct))

    def check(self, recipe: "Recipe", home: Path) -> None:
        """Before its weights are downloaded."""
        if instruct := self.settings(recipe).instruct:
            kinship.check_dimensions(base_shape(recipe.model.base), locate_model(instruct, weights=False))

    def check_python(self, recipe: "Recipe", python: Sequence[str], *, gpus: bool) -> None:
        """On Slurm it takes evaluation's interpreter, which has no other need of mergekit."""
        if problem := probe(python, ["-c", "import mergekit"], "lacks mergekit"):
            raise UserError(
                f"Stage merge cannot run under {python[-1]}, which {problem}. Install the extra "
                "`merge` there, or set local.python.merge, or for Slurm cluster.stages.merge.python."
            )

    def check_base(self, run: "Run") -> None:
        if self.settings(run.recipe).chooses and self.name not in run.recipe.local.python:
            run.recipe.eval.check_installation()

    def check_downloads(self, run: "Run") -> None:
        """A base model that is still to be built or converted is checked when the stage starts."""
        base = run.record.base.folder
        if self.settings(run.recipe).instruct and base and (base / "config.json").is_file():
            self.check_instruct(run, base)

    def check_instruct(self, run: "Run", base: Path) -> None:
        instruct = run.record.other_models[INSTRUCT].folder
        if self.brings_template(run.recipe):
            kinship.check_chat_template(instruct)
        kinship.check_descriptions(base, instruct)
        kinship.check_weights(base, instruct)

    def trade_off(self, run: "Run") -> TradeOff:
        """With the trials that have finished."""
        settings = self.settings(run.recipe)
        files = (planned.file(run.path(self.name)) for planned in planned_trials(settings))
        instruct = settings.instruct
        return TradeOff(
            method=METHODS[settings.method].description.format(density=settings.density),
            # A model card gets published, and a local path means nothing to its readers.
            instruct=Path(instruct).name if instruct and looks_like_path(instruct) else instruct,
            score_name=run.recipe.hooks.best_by,
            weights=settings.weights,
            max_general_loss=settings.max_general_loss,
            trials=[Trial.load(file) for file in files if file.is_file()],
        )

    def train(self, run: "Run", launch: Launch, holds: Sequence[str]) -> StageCounts:
        out = run.path(self.name)
        checkpoint = checkpoint_at(out, 1)
        lineage = self._inherit(run)
        if not checkpoint.complete or checkpoint.damage():
            start_log(out, 1, resumed_step=0)
            with noting_progress(lambda: sum(f.stat().st_size for f in (out / _TRIALS).rglob("*.jsonl"))):
                self._merge_in_child(run, launch)
            log_step(out, StepRecord(step=1))
            checkpoint.mark_complete(holds)
        remove_folder(out / CANDIDATES)
        copy_model(checkpoint.folder, out / "model")
        trade_off = self.trade_off(run)
        if lineage:
            trade_off.instruct = lineage.model
        (warn if trade_off.misses_limit or trade_off.costs_score else say)(trade_off.verdict)
        counts = {"weight": trade_off.weight, TRADE_OFF: trade_off.model_dump(mode="json")}
        return counts | (lineage.data.model_dump() if lineage else {})

    def _inherit(self, run: "Run") -> Lineage | None:
        """Where another run tuned the Instruct model, the merged one has seen that run's data too."""
        from touchstone_pipeline.run.lineage import leaked_ids, trace, warn_of_unchecked

        if lineage := trace(run.other_model(INSTRUCT)) if self.settings(run.recipe).instruct else None:
            Leaks(rows=leaked_ids(lineage, run.data)).save(run.path(self.name) / LEAKS_FILE)
            warn_of_unchecked(lineage, imported_tasks(run.data), run.data)
        return lineage

    def leaks(self, run: "Run") -> Mapping[str, Sequence[str]]:
        file = run.path(self.name) / LEAKS_FILE
        return Leaks.load(file).rows if file.is_file() else {}

    def outcome(self, counts: StageCounts, log: Sequence[StepRecord]) -> str:
        found = TradeOff.model_validate(counts[TRADE_OFF])
        faults = ["misses merge.max_general_loss"] * found.misses_limit
        faults += ["scores clearly below the unmerged model"] * found.costs_score
        return f"used the weight {counts['weight']:g}" + f", which {' and '.join(faults)}" * bool(faults)

    def _merge_in_child(self, run: "Run", launch: Launch) -> None:
        """It frees the GPUs when it ends, and stores its work as it goes, so a stop may simply kill it."""
        from touchstone_pipeline.executors.machine import visible_gpus

        out, planned = run.path(self.name), planned_trials(self.settings(run.recipe))
        own, spare = visible_gpus()[: launch.processes_per_node], visible_gpus()[launch.processes_per_node :]
        # Checkpoints are being evaluated on the spare GPUs. `eval` is set up for that many.
        gpus = {"CUDA_VISIBLE_DEVICES": ",".join(own[: len(spare)])} if spare else {}
        command = [launch.python, "-m", "touchstone_pipeline", "job", "merge", str(run.folder)]
        log, done = out / "logs" / "node-0.log", 0
        earlier = log.stat().st_size if log.exists() else 0
        stop_file(out).unlink(missing_ok=True)
        with (
            child_process(command, log, os.environ | gpus) as process,
            progress(self.name, len(planned) or None) as advance,
        ):
            while process.poll() is None:
                if stop_requested(out):
                    raise Paused("Merging stopped on request. The same command goes on from here.")
                with suppress(subprocess.TimeoutExpired):
                    process.wait(timeout=0.5)
                # A shared file system that is away for a moment must not end the stage.
                with suppress(OSError):
                    before, done = done, sum(each.file(out).is_file() for each in planned)
                    advance(done - before, f"models; {log_tail(log, earlier)[-1][:100]}")
        if process.returncode == UserError.exit_code:
            raise UserError(last_error(log).removeprefix("Error: "))
        if process.returncode < 0:
            why = f"signal {-process.returncode} ended it. If memory ran out, see `touchstone plan`."
            raise StageFailed(self.name, why, log)
        if process.returncode:
            raise StageFailed(self.name, last_error(log).removeprefix("Error: "), log)

    def cost(self, recipe: "Recipe", shape: ModelShape, hardware: Hardware) -> Cost:
        settings = self.settings(recipe)
        trained = recipe.training_through(self.name)[-2].settings(recipe)
        size = shape.parameters * (2 if getattr(trained, "precision", None) == "bf16" else 4)
        disk = size * min(2, len(settings.weights))
        main_memory = 4 * shape.embedding_parameters * METHODS[settings.method].copies + min(
            size, SHARD_BYTES
        )
        return Cost(
            steps=1,
            tokens=0,
            gpu_hours=0.0,
            memory={"weights": size},
            disk=disk,
            disk_unevaluated=disk,
            assumption=(
                f"Merging takes about {math.ceil(main_memory / 2**30)} GB of main memory. Its time is left "
                f"out: it evaluates {len(planned_trials(settings))} models on validation rows."
                + " The Instruct model needs disk besides."
                * bool(settings.instruct)
            ),
            memory_cure="Give it several GPUs, and set eval.backend to vllm.",
        )


STAGE = MergeStage()
