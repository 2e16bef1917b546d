"""The last pretraining checkpoint as a Hugging Face model."""

from typing import TYPE_CHECKING

from touchstone_core.errors import UserError
from touchstone_core.settings import Settings
from touchstone_core.training.checkpoints import complete_checkpoints
from touchstone_pipeline.checkpoint_eval.model_copies import copy_model
from touchstone_pipeline.stages.pretrain import STAGE as PRETRAIN
from touchstone_pipeline.stages.record import BuildStage, Inputs, StageCounts, Upstream

if TYPE_CHECKING:
    from touchstone_pipeline.config.recipe import Recipe
    from touchstone_pipeline.run.folder import Run


class ExportStage(BuildStage[Settings]):
    name = "export"
    serves = PRETRAIN.name
    leaves_model = True

    @property
    def resources(self) -> str:
        """It loads the model to check its logits, as an evaluation does."""
        return "eval"

    def inputs(self, recipe: "Recipe", upstream: Upstream) -> Inputs:
        return Inputs([PRETRAIN.name])

    def build(self, run: "Run") -> StageCounts:
        folder, last_step = run.path(PRETRAIN.name), run.final_step(PRETRAIN.name)
        checkpoints = complete_checkpoints(folder)
        if not checkpoints or checkpoints[-1].step != last_step:
            raise UserError(
                f"The last checkpoint (step {last_step}) is gone from {folder}. Restore it, or "
                "delete that folder's manifest.json to train again from the checkpoint before."
            )
        copy_model(PRETRAIN.loadable(checkpoints[-1]), run.path(self.name) / "model")
        return {"step": last_step}


STAGE = ExportStage()
