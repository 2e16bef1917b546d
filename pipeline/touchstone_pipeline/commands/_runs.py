"""What the commands that run, submit and study recipes share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from touchstone_pipeline.commands._shared import PATH, cell, print_table, set_option

if TYPE_CHECKING:
    from touchstone_core.formats.summaries import RunSummary
    from touchstone_pipeline.config.recipe import Recipe
    from touchstone_pipeline.run.folder import Run
    from touchstone_pipeline.run.upgrades import Versions

_out_option = click.option("--out", type=PATH, help="The output folder.  [default: runs/<name>]")
_restart_option = click.option(
    "--restart", is_flag=True, help="Accept that changed inputs start training anew."
)
_upgrade_option = click.option(
    "--upgrade",
    is_flag=True,
    help="Take this release's stages and built-ins, and not those that the run began with.",
)
dry_run_option = click.option("--dry-run", is_flag=True, help="Only write the .sbatch files.")


def run_options(command: Callable[..., None]) -> Callable[..., None]:
    """What every command that starts a run or a study takes."""
    return _out_option(set_option(_restart_option(_upgrade_option(command))))


def default_folder(name: str) -> Path:
    return Path("runs") / name


def requested_run(
    config: str, out: Path | None, overrides: Sequence[str], upgrade: bool
) -> tuple[Path, "Recipe", "Versions"]:
    """The run's folder, and its recipe from the built-ins that it began with."""
    from touchstone_pipeline.config.files import config_name, load_recipe
    from touchstone_pipeline.run.upgrades import Versions

    folder = out or default_folder(config_name(config, "recipes", overrides))
    versions = Versions.of(folder, upgrade=upgrade)
    return folder, load_recipe(config, overrides, versions.edition), versions


def print_scores(summary: "RunSummary") -> None:
    rows = [[each.name, cell(each.score), cell(each.validation_score), each.role] for each in summary.models]
    title, validation = "Strict overall score", "validation rows"
    if limit := summary.config["eval"].get("limit"):
        title += f", on a sample of up to {limit:,} rows a task"
    if summary.best_by != "overall":
        validation = f"{summary.best_by} on {validation}"
    print_table(title, ["model", "reported rows", validation, ""], rows)


def print_dry_run(runs: Sequence["Run"]) -> None:
    from touchstone_pipeline.executors.slurm import write_dry_run

    for script in write_dry_run(runs):
        click.echo(script)


def submit_and_print(runs: Sequence["Run"]) -> None:
    from touchstone_pipeline.executors.slurm import submit_runs

    submissions = submit_runs(runs)
    if not submissions:
        click.echo("Everything is finished: nothing was submitted.")
        return
    print_table("Jobs", ["name", "id", ""], [[job.name, job.job_id, job.action] for job in submissions])
    click.echo(f"Follow them with: touchstone status {runs[0].home}")


def run_one_stage(
    stage: str, config: str, out: Path | None, overrides: Sequence[str], restart: bool, upgrade: bool
) -> None:
    from touchstone_core.errors import UserError
    from touchstone_pipeline.executors.local import run_alone
    from touchstone_pipeline.run.start import started

    folder, recipe, versions = requested_run(config, out, overrides, upgrade)
    if stage not in recipe.training_stages:
        raise UserError(f"This config has no such stage: its `{stage}` is null.")
    with started({folder: recipe}, folder, on_slurm=False, restart=restart, versions=versions) as (run,):
        run_alone(run, stage)
    click.echo(folder / stage)
