"""`touchstone check-gpu`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from touchstone_pipeline.commands._shared import PATH, json_option, print_json, print_table

if TYPE_CHECKING:
    from touchstone_pretrain.check.node import NodeReport

_RECIPE = "touchstone-gpt-7b"


@click.command()
@click.option(
    "--model",
    help="A hub name or folder. Default: random weights in Qwen2-0.5B's shape (--as-rank-of: 7B).",
)
@click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a pretraining key, as in pretrain.tensor_parallel=2.",
)
@click.option("--processes", type=click.IntRange(min=1), help="Default: one for each GPU.")
@click.option(
    "--as-rank-of",
    "world_size",
    type=click.IntRange(min=1),
    metavar="N",
    help="Measure on one GPU what one rank of N does under the 7B recipe's pretraining keys.",
)
@click.option("--out", type=PATH, default=".", help="Where to work. Files stay only if the check fails.")
@json_option
def command(
    model: str | None,
    overrides: tuple[str, ...],
    processes: int | None,
    world_size: int | None,
    out: Path,
    as_json: bool,
) -> None:
    """Check that this node trains correctly.

    Trains a few steps, compares the logits with transformers', resumes from a checkpoint, and reports speed
    and peak memory against the estimate. With --as-rank-of it compares the fast kernels with the plain ones,
    and measures one rank of a large run on random weights. Exits with 1 if a check fails.
    """
    import shutil
    import tempfile

    from touchstone_core.errors import TouchstoneError, UserError, require_extra
    from touchstone_core.models import locate_model
    from touchstone_core.overrides import apply_overrides

    require_extra("pretrain", "Checking a node", "torch", "megatron", "transformers")
    values = apply_overrides({}, [each.removeprefix("pretrain.") for each in overrides])
    if world_size:
        if processes not in (None, 1):
            raise UserError("--as-rank-of uses one process. Leave --processes out.")
        report = _check_rank(model, values, world_size)
        _show(report, f"One rank of {world_size} on {report.device}", as_json)
        if not report.passed:
            raise TouchstoneError("This GPU failed the check.")
        return
    from touchstone_pretrain.check.node import check_node

    folder = locate_model(model) if model else None
    out.mkdir(parents=True, exist_ok=True)
    work = Path(tempfile.mkdtemp(prefix="check-gpu-", dir=out))
    try:
        report = check_node(folder, values, processes, work)
    except (UserError, KeyboardInterrupt):
        shutil.rmtree(work)
        raise
    _show(report, f"{report.processes} x {report.device}", as_json)
    if not report.passed:
        raise TouchstoneError(f"This node failed the check. Its logs and checkpoints are in {work}.")
    shutil.rmtree(work)


def _check_rank(model: str | None, values: dict[str, Any], world_size: int) -> "NodeReport":
    import logging
    import os
    import sys
    import warnings
    from contextlib import redirect_stdout

    from touchstone_core.progress import warn
    from touchstone_core.reading import read_yaml
    from touchstone_pipeline.packaged import CONFIGS
    from touchstone_pipeline.stages.base_model import pretrainable_config
    from touchstone_pretrain.model_config import ModelConfig
    from touchstone_pretrain.settings import PretrainSettings
    from touchstone_pretrain.stage import training_environment

    # Before CUDA starts.
    os.environ.update(training_environment())
    import torch

    recipe = read_yaml(CONFIGS / "recipes" / f"{_RECIPE}.yaml")
    config = pretrainable_config(model or recipe["model"]["base"])
    if not torch.cuda.is_available():
        from touchstone_pretrain.check.random_inputs import TINY_SHAPE

        warn("PyTorch finds no GPU, so this checks the CPU path only, with short sequences.")
        config = config if model else ModelConfig(TINY_SHAPE)
        values = {"sequence_length": 128, "global_batch_size": 2 * world_size, **values}
    settings = PretrainSettings.checked(recipe["pretrain"] | values, "--set")
    # Megatron's notes on the libraries that it lacks would bury the result.
    warnings.filterwarnings("ignore", module="megatron")
    logging.getLogger("megatron").setLevel(logging.ERROR)
    with redirect_stdout(sys.stderr):
        from touchstone_pretrain.check.rank import check_rank

        return check_rank(config, settings, world_size)


def _show(report: "NodeReport", title: str, as_json: bool) -> None:
    if as_json:
        checks = {
            name: {
                "value": each.value if each.value is None or math.isfinite(each.value) else None,
                "limit": each.limit,
                "passed": each.passed,
            }
            for name, each in report.measurements.items()
        }
        facts = {"device": report.device, "processes": report.processes, "parameters": report.parameters}
        print_json({**facts, "kernels": report.kernels, "passed": report.passed, "checks": checks})
    else:
        verdicts = {True: "passed", False: "FAILED", None: ""}
        rows = [
            (name.replace("_", " "), _number(each.value), _number(each.limit), verdicts[each.passed])
            for name, each in report.measurements.items()
        ]
        kernels = "" if report.kernels is None else f" ({', '.join(report.kernels) or 'plain kernels'})"
        title += f", {report.parameters:,} parameters{kernels}"
        print_table(title, ["check", "value", "limit", "result"], rows)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"
