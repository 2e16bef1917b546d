"""Instruction tuning with LlamaFactory."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from touchstone_core.errors import UserError
from touchstone_core.formats.corpus import LEAKS_FILE, Leaks
from touchstone_core.models import ModelShape
from touchstone_core.training.batches import check_batch
from touchstone_core.training.launch import Launch
from touchstone_pipeline.stages.mix import STAGE as MIX
from touchstone_pipeline.stages.mix import known_rows, run_chat_format, template_inputs
from touchstone_pipeline.stages.record import Cost, Hardware, Inputs, StageCounts, TrainingStage, Upstream
from touchstone_sft.estimate import estimate_tuning
from touchstone_sft.pass_through import check_attention
from touchstone_sft.settings import SftSettings
from touchstone_sft.speed import estimate_speed
from touchstone_sft.stage import check_folder_name, tune

if TYPE_CHECKING:
    from touchstone_pipeline.config.recipe import Recipe
    from touchstone_pipeline.run.folder import Run

# The paper's count. The true one is known only once the mix is built.
_ROWS = 300_000
# The CUDA context, NCCL's buffers and the allocator's slack, which the tuning estimate leaves out.
_OVERHEAD_BYTES = 3 * 2**30


class SftStage(TrainingStage[SftSettings]):
    name = "sft"
    title = "Instruction tuning"
    section = SftSettings
    description = "Instruction tuning. `null` leaves it out, and the mix with it."
    on_by_default = True
    extra, modules = "sft", ("torch", "llamafactory", "deepspeed")
    chat_tuned = True
    revisions = ("deals rows to ranks by their tokens, and adds up gradients in fp32",)

    def inputs(self, recipe: "Recipe", upstream: Upstream) -> Inputs:
        return Inputs([upstream.model, MIX.name], values={**template_inputs(recipe), "seed": recipe.seed})

    def check(self, recipe: "Recipe", home: Path) -> None:
        check_folder_name(home)

    def check_fit(self, recipe: "Recipe", shape: ModelShape, processes: int) -> None:
        check_batch(self.name, self.settings(recipe).on(processes), processes)
        check_attention(self.settings(recipe).llamafactory)
        if (length := MIX.settings(recipe).max_length) > (most := shape.max_position_embeddings):
            raise UserError(f"mix.max_length is {length}, and the model reads at most {most}.")

    def train(self, run: "Run", launch: Launch, holds: Sequence[str]) -> StageCounts:
        return tune(
            self.settings(run.recipe).on(launch.world_size),
            base=run.model_before(self.name),
            mix=run.path(MIX.name),
            chat=run_chat_format(run),
            out=run.path(self.name),
            launch=launch,
            seed=run.recipe.seed,
            holds=holds,
        )

    def keep_last(self, recipe: "Recipe") -> int | None:
        return self.settings(recipe).keep_last

    def leaks(self, run: "Run") -> Mapping[str, Sequence[str]]:
        return Leaks.load(run.path(MIX.name) / LEAKS_FILE).rows

    def cost(self, recipe: "Recipe", shape: ModelShape, hardware: Hardware) -> Cost:
        settings, length = self.settings(recipe).on(hardware.gpus), MIX.settings(recipe).max_length
        rows = known_rows(recipe) or _ROWS
        estimate = estimate_tuning(settings, shape, hardware.gpus, length, rows)
        speed = estimate_speed(settings, shape, hardware.gpus, length, hardware.gpu, hardware.mfu)
        row_tokens = round(speed.step_tokens / settings.global_batch_size)
        saves = -(-estimate.steps // settings.save_every)
        return Cost(
            steps=estimate.steps,
            tokens=estimate.steps * speed.step_tokens,
            gpu_hours=estimate.steps * speed.step_seconds * hardware.gpus / 3600,
            memory=estimate.memory | {"overhead": _OVERHEAD_BYTES},
            disk=estimate.disk_bytes,
            disk_unevaluated=saves * estimate.checkpoint_bytes + estimate.model_bytes,
            assumption=(
                f"Tuning is taken to have {rows:,} rows of {row_tokens} tokens on average. Short steps, "
                f"uneven rows and the exchange of gradients leave it {speed.mfu:.0%} MFU."
            ),
            memory_cure="Lower sft.micro_batch_size, or raise sft.zero_stage.",
        )


STAGE = SftStage()
