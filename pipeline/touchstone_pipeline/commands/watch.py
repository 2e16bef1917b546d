import time
from pathlib import Path

import click

from touchstone_pipeline.commands._runs import print_scores
from touchstone_pipeline.commands._shared import EXISTING_FOLDER, PATH, set_option

_POLL_SECONDS = 2
_QUIET_SECONDS = 30


@click.command()
@click.argument("folder", metavar="DIR", type=EXISTING_FOLDER)
@click.option("--tasks", default="touchstone", help="Task ids or suites, joined by commas.")
@click.option("--data", type=EXISTING_FOLDER, required=True, help="Imported benchmark data.")
@click.option("--out", type=PATH, help="The folder for results.  [default: DIR/touchstone]")
@click.option("--limit", type=int, help="A seeded sample of this many rows a task.")
@click.option("--tokenizer", metavar="MODEL", help="For checkpoints that are saved without their tokenizer.")
@click.option("--best-by", default="overall", metavar="NAME", help="The average or task that picks the best.")
@click.option("--once", is_flag=True, help="Evaluate what is there, and end.")
@set_option
def command(
    folder: Path,
    tasks: str,
    data: Path,
    out: Path | None,
    limit: int | None,
    tokenizer: str | None,
    best_by: str,
    once: bool,
    overrides: tuple[str, ...],
) -> None:
    """Evaluate each DIR/checkpoint-N that another trainer writes, once.

    --set takes the keys of a config's eval section, and wandb.*.
    """
    from touchstone_core.errors import UserError
    from touchstone_core.models import locate_model
    from touchstone_core.overrides import apply_overrides
    from touchstone_core.progress import say
    from touchstone_core.store.locking import exclusive
    from touchstone_core.tracking import WandbSettings
    from touchstone_eval.settings import EvalSettings
    from touchstone_pipeline.checkpoint_eval.watch import Watch

    out = out or folder / "touchstone"
    if out.resolve() == folder.resolve():
        raise UserError("--out must not be the trainer's own folder: results are named checkpoint-N too.")
    values = apply_overrides({"tasks": tasks, "limit": limit}, overrides)
    wandb = WandbSettings.checked(values.pop("wandb", {}), "--set wandb")
    settings = EvalSettings.checked(values, "Options")
    tokenizer_folder = locate_model(tokenizer, weights=False) if tokenizer else None
    with exclusive(out):
        watch = Watch.start(out, data, settings, wandb, best_by)
        queue = watch.queue()
        if not once:
            say(f"Watching {folder}; results go to {out}. Ctrl-C ends it.")
            with queue.in_background():
                while True:
                    watch.look(folder, tokenizer_folder, _QUIET_SECONDS)
                    time.sleep(_POLL_SECONDS)
        watch.look(folder, tokenizer_folder, quiet_seconds=0)
        queue.drain()
        summary = watch.publish()
        queue.raise_for_failures()
    if not summary.models:
        raise UserError(f"{folder} holds no whole checkpoint-N folder.")
    print_scores(summary)
