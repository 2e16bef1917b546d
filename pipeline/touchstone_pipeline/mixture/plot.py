"""The proxies, the fit and its check in one picture."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from touchstone_core.store.atomic import atomic_file
from touchstone_eval.report.blocks import Chart, Label
from touchstone_eval.report.charts import SERIES, draw
from touchstone_pipeline.mixture.law import CONFIDENCE
from touchstone_pipeline.mixture.measure import DOMAINS, Blends
from touchstone_pipeline.mixture.result import MixtureResult, Proxy, fit_laws, shares_in

_MEASURED, _CHOSEN = SERIES[:2]
_LIMIT: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1, "label": "limit"}


def write_plot(result: MixtureResult, blends: Blends, path: Path) -> None:
    finished = [proxy for proxy in result.proxies if proxy.losses]

    def panels(figure: Figure, _: Label) -> None:
        axes = figure.subplot_mosaic([["fit"] * 2 if many else list(DOMAINS), ["check-0", "check-1"]])
        if many:
            _trade_off(axes["fit"], result, blends, finished)
        for at, domain in enumerate(DOMAINS):
            if not many:
                _along_share(axes[domain], result, blends, finished, domain)
            _check(axes[f"check-{at}"], result, finished, domain)
        entries = axes["fit" if many else "general"].get_legend_handles_labels()
        figure.legend(*entries, loc="outside lower center", ncols=5)
        if result.refusal:
            figure.suptitle("Nothing is recommended")

    many = blends.space.axes > 1 or bool(blends.space.groups)
    with atomic_file(path) as file:
        file.write(draw(Chart(path.stem, "", (8, 6.4), panels)).png)


def _dots(axes: Axes, blends: Blends, proxies: list[Proxy], x: list[float], y: list[float]) -> None:
    over = np.array([blends.mixture(proxy.blend)[1] > blends.target.max_repeats for proxy in proxies])
    for chosen, face, label in ((~over, _MEASURED, "proxy"), (over, "white", "over max_repeats")):
        if chosen.any():
            axes.plot(np.array(x)[chosen], np.array(y)[chosen], "o", color=_MEASURED, mfc=face, label=label)


def _trade_off(axes: Axes, result: MixtureResult, blends: Blends, proxies: list[Proxy]) -> None:
    _dots(
        axes, blends, proxies, *([each.losses[name] for each in proxies] for name in ("general", "finance"))
    )
    if result.reference_loss:
        axes.axvline(result.reference_loss * (1 + result.limit), **_LIMIT)
    if result.recommendation:
        x, y = (result.recommendation.losses[name] for name in ("general", "finance"))
        label = f"recommended, {CONFIDENCE:.0%} interval"
        axes.errorbar(x.loss, y.loss, y.high - y.loss, x.high - x.loss, "D", color=_CHOSEN, label=label)
    axes.set(xlabel="general loss", ylabel="finance loss")


def _along_share(
    axes: Axes, result: MixtureResult, blends: Blends, proxies: list[Proxy], domain: str
) -> None:
    key = next(iter(shares_in(proxies[0].blend)))
    tried = [shares_in(proxy.blend)[key] for proxy in proxies]
    _dots(axes, blends, proxies, tried, [proxy.losses[domain] for proxy in proxies])
    line = map(blends.space.settings, np.linspace(0, 1, 200)[:, None])
    within = [each for each in line if min(tried) <= shares_in(each)[key] <= max(tried)]
    x, mixtures = (
        [shares_in(each)[key] for each in within],
        np.array([blends.mixture(each)[0] for each in within]),
    )
    law = fit_laws(blends, proxies)[domain]
    y, margin = law.predict(mixtures), law.margin(mixtures)
    axes.plot(x, y, color=_MEASURED)
    axes.fill_between(
        x, y - margin, y + margin, color=_MEASURED, alpha=0.15, label=f"{CONFIDENCE:.0%} interval"
    )
    if result.recommendation:
        axes.axvline(shares_in(result.recommendation.blend)[key], color=_CHOSEN, label="recommended")
        axes.axvspan(*result.recommendation.intervals[key], color=_CHOSEN, alpha=0.15)
    if domain == "general" and result.reference_loss:
        axes.axhline(result.reference_loss * (1 + result.limit), **_LIMIT)
    axes.set(xlabel=key, ylabel=f"{domain} loss")


def _check(axes: Axes, result: MixtureResult, proxies: list[Proxy], domain: str) -> None:
    measured = [proxy.losses[domain] for proxy in proxies]
    axes.plot(measured, [proxy.predicted[domain] for proxy in proxies], "o", color=_MEASURED)
    axes.axline((measured[0], measured[0]), slope=1, color="grey", linewidth=1)
    title = f"{result.explained[domain]:.1%} of the variance explained"
    axes.set(xlabel=f"{domain} loss, measured", ylabel="predicted when left out", title=title)
