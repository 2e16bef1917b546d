from pathlib import Path
from typing import Any

import click

from touchstone_pipeline.commands._model_options import given_settings, model_options
from touchstone_pipeline.commands._shared import EXISTING_PATH, PATH, json_option, print_json


@click.command()
@model_options
@click.option("--tasks", metavar="A,B", help="Task ids and suites.  [default: touchstone]")
@click.option("--out", required=True, type=PATH, help="The results folder.")
@click.option("--limit", type=int, help="Ask a seeded sample of this many rows of each task.")
@click.option("--name", help="What results call the model.")
@click.option("--judge", metavar="MODEL", help="The model that scores judged tasks by their rubrics.")
@click.option("--judge-api-url", metavar="URL", help="The judge's server, if it is behind an API.")
@click.option(
    "--error-analysis", is_flag=True, help="Have the judge sort imperfect answers by kind of error."
)
@click.option(
    "--perplexity", multiple=True, type=EXISTING_PATH, help="Held-out text to measure perplexity on."
)
@json_option
def command(
    model: str,
    data: Path,
    out: Path,
    split: Any,
    name: str | None,
    judge: str | None,
    judge_api_url: str | None,
    error_analysis: bool,
    perplexity: tuple[Path, ...],
    overrides: tuple[str, ...],
    as_json: bool,
    **flags: Any,
) -> None:
    """Ask a model the benchmark's questions and score its replies.

    Replies are stored as they arrive. After an interruption, the same command asks only what is missing.
    """
    import sys
    from contextlib import nullcontext, redirect_stdout

    from touchstone_eval.settings import EvalSettings

    if (judge_api_url or error_analysis) and not judge:
        raise click.UsageError("--judge-api-url and --error-analysis need --judge MODEL.")
    flags["judge"] = (
        given_settings({"model": judge, "api_url": judge_api_url, "error_analysis": error_analysis}) or None
    )
    flags["perplexity"] = {"texts": list(perplexity)} if perplexity else None
    settings = EvalSettings.checked(given_settings(flags, overrides), "touchstone eval")

    # Libraries that transformers finds installed, DeepSpeed among them, print when imported.
    with redirect_stdout(sys.stderr):
        from touchstone_eval.runner.evaluation import evaluate_splits
        from touchstone_pipeline.checkpoint_eval.saved_model import evaluable

        settings.check(data)
        leaked = _leaked_rows(Path(model).expanduser(), settings.tasks, data)
        with evaluable(model, out) if settings.runs_on.local else nullcontext(model) as loadable:
            results = evaluate_splits(
                loadable, settings, data=data, outs={split: out}, leaked=leaked, name=name
            )[split]
    if as_json:
        print_json(results.document())
    else:
        from touchstone_pipeline.commands._results_table import print_results

        print_results(results)


def _leaked_rows(model: Path, names: list[str], data: Path) -> dict[str, list[str]] | None:
    """For a model in a run's folder, the rows that the run knows it to have seen."""
    from touchstone_core.formats.rows import imported_tasks
    from touchstone_eval.benchmarks import resolve_tasks
    from touchstone_pipeline.run.lineage import leaked_ids, trace, warn_of_unchecked

    if not names or not model.is_dir() or not (lineage := trace(model)):
        return None
    asked = {task.id for task in resolve_tasks(names, data)}
    warn_of_unchecked(lineage, [id for id in imported_tasks(data) if id in asked], data)
    return leaked_ids(lineage, data)
