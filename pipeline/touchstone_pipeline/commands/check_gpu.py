"""`touchstone check-gpu`."""

from pathlib import Path

import click

from touchstone_pipeline.commands._shared import PATH, json_option, print_json, print_table


@click.command()
@click.option("--model", help="A hub name or folder. Default: random weights in Qwen2-0.5B's shape.")
@click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a pretraining key, as in pretrain.tensor_parallel=2.",
)
@click.option("--processes", type=click.IntRange(min=1), help="Default: one for each GPU.")
@click.option("--out", type=PATH, default=".", help="Where to work. Files stay only if the check fails.")
@json_option
def command(
    model: str | None, overrides: tuple[str, ...], processes: int | None, out: Path, as_json: bool
) -> None:
    """Check that this node trains correctly.

    Trains a few steps, compares the logits with transformers', resumes from a checkpoint, and reports speed
    and peak memory against the estimate. Exits with 1 if a check fails.
    """
    import math
    import shutil
    import tempfile

    from touchstone_core.errors import TouchstoneError, UserError, require_extra
    from touchstone_core.models import locate_model
    from touchstone_core.overrides import apply_overrides

    require_extra("pretrain", "Checking a node", "torch", "megatron", "transformers")
    from touchstone_pretrain.check.node import check_node

    values = apply_overrides({}, [each.removeprefix("pretrain.") for each in overrides])
    folder = locate_model(model) if model else None
    out.mkdir(parents=True, exist_ok=True)
    work = Path(tempfile.mkdtemp(prefix="check-gpu-", dir=out))
    try:
        report = check_node(folder, values, processes, work)
    except (UserError, KeyboardInterrupt):
        shutil.rmtree(work)
        raise
    if as_json:
        checks = {
            name: {
                "value": each.value if each.value is None or math.isfinite(each.value) else None,
                "limit": each.limit,
                "passed": each.passed,
            }
            for name, each in report.findings.items()
        }
        facts = {"device": report.device, "processes": report.processes, "parameters": report.parameters}
        print_json({**facts, "passed": report.passed, "checks": checks})
    else:
        verdicts = {True: "passed", False: "FAILED", None: ""}
        rows = [
            (name.replace("_", " "), _number(each.value), _number(each.limit), verdicts[each.passed])
            for name, each in report.findings.items()
        ]
        title = f"{report.processes} x {report.device}, {report.parameters:,} parameters"
        print_table(title, ["check", "value", "limit", "result"], rows)
    if not report.passed:
        raise TouchstoneError(f"This node failed the check. Its logs and checkpoints are in {work}.")
    shutil.rmtree(work)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"
