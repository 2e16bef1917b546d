from pathlib import Path

import click

from touchstone_pipeline.commands._shared import EXISTING_FOLDER, print_table


@click.command()
@click.argument("folder", metavar="DIR", type=EXISTING_FOLDER)
@click.option("--dry-run", is_flag=True, help="Only show what would be removed.")
@click.option(
    "--earlier", is_flag=True, help="Also remove the models, checkpoints and replies of earlier configs."
)
def command(folder: Path, dry_run: bool, earlier: bool) -> None:
    """Show what takes a run's or a study's disk, and free what is safe.

    That is the optimizer states of finished training, writes that were cut short, and data that no run uses.
    """
    from contextlib import ExitStack

    from rich.filesize import decimal

    from touchstone_core.store.locking import exclusive
    from touchstone_pipeline.executors.slurm import refuse_active_jobs
    from touchstone_pipeline.run.disk import Need, remove_dead_links, survey
    from touchstone_pipeline.run.folder import runs_in

    home = runs_in(folder)[0].home
    gone = "would go" if dry_run else "removed"
    fates = {
        Need.IN_USE: "kept: in use",
        Need.EARLIER: gone if earlier else "kept: goes with --earlier",
        Need.NONE: gone,
    }
    with ExitStack() as held:
        if not dry_run:
            held.enter_context(exclusive(home))
            refuse_active_jobs(home, "whose files could be removed under them")
        usages = survey(home)
        doomed = [usage for usage in usages if fates[usage.need] == gone]
        if not dry_run:
            for usage in doomed:
                usage.remove()
            remove_dead_links(home)
    rows = [
        [each.path.relative_to(home), each.holds, decimal(each.size), fates[each.need]] for each in usages
    ]
    print_table(str(home), ["folder", "holds", "size", ""], rows)
    click.echo(f"{'Would free' if dry_run else 'Freed'} {decimal(sum(usage.size for usage in doomed))}.")
