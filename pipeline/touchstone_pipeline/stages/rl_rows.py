"""The train rows that RL may ask. They are chosen before any training, so that a fault shows early."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import imported_tasks, load_dataset, load_rows
from touchstone_core.progress import progress, say, warn
from touchstone_eval.benchmarks import SUITES, benchmark_of, own_tasks, resolve_tasks
from touchstone_eval.settings import EvalSettings
from touchstone_eval.task import Task
from touchstone_pipeline.stages.mix import (
    askable_inputs,
    askable_rows,
    template_inputs,
)
from touchstone_pipeline.stages.record import BuildStage, Inputs, StageCounts, Upstream
from touchstone_rl.settings import Asking

if TYPE_CHECKING:
    from touchstone_pipeline.config.recipe import Recipe
    from touchstone_pipeline.run.folder import Run

RL = "rl"
_UNCHECKABLE, _TOO_LONG = "no answer that can earn a reward", "longer than rl.max_length"


def asking_of_rl(recipe: "Recipe") -> Asking:
    asking: Asking = getattr(recipe, RL).asking
    return asking


def as_evaluation(recipe: "Recipe") -> EvalSettings:
    """The evaluation that asks as RL does."""
    values = asking_of_rl(recipe).model_dump(exclude={"max_length"})
    return EvalSettings.checked(values | template_inputs(recipe), RL)


def _refusal(task: Task, data: Path) -> str | None:
    if not task.answer_kind.is_checkable:
        return "its answers are free text, which no rule can mark right or wrong"
    if not benchmark_of(task).has_training_data:
        return "its train rows are only meant as shots"
    if task.id not in imported_tasks(data) or not load_dataset(data, task.id).rows.get("train"):
        return "it has no train rows"
    return None


def _tasks(names: list[str], data: Path) -> list[Task]:
    """A suite stands for those of its tasks that can be used."""
    named = {name for name in names if name not in SUITES or name in own_tasks(data)}
    usable = []
    for task in resolve_tasks(names, data):
        if not (why := _refusal(task, data)):
            usable.append(task)
        elif task.id in named:
            raise UserError(f"rl.tasks has {task.id}, and {why}. Remove it.")
    if not usable:
        raise UserError(f"None of rl.tasks ({', '.join(names)}) has train rows whose answers can be checked.")
    return usable


class RlRowsStage(BuildStage[Any]):
    name = "rl_rows"
    serves = RL
    extra, modules = "data", ("transformers", "ahocorasick")

    def inputs(self, recipe: "Recipe", upstream: Upstream) -> Inputs:
        mix = askable_inputs(recipe, upstream)
        values = {**mix.values, "asking": asking_of_rl(recipe).identity(str)}
        return Inputs(mix.after, mix.also_needs, values=values)

    def build(self, run: "Run") -> StageCounts:
        from touchstone_eval.backends.local.model_files import ModelFiles
        from touchstone_eval.prompts.selection import Asker, sample_rows
        from touchstone_eval.replies import Reply
        from touchstone_eval.reward import verdicts
        from touchstone_pipeline.rl_questions import ROWS_FILE, RlRows, TaskRows

        asking, settings = asking_of_rl(run.recipe), as_evaluation(run.recipe)
        askers = [Asker(task, run.data, settings) for task in _tasks(asking.tasks, run.data)]
        encoder = ModelFiles(run.base_model()).encoder(settings)
        free = askable_rows(run, [asker.task.id for asker in askers])
        reply_tokens = max(asker.max_new_tokens for asker in askers) + asking.thinking_tokens * encoder.thinks
        room, longest, tasks = min(asking.max_length, encoder.context_tokens) - reply_tokens, 0, {}
        for asker in askers:
            id = asker.task.id
            read, allowed = free[id].counts.read, {example.id for example in free[id].examples}
            rows = [row for row in load_rows(run.data, id, "train") if row.id in allowed]
            golds = verdicts(asker.task, [Reply.to(row, row.output) for row in rows])
            kept, dropped = [], Counter(free[id].counts.dropped)
            with progress(f"RL's rows of {id}", len(rows), quiet_when_quick=True) as advance:
                for row, gold in zip(rows, golds, strict=True):
                    if not gold.reward:
                        dropped[_UNCHECKABLE] += 1
                    # A shortened prompt may have lost the figures that the answer needs.
                    elif (tokens := len(encoder.encode(encoder.render(asker.question(row))))) > room:
                        dropped[_TOO_LONG] += 1
                    else:
                        kept.append(row)
                        longest = max(longest, tokens)
                    advance(1)
            reasons = "; ".join(f"{count:,} {reason}" for reason, count in dropped.items())
            if not kept:
                raise UserError(
                    f"None of the train rows of {id} is left for RL: {reasons}. Replies may take "
                    f"{reply_tokens:,} of the {asking.max_length:,} tokens of rl.max_length."
                )
            ids = [row.id for row in sample_rows(kept, asking.limit, seed=0)]
            tell = warn if len(kept) < read / 2 else say
            tell(
                f"RL asks {len(ids):,} of {id}'s {read:,} train rows."
                + f" Dropped: {reasons}." * bool(reasons)
            )
            dropped["beyond rl.limit"] = len(kept) - len(ids)
            tasks[id] = TaskRows(read=read, dropped=+dropped, ids=ids)
        RlRows(tasks=tasks, reply_tokens=reply_tokens, prompt_tokens=longest).save(
            run.path(self.name) / ROWS_FILE
        )
        return {id: {"read": each.read, "kept": len(each.ids), **each.dropped} for id, each in tasks.items()}


STAGE = RlRowsStage()
