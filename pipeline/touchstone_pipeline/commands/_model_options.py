"""The flags that decide a prompt, which `eval` and `prompt` share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from touchstone_eval.backends.api import API
from touchstone_eval.backends.registry import BACKENDS
from touchstone_eval.solvers import SOLVERS
from touchstone_pipeline.commands._shared import EXISTING_FOLDER

Command = TypeVar("Command", bound=Callable[..., Any])

_OPTIONS = (
    click.option("--model", required=True, help="A folder, checkpoint or hub name, or a name at an API."),
    click.option("--data", required=True, type=EXISTING_FOLDER, help="The folder that `data import` wrote."),
    click.option("--split", type=click.Choice(["eval", "validation", "unanswered"]), default="eval"),
    click.option("--backend", type=click.Choice(list(BACKENDS)), help="[default: transformers]"),
    click.option("--api-url", metavar="URL", help="An OpenAI-compatible server. Implies --backend api."),
    click.option(
        "--template",
        metavar="NAME",
        help="A chat template in place of the tokenizer's; `plain` for base models.",
    ),
    click.option("--shots", type=int, help="Answered examples before each question."),
    click.option("--chain-of-thought", is_flag=True, help="Ask for reasoning before the answer."),
    click.option("--method", type=click.Choice(list(SOLVERS)), help="[default: generate]"),
    click.option("--system-prompt", metavar="TEXT", help="A system message before each question."),
    click.option(
        "--thinking",
        type=click.Choice(["auto", "on", "off"]),
        help="Whether the model may think first.  [default: auto, as its template or server has it]",
    ),
    click.option("--thinking-tokens", type=int, help="The longest reasoning.  [default: 8192]"),
    click.option("--temperature", type=float, help="Sample at this temperature.  [default: 0, greedy]"),
    click.option("--top-p", type=float, help="Sample from the likeliest tokens up to this probability."),
    click.option("--samples", type=int, help="Seeded replies to each row. Needs --temperature."),
    click.option("--max-new-tokens", type=int, help="The longest answer. By default, each task's own limit."),
    click.option("--context-tokens", type=int, help="The longest prompt and reply. By default, the model's."),
    click.option("--remote-code", is_flag=True, help="Run the Python code that comes with the model."),
    click.option(
        "--set",
        "overrides",
        multiple=True,
        metavar="KEY=VALUE",
        help="Any key of a recipe's eval section, as in dtype=bfloat16.",
    ),
)


def model_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def given_settings(flags: dict[str, Any], overrides: Sequence[str] = ()) -> dict[str, Any]:
    """The flags that were given, and then `--set`, as the keys of `EvalSettings`."""
    from touchstone_core.overrides import apply_overrides

    values = {key: value for key, value in flags.items() if value is not None and value is not False}
    if url := values.pop("api_url", None):
        values = {"backend": API.name, **values, "api": {"url": url}}
    return apply_overrides(values, overrides)
