"""A training stage that shrinks every weight. `test_new_stage.py` adds it to a copy of the package."""

import shutil

from touchstone_core.settings import Settings
from touchstone_core.training.checkpoints import checkpoint_at
from touchstone_core.training.log import StepRecord, log_step, start_log
from touchstone_pipeline.stages.record import Cost, Inputs, TrainingStage


class ShrinkSettings(Settings):
    steps: int = 2
    """How often the weights are halved."""


class ShrinkStage(TrainingStage[ShrinkSettings]):
    name = "shrink"
    title = "Shrinking the weights"
    section = ShrinkSettings

    def inputs(self, recipe, upstream):
        return Inputs([upstream.model])

    def train(self, run, launch, holds):
        from safetensors.torch import load_file, save_file

        out, model, steps = run.path(self.name), run.model_before(self.name), self.settings(run.recipe).steps
        start_log(out, steps, resumed_step=0)
        for step in range(1, steps + 1):
            checkpoint = checkpoint_at(out, step)
            model = shutil.copytree(model, checkpoint.folder, ignore=shutil.ignore_patterns(".*"))
            for file in model.glob("*.safetensors"):
                save_file({name: tensor / 2 for name, tensor in load_file(file).items()}, file)
            log_step(out, StepRecord(step=step, loss=1 / step))
            checkpoint.mark_complete(holds)
        shutil.copytree(model, out / "model")
        return {"steps": steps}

    def cost(self, recipe, shape, hardware):
        memory = {"weights": 4 * shape.parameters}
        return Cost(self.settings(recipe).steps, 0, 0.0, memory, 0, 0, "Shrinking reads no data.", "")


STAGE = ShrinkStage()
