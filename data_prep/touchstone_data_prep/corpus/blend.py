"""Weights for a finished corpus. Changing them costs no tokenising."""

import os
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, field_validator

from touchstone_core.errors import UserError, did_you_mean
from touchstone_core.formats.corpus import BLEND_FILE, Blend, BlendPart, TokenFile
from touchstone_core.progress import warn
from touchstone_core.settings import Operational, Settings
from touchstone_core.store.fingerprint import fingerprint
from touchstone_data_prep.corpus.layout import CheckedTokenFile, Corpus, Layout, Part
from touchstone_data_prep.corpus.settings import Language

Share = Annotated[float, Field(ge=0, le=1)]
_FITTING_ROUNDS = 2000
_TOLERANCE = 1e-3


class BlendSettings(Settings):
    token_budget: int | None = Field(None, ge=1)
    """The number of tokens to train on. By default, as many as the sources hold."""
    general_share: Share | None = None
    """The share of general text; the rest is finance. By default, the share that the corpus has."""
    language_shares: dict[Language, Share] = {}
    """For example {en: 0.6, zh: 0.4}. Languages that are not named divide what is left."""
    source_weights: dict[str, Annotated[float, Field(ge=0)]] = {}
    """A factor for each source or pattern, such as `finance-zh/*`. At 0 it is only used for validation."""
    max_repeats: Annotated[float, Operational] = Field(4, gt=0)
    """Warn if a source would be repeated more often than this."""
    proxy_tokens: int | None = Field(None, ge=1)
    """Train on only this many tokens, shrinking the sources to repeat as often."""

    @field_validator("language_shares")
    @classmethod
    def _fit_in_one(cls, shares: dict[Language, float]) -> dict[Language, float]:
        if sum(shares.values()) > 1 + 1e-9:
            raise ValueError("the shares add up to more than 1.")
        return shares


def build_blend(settings: BlendSettings, *, corpus: Path, out: Path) -> dict[str, Any]:
    finished = Corpus.load(Layout(corpus).corpus)
    if damage := finished.damage(corpus):
        raise UserError(f"{damage}. Build the corpus again.")
    parts = finished.parts
    weights = part_weights(settings, parts)
    budget = _budget(settings, parts, weights)
    drawn = settings.proxy_tokens or budget
    if drawn > budget:
        raise UserError(f"'proxy_tokens' is {drawn:,}, which is more than the whole budget of {budget:,}.")
    out.mkdir(parents=True, exist_ok=True)

    def seen_from_out(files: list[CheckedTokenFile]) -> list[TokenFile]:
        return [
            TokenFile(
                prefix=os.path.relpath(corpus.resolve() / file.prefix, out.resolve()),
                documents=file.documents,
                tokens=file.tokens,
            )
            for file in files
        ]

    Blend(
        parts=[
            BlendPart(
                name=part.name,
                weight=weights[part.name],
                train=seen_from_out(part.train),
                validation=seen_from_out(part.validation),
            )
            for part in parts
        ],
        token_budget=drawn,
        pool_share=drawn / budget,
        end_of_document_id=finished.vocabulary.end_of_document_id,
        vocabulary_size=finished.vocabulary.size,
        content=fingerprint([[file.digest for file in part.train + part.validation] for part in parts]),
    ).save(out / BLEND_FILE)

    repeats = part_repeats(settings, parts, weights)
    too_often = [name for name, passes in repeats.items() if passes > settings.max_repeats + 1e-9]
    if too_often:
        listed = ", ".join(f"{name} {repeats[name]:,.1f} times" for name in too_often)
        warn(
            f"The blend repeats {listed}; 'max_repeats' is {settings.max_repeats:g}. "
            "Lower the weight or the token budget, or add text."
        )
    return {
        "token_budget": drawn,
        "parts": {name: {"weight": weights[name], "repeats": repeats[name]} for name in weights},
        "repeated_too_often": too_often,
    }


def _budget(settings: BlendSettings, parts: list[Part], weights: dict[str, float]) -> int:
    return settings.token_budget or sum(part.count.tokens for part in parts if weights[part.name])


def part_repeats(settings: BlendSettings, parts: list[Part], weights: dict[str, float]) -> dict[str, float]:
    budget = _budget(settings, parts, weights)
    return {part.name: weights[part.name] * budget / part.count.tokens for part in parts}


def part_weights(settings: BlendSettings, parts: list[Part]) -> dict[str, float]:
    """Start from the sizes, then scale domains and languages in turn until both have their shares."""
    factors = source_factors(settings, sorted({part.count.source for part in parts}))
    weights = {part.name: part.count.tokens * factors[part.count.source] for part in parts}
    if not (total := sum(weights.values())):
        raise UserError("'source_weights' leaves nothing to train on. Give a source a weight above 0.")
    weights = {name: weight / total for name, weight in weights.items()}
    general = {} if settings.general_share is None else {"general": settings.general_share}
    languages: dict[str, float] = dict(settings.language_shares.items())
    margins = [
        _groups("general_share", general, parts, lambda part: part.count.domain, weights),
        _groups("language_shares", languages, parts, lambda part: part.count.language, weights),
    ]
    for _ in range(_FITTING_ROUNDS):
        error = 0.0
        for names, share in (group for margin in margins for group in margin):
            held = sum(weights[name] for name in names)
            error = max(error, abs(held - share))
            weights.update({name: weights[name] * share / held for name in names if held})
        if error < 1e-12:
            break
    if error > _TOLERANCE:
        have = ", ".join(sorted({f"{part.count.domain} in {part.count.language}" for part in parts}))
        raise UserError(
            f"No blend fits both 'general_share' and 'language_shares': the corpus has only {have}. "
            "Change one of the two, or add the missing kind of text."
        )
    return weights


def source_factors(settings: BlendSettings, sources: list[str]) -> dict[str, float]:
    """A source's own name counts before a pattern, and a longer pattern before a shorter."""
    factors = dict.fromkeys(sources, 1.0)
    for pattern in sorted(settings.source_weights, key=lambda key: (key in sources, len(key), key)):
        named = [pattern] if pattern in sources else [name for name in sources if fnmatchcase(name, pattern)]
        if not named:
            raise UserError(
                f"'source_weights' names '{pattern}', which is no source of this corpus. "
                + did_you_mean(pattern, sources)
            )
        factors.update(dict.fromkeys(named, settings.source_weights[pattern]))
    return factors


def _groups(
    key: str,
    shares: dict[str, float],
    parts: list[Part],
    kind: Callable[[Part], str],
    weights: dict[str, float],
) -> list[tuple[list[str], float]]:
    """The parts of each kind that `shares` names, then all others, each with the share that it must get."""
    groups = {name: ([part.name for part in parts if kind(part) == name], shares[name]) for name in shares}
    rest = 1 - sum(shares.values())
    groups["the remaining"] = (
        [part.name for part in parts if kind(part) not in shares],
        rest if rest > 1e-9 else 0,
    )
    for name, (members, share) in groups.items():
        if share and not any(weights[member] for member in members):
            raise UserError(
                f"'{key}' gives {share:.0%} to {name} text, and the corpus has none with any weight. "
                f"Add some, or change '{key}'."
            )
    return list(groups.values())
