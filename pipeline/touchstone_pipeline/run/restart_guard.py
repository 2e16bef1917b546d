"""A changed input starts training anew. Where that could be a costly accident, it must be asked for."""

from collections.abc import Iterator

from touchstone_core.errors import UserError
from touchstone_core.progress import duration, say
from touchstone_core.settings import differing_keys
from touchstone_core.training.checkpoints import complete_checkpoints
from touchstone_core.training.log import read_log
from touchstone_pipeline.run.folder import Run
from touchstone_pipeline.stages.record import ADDED_TASKS
from touchstone_pipeline.stages.registry import TRAINING_STAGES

_COSTLY_SECONDS = 3600


def check_replacement(before: Run, run: Run, *, restart: bool) -> None:
    for name in TRAINING_STAGES:
        if name not in before.stages or name not in run.stages:
            continue
        # The new key has progress already when a change is taken back. Training then goes on from there.
        if not (step := _step_reached(before, name)) or _step_reached(run, name):
            continue
        changes = dict(_changes(name, before, run))
        seconds = _seconds_trained(before, name)
        data_changed_midway = any(changes.values()) and not before.finished(name)
        if (data_changed_midway or seconds > _COSTLY_SECONDS) and not restart:
            raise UserError(
                f"Stage {name} has reached step {step:,} in {duration(seconds)}, and would "
                f"start again because of changes to: {', '.join(changes)}. Undo them to keep that "
                "training, or pass --restart."
            )
        say(f"Stage {name} starts anew ({', '.join(changes)}). Its checkpoints stay in {before.path(name)}.")


def _step_reached(run: Run, stage: str) -> int:
    """A finished stage's checkpoints may have been deleted for the space."""
    if run.finished(stage):
        return max(1, run.final_step(stage))
    return max((found.step for found in complete_checkpoints(run.path(stage))), default=0)


def _seconds_trained(run: Run, stage: str) -> float:
    """From the trainer's own estimates: the time left at a step, over the steps left, is a step's time."""
    total, records = read_log(run.path(stage))
    paces = [
        each.seconds_left / (total - each.step) for each in records if each.seconds_left and each.step < total
    ]
    return paces[-1] * records[-1].step if paces else 0


def _changes(name: str, before: Run, run: Run) -> Iterator[tuple[str, bool]]:
    """What differs in a stage and in those behind it, and whether that is data."""
    new, old = run.stages[name], before.stages.get(name)
    if old is None:
        yield "data.added_tasks" if name == ADDED_TASKS else name, False
        return
    if old.key == new.key:
        return
    rewritten = [path for path, digest in new.files.items() if old.files.get(path, digest) != digest]
    yield from ((path, True) for path in rewritten)
    if not rewritten:
        for key in differing_keys(old.inputs["settings"], new.inputs["settings"]):
            yield f"{name}.{key}", {*old.files.values()} != {*new.files.values()}
    labels = {"template": "model.template", "template_date": "model.template_date", "weights": "model.base"}
    labels |= {"instruct": "merge.instruct", "validation": "eval", "best_by": "hooks.best_by"}
    for key, label in {"seed": "seed", "added_tasks": "data.added_tasks", **labels}.items():
        if old.inputs.get(key) != new.inputs.get(key):
            yield label, key == "weights"
    if old.revision != new.revision:
        yield f"this release's {name} stage", False
    yield from ((gone, False) for gone in old.needs if gone not in run.stages)
    for need in new.needs:
        yield from _changes(need, before, run)
