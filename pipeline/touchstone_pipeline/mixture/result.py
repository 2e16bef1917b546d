"""From the proxies' losses to a recommended blend, or to the reason why there is none."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from touchstone_core.store.stored import Stored
from touchstone_pipeline.mixture.design import Array, kin_of
from touchstone_pipeline.mixture.law import (
    LEAST_EXPLAINED,
    SPARE_RUNS,
    Law,
    explained,
    left_out_predictions,
    parameter_count,
)
from touchstone_pipeline.mixture.measure import DOMAINS, Blends
from touchstone_pipeline.mixture.search import search

RESULT_FILE = "mixture.json"
# General loss is flat if its whole range is within this share of what the limit allows.
_FLAT = 0.25


class Proxy(BaseModel):
    name: str
    blend: dict[str, Any]
    # Why it has no losses, if it has none.
    failure: str | None = None
    # By domain: as measured, and as predicted by a fit that left this proxy out.
    losses: dict[str, float] = {}
    predicted: dict[str, float] = {}


class Prediction(BaseModel):
    """With the interval for one more proxy."""

    loss: float
    low: float
    high: float


class Recommendation(BaseModel):
    blend: dict[str, Any]
    losses: dict[str, Prediction]
    most_repeats: float
    # Where the best value of each share may lie. Empty when sources vary, as the search is then too sparse.
    intervals: dict[str, tuple[float, float]]
    # Whether a share is at the end of what was tried, so that a better one may lie beyond.
    at_edge: bool


class MixtureResult(Stored):
    FORMAT = "touchstone-mixture"

    proxies: list[Proxy]
    failed: int
    # General loss may be this share above the reference.
    limit: float
    reference: Literal["start", "best blend"]
    reference_loss: float | None = None
    # By domain, the share of the variance that is explained in runs left out.
    explained: dict[str, float] = {}
    # Then there is little to explain, as when only finance sources vary, and finance loss alone is checked.
    general_is_flat: bool = False
    recommendation: Recommendation | None = None
    refusal: str | None = None


def starting_loss(general: float, vocabulary: int) -> float | None:
    """None for a model that guesses at random, and so has nothing to forget."""
    return general if general < 0.9 * math.log(vocabulary) else None


def fit_laws(blends: Blends, proxies: Sequence[Proxy]) -> dict[str, Law]:
    mixtures, losses = _measured(blends, proxies)
    return {domain: Law.fit(mixtures, losses[domain], kin_of(blends.cells)) for domain in DOMAINS}


def _measured(blends: Blends, proxies: Sequence[Proxy]) -> tuple[Array, dict[str, Array]]:
    finished = [proxy for proxy in proxies if proxy.losses]
    mixtures = np.array([blends.mixture(proxy.blend)[0] for proxy in finished])
    return mixtures, {domain: np.array([proxy.losses[domain] for proxy in finished]) for domain in DOMAINS}


def predictions(laws: Mapping[str, Law], mixture: Array) -> dict[str, Prediction]:
    found = {}
    for domain, law in laws.items():
        loss, margin = law.predict(mixture[None])[0], law.margin(mixture[None])[0]
        found[domain] = Prediction(loss=loss, low=loss - margin, high=loss + margin)
    return found


def conclude(
    blends: Blends, points: Array, proxies: list[Proxy], limit: float, start: float | None
) -> MixtureResult:
    """`start` is a pretrained proxy's general loss before training."""
    finished = [proxy for proxy in proxies if proxy.losses]
    tried = points[[bool(proxy.losses) for proxy in proxies]]
    result = MixtureResult(
        proxies=proxies,
        failed=len(proxies) - len(finished),
        limit=limit,
        reference="start" if start else "best blend",
    )

    def refused(why: str) -> MixtureResult:
        return result.model_copy(update={"refusal": why})

    kin = kin_of(blends.cells)
    if len(finished) < (needed := parameter_count(len(blends.cells), kin) + SPARE_RUNS):
        return refused(f"{len(finished)} proxies finished, and the fit needs {needed}.")
    mixtures, losses = _measured(blends, proxies)
    for domain in DOMAINS:
        predicted = left_out_predictions(mixtures, losses[domain], kin)
        result.explained[domain] = explained(losses[domain], predicted)
        for proxy, loss in zip(finished, predicted.tolist(), strict=True):
            proxy.predicted[domain] = loss
    result.general_is_flat = bool(np.ptp(losses["general"]) < _FLAT * limit * losses["general"].min())
    checked = ["finance"] if result.general_is_flat else DOMAINS
    if poor := [domain for domain in checked if not result.explained[domain] >= LEAST_EXPLAINED]:
        return refused(
            f"In proxies that it left out, the fit explains under {LEAST_EXPLAINED:.0%} of the variance of "
            f"{' and '.join(poor)} loss. Raise --tokens or --runs, or vary less."
        )
    if not blends.realise(tried)[1].any():
        return refused("Every proxy that finished repeats a source more than blend.max_repeats allows.")
    laws = fit_laws(blends, proxies)
    found = search(laws["finance"], laws["general"], tried, blends.realise, limit, start)
    result.reference_loss = found.reference
    if found.best is None:
        return refused(
            "No blend within the range tried and blend.max_repeats surely keeps general loss under "
            f"{found.reference * (1 + limit):.4f}. Raise --limit, which trains nothing again."
        )

    def share(key: str, point: Array) -> float:
        return shares_in(blends.space.settings(point))[key]

    settings = blends.space.settings(found.best)
    mixture, repeats = blends.mixture(settings)
    result.recommendation = Recommendation(
        blend=settings,
        losses=predictions(laws, mixture),
        most_repeats=repeats,
        intervals={}
        if blends.space.groups
        else {key: found.interval(partial(share, key)) for key in shares_in(settings)},
        at_edge=bool(np.any(np.minimum(found.best - tried.min(0), tried.max(0) - found.best) < 0.005)),
    )
    return result


def shares_in(settings: Mapping[str, Any]) -> dict[str, float]:
    """By dotted key."""
    general = {key: value for key, value in settings.items() if key == "general_share"}
    return general | {
        f"language_shares.{name}": share for name, share in settings.get("language_shares", {}).items()
    }
