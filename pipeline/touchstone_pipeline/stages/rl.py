"""Reinforcement learning with TRL's GRPO, rewarded by `strict`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from touchstone_core.models import ModelShape
from touchstone_core.progress import warn
from touchstone_core.training.batches import check_batch
from touchstone_core.training.launch import Launch
from touchstone_core.training.log import StepRecord
from touchstone_pipeline.stages.record import Cost, Hardware, Inputs, StageCounts, TrainingStage, Upstream
from touchstone_pipeline.stages.rl_rows import RL, as_evaluation
from touchstone_pipeline.stages.rl_rows import STAGE as ROWS
from touchstone_rl import estimate
from touchstone_rl.install import check_install
from touchstone_rl.job import RlJob
from touchstone_rl.settings import RlSettings
from touchstone_rl.stage import reinforce

if TYPE_CHECKING:
    from touchstone_pipeline.config.recipe import Recipe
    from touchstone_pipeline.run.folder import Run

# The keys of `eval` that decide how a prompt reads.
_PROMPT_KEYS = ("method", "chain_of_thought", "thinking", "system_prompt", "shots")
# The CUDA context, NCCL's buffers, what vLLM keeps while it sleeps, and the allocator's slack.
_OVERHEAD_BYTES = 5 * 2**30


class RlStage(TrainingStage[RlSettings]):
    name = RL
    title = "Reinforcement learning"
    section = RlSettings
    description = "[GRPO](rl.md) after tuning, with `strict` as the reward."
    chat_tuned = True

    def inputs(self, recipe: "Recipe", upstream: Upstream) -> Inputs:
        return Inputs([upstream.model, ROWS.name], values={"seed": recipe.seed})

    def named_tasks(self, recipe: "Recipe") -> Iterator[tuple[str, str]]:
        return (("rl.tasks", task) for task in self.settings(recipe).tasks)

    def check(self, recipe: "Recipe", home: Path) -> None:
        trained = as_evaluation(recipe)
        for key in _PROMPT_KEYS:
            if (ours := getattr(trained, key)) != (theirs := getattr(recipe.eval, key)):
                warn(f"RL asks with {key} {ours}, and eval.{key} is {theirs}: it is scored on other prompts.")
        for key in ("max_new_tokens", "thinking_tokens"):
            ours, theirs = getattr(trained, key), getattr(recipe.eval, key)
            if ours != theirs and (None in (ours, theirs) or ours > theirs):
                warn(f"Evaluation may cut replies that RL rewards. Give eval.{key} the value of rl.{key}.")

    def check_python(self, recipe: "Recipe", python: Sequence[str], *, gpus: bool) -> None:
        check_install(python, gpus=gpus)

    def check_fit(self, recipe: "Recipe", shape: ModelShape, processes: int) -> None:
        check_batch(self.name, self.settings(recipe), processes)

    def job(self, run: "Run", holds: Sequence[str] = ()) -> RlJob:
        from touchstone_pipeline.rl_questions import ROWS_FILE, TrainQuestions

        base = run.model_before(self.name)
        arguments = {
            "model": str(base),
            "data": str(run.data),
            "rows": str(run.path(ROWS.name) / ROWS_FILE),
            "asking": as_evaluation(run.recipe).model_dump(exclude_defaults=True),
        }
        return RlJob(
            settings=self.settings(run.recipe),
            base=base,
            out=run.path(self.name),
            seed=run.recipe.seed,
            questions=(f"{TrainQuestions.__module__}:{TrainQuestions.__name__}", arguments),
            holds=list(holds),
        )

    def train(self, run: "Run", launch: Launch, holds: Sequence[str]) -> StageCounts:
        from touchstone_pipeline.rl_questions import ROWS_FILE, RlRows

        tasks = RlRows.load(run.path(ROWS.name) / ROWS_FILE).tasks
        return reinforce(self.job(run, holds), launch) | {"sources": {id: len(tasks[id].ids) for id in tasks}}

    def outcome(self, counts: StageCounts, log: Sequence[StepRecord]) -> str:
        return f"took the reward from {counts['first_reward']:.2f} to {counts['last_reward']:.2f}"

    def keep_last(self, recipe: "Recipe") -> int | None:
        return self.settings(recipe).keep_last

    def cost(self, recipe: "Recipe", shape: ModelShape, hardware: Hardware) -> Cost:
        settings, gpus = self.settings(recipe), hardware.gpus
        seconds = estimate.step_seconds(settings, shape, gpus, hardware.gpu, hardware.mfu)
        checkpoint, model = estimate.checkpoint_bytes(settings, shape)
        saves = -(-settings.steps // settings.save_every)
        kept = min(saves, (settings.keep_last or saves) + 1) + bool(settings.save_every_minutes)
        return Cost(
            steps=settings.steps,
            tokens=settings.steps * estimate.step_tokens(settings),
            gpu_hours=settings.steps * seconds * gpus / 3600,
            memory=estimate.memory(settings, shape, gpus, hardware.gpu) | {"overhead": _OVERHEAD_BYTES},
            disk=kept * checkpoint + model,
            disk_unevaluated=saves * checkpoint + model,
            assumption=(
                f"RL is taken to have prompts of {estimate.PROMPT_TOKENS:,} tokens and replies of "
                f"{estimate.REPLY_TOKENS}, and to train at {hardware.mfu or estimate.USUAL_MFU:.0%} MFU."
            ),
            memory_cure="Give it more GPUs, set rl.zero_stage to 3, or lower rl.vllm_memory_share.",
        )


STAGE = RlStage()
