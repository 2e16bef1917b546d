"""Continued pretraining with Megatron."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from touchstone_core.formats.corpus import LEAKS_FILE, Leaks
from touchstone_core.models import ModelShape
from touchstone_core.store.locking import exclusive
from touchstone_core.training.checkpoints import Checkpoint
from touchstone_core.training.launch import Launch
from touchstone_pipeline.stages.base_model import pretrainable_config
from touchstone_pipeline.stages.blend import STAGE as BLEND
from touchstone_pipeline.stages.corpus import STAGE as CORPUS
from touchstone_pipeline.stages.leak_search import STAGE as LEAK_SEARCH
from touchstone_pipeline.stages.record import (
    BENCHMARK_DATA,
    Cost,
    Hardware,
    Inputs,
    StageCounts,
    TrainingStage,
    Upstream,
)
from touchstone_pretrain.convert.export import export_checkpoint
from touchstone_pretrain.estimate import MEMORY_CURE, estimate_pretraining
from touchstone_pretrain.layout import check_layout
from touchstone_pretrain.settings import PretrainSettings
from touchstone_pretrain.stage import pretrain

if TYPE_CHECKING:
    from touchstone_pipeline.config.recipe import Recipe
    from touchstone_pipeline.run.folder import Run

_USUAL_MFU = 0.5


class PretrainStage(TrainingStage[PretrainSettings]):
    name = "pretrain"
    title = "Continual pretraining"
    section = PretrainSettings
    description = "Continued pretraining. `null` leaves it out, and the corpus with it."
    on_by_default = True
    extra, modules = "pretrain", ("torch", "megatron")
    # Its checkpoints are in Megatron's format. The export stage leaves the model.
    leaves_model = False

    def inputs(self, recipe: "Recipe", upstream: Upstream) -> Inputs:
        return Inputs([upstream.model, BLEND.name], also_needs=[BENCHMARK_DATA], values={"seed": recipe.seed})

    def check_fit(self, recipe: "Recipe", shape: ModelShape, processes: int) -> None:
        settings = self.settings(recipe).on(processes)
        check_layout(settings, pretrainable_config(recipe.model.base).shape, processes)

    def least_processes(self, recipe: "Recipe") -> int:
        settings = self.settings(recipe)
        return settings.tensor_parallel * settings.pipeline_parallel

    def train(self, run: "Run", launch: Launch, holds: Sequence[str]) -> StageCounts:
        return pretrain(
            self.settings(run.recipe).on(launch.world_size),
            base=run.model_before(self.name),
            blend=run.path(BLEND.name),
            out=run.path(self.name),
            launch=launch,
            seed=run.recipe.seed,
            holds=holds,
        )

    def keep_last(self, recipe: "Recipe") -> int | None:
        return self.settings(recipe).keep_last

    def leaks(self, run: "Run") -> Mapping[str, Sequence[str]]:
        searched = LEAK_SEARCH.name in run.stages
        return Leaks.load(run.path(LEAK_SEARCH.name) / LEAKS_FILE).rows if searched else {}

    def loadable(self, checkpoint: Checkpoint) -> Path:
        """Exported once. The export lies inside the checkpoint, and is deleted with it."""
        out = checkpoint.folder / "exported"
        with exclusive(checkpoint.folder, "export-lock", wait=True):
            if not out.is_dir():
                export_checkpoint(checkpoint.folder, out)
        return out

    def cost(self, recipe: "Recipe", shape: ModelShape, hardware: Hardware) -> Cost:
        settings, mfu = self.settings(recipe).on(hardware.gpus), hardware.mfu or _USUAL_MFU
        blend = BLEND.settings(recipe)
        budget = blend.proxy_tokens or blend.token_budget or CORPUS.tokens(recipe)
        estimate = estimate_pretraining(settings, shape, hardware.gpus, max(budget, 1))
        saves = -(-estimate.steps // settings.save_every)
        # Besides the last ones: the best, and the one being written.
        kept = min(saves, (settings.keep_last or saves) + 2)
        disk = kept * (estimate.checkpoint_bytes + estimate.export_bytes)
        # The latest save by the clock.
        disk += estimate.checkpoint_bytes
        known = bool(budget or settings.steps)
        return Cost(
            steps=estimate.steps if known else None,
            tokens=estimate.tokens,
            gpu_hours=estimate.gpu_hours(mfu, hardware.gpu.peak_flops),
            memory=asdict(estimate.memory),
            disk=disk,
            disk_unevaluated=disk + (saves - kept) * estimate.checkpoint_bytes,
            assumption=f"Pretraining is taken to reach {mfu:.0%} MFU on the {hardware.gpu.name}."
            if known
            else "Pretraining's length is unknown until the corpus exists or blend.token_budget is set.",
            memory_cure=MEMORY_CURE,
        )


STAGE = PretrainStage()
