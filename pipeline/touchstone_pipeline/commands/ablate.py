from functools import partial
from pathlib import Path

import click

from touchstone_pipeline.commands._runs import (
    default_folder,
    dry_run_option,
    print_dry_run,
    run_options,
    submit_and_print,
)
from touchstone_pipeline.commands._shared import print_table


@click.command()
@click.argument("study_name", metavar="STUDY")
@run_options
@click.option("--base", metavar="CONFIG", help="Start the arms from this config and not the study's.")
@click.option("--seed", "seeds", type=int, multiple=True, help="Use these seeds and not the study's.")
@click.option("--submit", is_flag=True, help="Submit to Slurm.")
@dry_run_option
def command(
    study_name: str,
    out: Path | None,
    overrides: tuple[str, ...],
    base: str | None,
    seeds: tuple[int, ...],
    submit: bool,
    dry_run: bool,
    restart: bool,
    upgrade: bool,
) -> None:
    """Run or submit an ablation study, and tabulate it.

    STUDY is a YAML file or a built-in name, such as continual-pretraining. --set changes the base config.
    """
    from touchstone_core.formats.summaries import REPORT_FILE
    from touchstone_eval.report.study import study_table
    from touchstone_pipeline.config.files import config_name
    from touchstone_pipeline.config.study import check_arms_differ, load_study, record_study
    from touchstone_pipeline.executors.local import run_locally
    from touchstone_pipeline.run.start import sketched, started
    from touchstone_pipeline.run.upgrades import Versions

    folder = out or default_folder(config_name(study_name, "ablations"))
    versions = Versions.of(folder, upgrade=upgrade)
    study, trials = load_study(study_name, overrides, base, seeds, versions.edition)
    recipes = {trial.folder(folder): trial.recipe for trial in trials}
    check = partial(check_arms_differ, trials)
    if dry_run:
        runs = sketched(recipes, folder)
        check(runs)
        print_dry_run(runs)
        return
    with started(recipes, folder, on_slurm=submit, restart=restart, versions=versions, check=check) as runs:
        record_study(study, folder)
        if submit:
            submit_and_print(runs)
            if not (folder / REPORT_FILE).is_file():
                return
        else:
            run_locally(runs)
    print_table(f"Study {study.name}", *study_table(folder))
    click.echo(f"Report: {folder / REPORT_FILE}")
