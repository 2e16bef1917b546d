from pathlib import Path
from typing import TYPE_CHECKING

import click

from touchstone_core.progress import listed, printable, say
from touchstone_pipeline.commands._shared import EXISTING_FOLDER, json_option, print_json, print_table

if TYPE_CHECKING:
    from touchstone_eval.statistics import Comparison, Difference


@click.command()
@click.argument("a", type=EXISTING_FOLDER)
@click.argument("b", type=EXISTING_FOLDER)
@click.option("--metric", help="A strict metric other than each task's headline, such as bleu.")
@click.option(
    "--allow-different", is_flag=True, help="Compare the shared rows of unlike results, and mark them."
)
@click.option(
    "--fail-on-regression", is_flag=True, help="Exit 1 if B is significantly worse, or lacks a task."
)
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 2),
    default=0.0,
    help="The largest loss that does not count as a regression.",
)
@click.option(
    "--flips", type=click.IntRange(0), default=3, help="How many fixed and broken rows to show for each task."
)
@json_option
def command(
    a: Path,
    b: Path,
    metric: str | None,
    allow_different: bool,
    fail_on_regression: bool,
    tolerance: float,
    flips: int,
    as_json: bool,
) -> None:
    """Test whether results B really differ from results A.

    For each task and overall: B minus A under `strict`, with a paired bootstrap interval and a p-value
    corrected for the number of tasks. --json lists every row that flipped.
    """
    from touchstone_eval.statistics import compare
    from touchstone_eval.statistics.forgetting import forgetting

    comparison = compare(a, b, metric=metric, allow_different=allow_different)
    regressions = comparison.regressions(tolerance)
    general = forgetting(a, {"B": b})
    if as_json:
        added = {"regressions": regressions, "forgetting": general and general.model_dump(mode="json")}
        print_json({**comparison.document(), **added})
    else:
        _print_differences(comparison, a, b)
        if general:
            click.echo(f"With A as the base model. {general.line('B')}")
        _print_flips(comparison, a, b, flips)
    for warning in comparison.warnings:
        say(f"Warning: {warning}")
    if fail_on_regression and (regressions or comparison.lost):
        if regressions:
            say(f"Regression: B is worse on {listed(regressions, 30)}.")
        if comparison.lost:
            say(f"Regression: B has no score for {listed(comparison.lost, 30)}.")
        raise click.exceptions.Exit(1)


def _print_differences(comparison: "Comparison", a: Path, b: Path) -> None:
    from touchstone_eval.report.scores import main_averages

    header = ["task", "metric", "n", "A", "B", "inferred", "B - A", "95% interval"]
    header += ["p", "corrected p", "verdict", "marks"]
    wide = comparison.distinct_averages(main_averages())
    wide |= {"overall": comparison.overall} if comparison.overall else {}
    averages = {f"average: {name}": found for name, found in wide.items() if len(comparison.tasks) > 1}
    rows = [_row(name, found) for name, found in (comparison.tasks | averages).items()]
    print_table(f"A: {comparison.a[0]} ({a})   B: {comparison.b[0]} ({b})", header, rows)
    for reason in dict.fromkeys(comparison.skipped.values()):
        ids = [id for id, why in comparison.skipped.items() if why == reason]
        click.echo(printable(f"Not compared, {reason}: {listed(ids)}."))


def _row(name: str, found: "Difference") -> list[str]:
    verdict = ("better" if found.delta > 0 else "worse") if found.significant else "not shown"
    figures = [
        f"{found.a:.4f}",
        f"{found.b:.4f}",
        "-" if found.inferred_a is None else f"{found.inferred_a:.1%}, {found.inferred_b:.1%}",
        f"{found.delta:+.4f}",
        f"{found.low:+.3f} to {found.high:+.3f}",
    ]
    p_values = [f"{p:.4f}" for p in (found.p, found.p_adjusted)]
    return [name, found.metric, f"{found.n:,}", *figures, *p_values, verdict, "; ".join(found.marks)]


def _print_flips(comparison: "Comparison", a: Path, b: Path, most: int) -> None:
    from touchstone_eval.results import UNPARSED, load_scored

    lines = []
    for id, found in comparison.tasks.items():
        if not (most and (found.fixed or found.broken)):
            continue
        was, now = ({row.id: row for row in load_scored(folder, id)} for folder in (a, b))
        for change, ids in (("fixed", found.fixed), ("broken", found.broken)):
            for place, row in enumerate(ids[:most]):
                partner = now[found.ids_in_b.get(row, row)]
                texts = (was[row].gold, was[row].answer or UNPARSED, partner.answer or UNPARSED)
                heading = ["", ""] if place else [id, f"{len(ids):,} {change}"]
                lines.append([*heading, row, *map(_shortened, texts)])
    if lines:
        print_table("Rows that flipped", ["task", "change", "row", "gold", "A", "B"], lines)


def _shortened(text: str, most: int = 40) -> str:
    line = " ".join(text.split())
    return line if len(line) <= most else f"{line[: most - 1]}…"
