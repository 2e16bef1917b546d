"""Reads which label or option a reply chooses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from touchstone_eval.extract import wording
from touchstone_eval.extract.claims import Claim, Force, weigh
from touchstone_eval.extract.cleaning import before_run_on, plain
from touchstone_eval.extract.mentions import MentionFinder


@dataclass(frozen=True)
class Choice:
    """No label where the reply names none, and several where it does not choose among them."""

    labels: frozenset[str] = frozenset()
    force: Force = Force.NONE

    @property
    def label(self) -> str | None:
        return next(iter(self.labels)) if len(self.labels) == 1 else None


class LabelReader:
    def __init__(self, names: Mapping[str, Sequence[str]]) -> None:
        """`names` has every wording of each label."""
        self._finder = MentionFinder(names)
        self._label_count = len(names)
        self._read: dict[str, Choice] = {}

    @classmethod
    def of(cls, labels: Mapping[str, Sequence[str]]) -> "LabelReader":
        """For a task's labels, each of which is also a name of itself."""
        return cls({label: (label, *names) for label, names in labels.items()})

    def read(self, reply: str) -> Choice:
        if reply not in self._read:
            text = plain(reply)
            first_part = before_run_on(text)
            choice = self._choose(first_part) if first_part else Choice()
            self._read[reply] = choice if choice.force >= Force.VERDICT else self._choose(text)
        return self._read[reply]

    def _choose(self, text: str) -> Choice:
        lower = wording.lowered(text)
        if exact := self._finder.label_of.get(lower) or self._finder.label_of.get(lower.removesuffix(".0")):
            return Choice(frozenset([exact]), Force.OPENING)
        claims = weigh(self._finder.find(text, lower), text, lower)
        if not claims:
            return Choice()
        refused_until = wording.refused_until(lower)
        claims = [claim for claim in claims if claim.force >= Force.VERDICT or claim.start >= refused_until]
        return self._stated(claims) or _only_one_left(claims)

    def _stated(self, claims: list[Claim]) -> Choice | None:
        held: Choice | None = None
        asserted: set[str] = set()
        for claim in claims:
            if held and claim.force is Force.REJECTED and held.labels <= claim.labels:
                held = None if wording.CORRECTION.search(claim.lead) else held
            elif claim.force >= Force.IMPLIED:
                held = self._after(held, claim) if held else Choice(claim.labels, claim.force)
                if wording.CORRECTION.search(claim.lead) or wording.CONCLUSION.search(claim.sentence):
                    asserted.clear()
                elif claim.force >= Force.VERDICT and len(claim.labels) == 1:
                    asserted |= claim.labels
        # Stating each label in turn is a list, not a series of corrections.
        return (
            Choice(frozenset(asserted), Force.MENTIONED) if len(asserted) == self._label_count > 2 else held
        )

    def _after(self, held: Choice, claim: Claim) -> Choice:
        """The answer that stands once `claim` has followed `held`."""
        new = Choice(claim.labels, claim.force)
        if claim.labels == held.labels:
            return Choice(held.labels, max(held.force, claim.force))
        if wording.CORRECTION.search(claim.lead):
            return Choice(claim.labels, max(held.force, claim.force))
        if new.label is None:
            return new if claim.force is Force.EXPLICIT and len(claim.labels) < self._label_count else held
        concludes = wording.CONCLUSION.search(claim.sentence)
        if claim.force is Force.IMPLIED and held.force is Force.IMPLIED:
            settles = concludes or wording.CONTRAST.search(claim.sentence)
            return new if settles else Choice(held.labels | claim.labels, Force.IMPLIED)
        if held.label is None and (held.force < Force.EXPLICIT or claim.force > Force.IMPLIED):
            return new
        return new if claim.force >= held.force or (concludes and claim.force >= Force.VERDICT) else held


def _only_one_left(claims: list[Claim]) -> Choice:
    if claims and claims[-1].force is Force.SUPPOSED and wording.ANSWER.search(claims[-1].lead):
        # "If we assume no tax, the answer is B" is the answer when nothing follows it.
        return Choice(claims[-1].labels, Force.SUPPOSED)
    rejected = {label for claim in claims if claim.force is Force.REJECTED for label in claim.labels}
    rejected -= {label for claim in claims if claim.force is Force.LISTED for label in claim.labels}
    for weakest in (Force.MENTIONED, Force.CONCEDED):
        named = {label for claim in claims if claim.force >= weakest for label in claim.labels}
        if left := named - rejected:
            return Choice(frozenset(left), Force.MENTIONED)
    return Choice()


def read_option_text(reply: str, options: Mapping[str, str]) -> str | None:
    """The option whose text a reply gives in place of its letter."""
    lower = plain(reply).lower()
    texts = {letter: plain(text).rstrip(" .。;,") for letter, text in options.items()}
    given = {letter: [text] for letter, text in texts.items() if text and text.lower() in lower}
    if not given or len({names[0].lower() for names in given.values()}) < len(given):
        return None
    return LabelReader(given).read(reply).label
