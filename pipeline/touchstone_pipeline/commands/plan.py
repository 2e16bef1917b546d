from dataclasses import asdict
from typing import Any

import click

from touchstone_core.errors import UserError
from touchstone_core.progress import printable, warn
from touchstone_pipeline.commands._shared import cell, json_option, print_json, print_table, set_option


@click.command()
@click.argument("config")
@set_option
@click.option(
    "--mfu",
    type=click.FloatRange(0.01, 1),
    help="The share of the GPU's peak that training reaches.  [default: each stage's usual share]",
)
@click.option(
    "--read-sources",
    "reads",
    is_flag=True,
    help="Also read the first rows of every source, and check its fields and size. Nothing is downloaded.",
)
@json_option
def command(config: str, overrides: tuple[str, ...], mfu: float | None, reads: bool, as_json: bool) -> None:
    """Check a config, and estimate memory, time and disk.

    Plans for the config's cluster if it has one, and otherwise for this machine. Needs no GPU or weights.
    """
    from touchstone_pipeline.config.files import load_recipe
    from touchstone_pipeline.executors.slurm import cluster_world_sizes
    from touchstone_pipeline.run.plan import plan, read_sources
    from touchstone_pipeline.run.start import local_world_sizes

    recipe = load_recipe(config, overrides)
    planned = plan(recipe, (cluster_world_sizes if recipe.cluster else local_world_sizes)(recipe), mfu)
    if reads:
        previews, warnings = read_sources(recipe)
        planned["sources"] = list(map(asdict, previews))
        planned["licences"] = [preview.licence for preview in previews if preview.licence]
        planned["warnings"] += warnings
    for warning in planned["warnings"]:
        warn(warning)
    (print_json if as_json else _print_plan)(planned)
    if errors := [
        f"{each['source']}: {each['error']}" for each in planned.get("sources", []) if each["error"]
    ]:
        raise UserError("\n  ".join(["These sources cannot be read.", *errors]))


def _print_plan(planned: dict[str, Any]) -> None:
    stages = planned["stages"].values()
    figures = {"GPUs": "gpus", "steps": "steps", "tokens": "tokens", "days": "days", "GPU-hours": "gpu_hours"}
    figures |= {
        "disk, GB": "disk_gb",
        "  if evaluation lags": "disk_gb_unevaluated",
        "  while data is prepared": "disk_gb_preparing",
        "memory a GPU, GB": "memory_gb",
    }
    rows = [[label, *(cell(stage[key], ",") for stage in stages)] for label, key in figures.items()]
    for part in dict.fromkeys(part for stage in stages for part in stage["memory_parts_gb"]):
        rows.append([f"  {part}", *(cell(stage["memory_parts_gb"].get(part), ".1f") for stage in stages)])
    rows.insert(0, ["GPU", *(stage["gpu"] for stage in stages)])
    answers = {True: "yes", False: "no", None: "-"}
    for card in dict.fromkeys(card for stage in stages for card in stage["fits"]):
        rows.append(
            [f"fits {card.removesuffix('gb')} GB", *(answers[stage["fits"].get(card)] for stage in stages)]
        )
    click.echo(f"{planned['model']}: {planned['parameters']:,} parameters")
    print_table(planned["name"], ["", *planned["stages"]], rows)
    click.echo("\n".join(planned["assumptions"]))
    if sources := planned.get("sources"):
        rows = [
            [
                *(each["source"], each["kind"], f"{each['files']:,}", f"{each['bytes'] / 1e9:,.2f}"),
                f"{each['tokens']:,}",
                "failed" if each["error"] else ", ".join(each["languages"]) or "read",
            ]
            for each in sources
        ]
        title = f"Sources, {sum(each['bytes'] for each in sources) / 1e9:,.1f} GB"
        print_table(title, ["", "kind", "files", "GB", "tokens, guessed from size", "first rows"], rows)
    for licence in planned["licences"]:
        click.echo(printable(licence))
