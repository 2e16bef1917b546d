import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from touchstone_core.errors import TouchstoneError, UserError
from touchstone_pipeline.commands._runs import requested_run
from touchstone_pipeline.commands._shared import PATH, cell, json_option, print_json, print_table, set_option

if TYPE_CHECKING:
    from touchstone_pipeline.mixture.result import MixtureResult

_OVER = ("general", "languages", "sources")
_UNITS = {"": 1, "K": 10**3, "M": 10**6, "B": 10**9}


def _amount(text: str) -> int | None:
    match = re.fullmatch(r"(\d[\d_]*(?:\.\d+)?(?:E\d\d?)?)([KMB]?)", text.strip().upper().replace(",", "_"))
    return round(float(match[1].replace("_", "")) * _UNITS[match[2]]) if match else None


@click.command()
@click.argument("config")
@click.option(
    "--proxy",
    required=True,
    metavar="MODEL|SIZE",
    help="A small pretrained model of the target's family, or a size, such as 20M, for a random one.",
)
@click.option("--tokens", required=True, metavar="COUNT", help="What each proxy trains on, as in 1B.")
@click.option("--over", type=click.Choice(_OVER), multiple=True, default=["general"], help="What to vary.")
@click.option(
    "--limit",
    type=click.FloatRange(0, 1, max_open=True),
    default=0.02,
    help="The share by which general loss may exceed a pretrained proxy's start, or a random one's best.",
)
@click.option(
    "--general-range",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    nargs=2,
    default=(0.02, 0.8),
    help="The lowest and the highest general share to try.",
)
@click.option(
    "--source",
    "patterns",
    multiple=True,
    metavar="PATTERN",
    help="Vary these sources as one, as in 'finance-zh/*'.  [default: each on its own]",
)
@click.option(
    "--runs", type=click.IntRange(1), help="The number of proxies.  [default: 3 a fitted parameter]"
)
@set_option
@click.option("--proxy-set", multiple=True, metavar="KEY=VALUE", help="Change a key for the proxies alone.")
@click.option(
    "--out", type=PATH, help="The target run's folder, which gets the study.  [default: runs/<name>]"
)
@click.option(
    "--submit", is_flag=True, help="Submit to Slurm. Once all have finished, the same command fits."
)
@click.option("--fit-only", is_flag=True, help="Train nothing, and count unfinished proxies as failed.")
@click.option("--restart", is_flag=True, help="Accept that changed inputs start the proxies anew.")
@click.option("--dry-run", is_flag=True, help="Only show the design and its cost.")
@json_option
def command(
    config: str,
    proxy: str,
    tokens: str,
    over: tuple[str, ...],
    limit: float,
    general_range: tuple[float, float],
    patterns: tuple[str, ...],
    runs: int | None,
    overrides: tuple[str, ...],
    proxy_set: tuple[str, ...],
    out: Path | None,
    submit: bool,
    fit_only: bool,
    restart: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Choose CONFIG's blend from small proxy runs.

    Recommends the blend with the lowest finance loss that keeps general loss within --limit. Exits with 1 if
    it can recommend none. The same command resumes.
    """
    from touchstone_core.overrides import parse_overrides
    from touchstone_pipeline.config.files import with_cluster_read
    from touchstone_pipeline.executors.local import run_stages
    from touchstone_pipeline.executors.slurm import submit_stages
    from touchstone_pipeline.mixture.design import space_of
    from touchstone_pipeline.mixture.proxies import COMMON_STAGES, OWN_STAGES, Proxies, train_proxies
    from touchstone_pipeline.mixture.study import PLOT_FILE, MixtureStudy
    from touchstone_pipeline.stages.corpus import STAGE as CORPUS

    if not (length := _amount(tokens)):
        raise UserError(f"--tokens {tokens}: give a number above 0, such as 500M or 2B.")
    if not all(0 <= value < 1 for value in (limit, *general_range)):
        raise UserError("--limit and --general-range take numbers from 0 to 1.")
    folder, target, versions = requested_run(config, out, overrides, upgrade=False)
    home = folder / "-".join(["mixture", *(name for name in _OVER if name in over)])
    changes = [with_cluster_read(*change, versions.edition) for change in parse_overrides(proxy_set)]
    proxies = Proxies(target, folder, home, _amount(proxy) or proxy, length, changes)
    space = space_of(CORPUS.settings(target), proxies.blend, over, general_range, patterns)
    study = MixtureStudy(proxies, space, runs)
    proxies.warn_if_small()
    if dry_run:
        (print_json if as_json else _print_plan)(study.plan(on_slurm=submit))
        return
    with proxies.started(study.arms, versions, on_slurm=submit, restart=restart) as started:
        study.forget_result()
        if not (submit or fit_only):
            run_stages(started[0], COMMON_STAGES)
        if started[0].finished(CORPUS.name):
            # Its checks come before any training.
            study.blends(started[0])
        elif fit_only:
            raise UserError(f"No proxy of this config has run in {home}. Leave out --fit-only.")
        if submit and not fit_only and (jobs := submit_stages(started, [*COMMON_STAGES, *OWN_STAGES])):
            done = sum(run.finished(OWN_STAGES[-1]) for run in started)
            queued = {"finished": done, "proxies": len(started), "jobs": list(map(asdict, jobs))}
            print_json(queued) if as_json else _print_queued(queued, home)
            return
        result = study.fit(started, {} if submit or fit_only else train_proxies(started), limit)
    chosen = _as_overrides(result.recommendation.blend) if result.recommendation else []
    if as_json:
        print_json(result.document() | {"set": chosen, "folder": str(home)})
    else:
        _print_result(result)
        if result.explained:
            click.echo(f"Plot: {home / PLOT_FILE}")
        if chosen:
            flags = [word for each in (*overrides, *chosen) for word in ("--set", each)]
            verb = "submit" if submit else "run"
            click.echo(f"Next: {shlex.join(['touchstone', verb, config, '--out', str(folder), *flags])}")
    if result.refusal:
        raise TouchstoneError(f"Nothing is recommended. {result.refusal}")


def _as_overrides(blend: Mapping[str, Any]) -> list[str]:
    """Whole values, which replace the config's own and are not merged with them."""
    return [f"blend.{key}={json.dumps(value, ensure_ascii=False)}" for key, value in blend.items()]


def _described(blend: Mapping[str, Any]) -> str:
    return " ".join(each.removeprefix("blend.").replace('"', "") for each in _as_overrides(blend))


def _print_plan(plan: dict[str, Any]) -> None:
    print_table(
        "Proxies", ["", "blend"], [[each["name"], _described(each["blend"])] for each in plan["proxies"]]
    )
    each = plan["each"]
    click.echo(
        f"Each trains {each['parameters']:,} parameters, embeddings included, on {each['tokens']:,} tokens "
        f"in {each['steps']:,} steps. GPUs each: {each['gpus']}.\n"
        f"In all: {plan['gpu_hours']:,} GPU-hours (the target: "
        f"{cell(plan['target_gpu_hours'], ',')}), and up to {plan['disk_gb']:,} GB beside the corpus.\n"
        f"{plan['assumption']} Small models usually reach less."
    )


def _print_queued(queued: dict[str, Any], home: Path) -> None:
    print_table(
        "Jobs", ["name", "id", ""], [[job["name"], job["job_id"], job["action"]] for job in queued["jobs"]]
    )
    click.echo(
        f"{queued['finished']} of {queued['proxies']} proxies have finished. "
        f"Follow them with: touchstone status {home}\n"
        "Then run this command again. It submits failed proxies anew, unless you add --fit-only."
    )


def _print_result(result: "MixtureResult") -> None:
    domains: Sequence[str] = ("finance", "general")
    rows = [
        [proxy.name, _described(proxy.blend), *(cell(proxy.losses.get(domain)) for domain in domains)]
        for proxy in result.proxies
    ]
    print_table(
        f"Held-out loss; {result.failed} of {len(rows)} proxies failed", ["", "blend", *domains], rows
    )
    for domain, share in result.explained.items():
        click.echo(f"In proxies left out, the fit explains {share:.1%} of the variance of {domain} loss.")
    if result.general_is_flat:
        click.echo("General loss varies far less than the limit, so only finance loss had to be explained.")
    if result.reference_loss:
        meaning = {
            "start": "the proxy's before training",
            "best blend": "the best blend's. This does not bound forgetting, as the proxy began at random",
        }
        click.echo(
            f"General loss may be {100 * result.limit:g}% above {result.reference_loss:.4f}, "
            f"{meaning[result.reference]}."
        )
    if not (chosen := result.recommendation):
        return
    click.echo(f"Recommended: {_described(chosen.blend)}")
    for key, (low, high) in chosen.intervals.items():
        click.echo(f"  The best {key} is between {low:g} and {high:g} (95%).")
    for domain, each in chosen.losses.items():
        click.echo(f"  A proxy's {domain} loss would be {each.loss:.4f} ({each.low:.4f} to {each.high:.4f}).")
    click.echo(f"  The target would pass over a source up to {chosen.most_repeats:.1f} times.")
    if chosen.at_edge:
        click.echo("  This is at the edge of what was tried, so a better blend may lie beyond.")
    if result.reference == "start" and chosen.losses["general"].high < (result.reference_loss or 0):
        click.echo(
            "  General loss fell, so the limit did not bind. A model can fit this text and still forget."
        )
    click.echo("The limit holds for a proxy. The target trains for longer, and may forget more.")
