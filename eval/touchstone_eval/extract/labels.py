"""Chooses, among a reply's claims, the label or option that it gives as its answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from touchstone_eval.extract import wording
from touchstone_eval.extract.claims import Claim, Force, weigh
from touchstone_eval.extract.cleaning import before_run_on, plain
from touchstone_eval.extract.mentions import MentionFinder
from touchstone_eval.extract.question import Asking

_PLAINLY = Asking()


@dataclass(frozen=True)
class Choice:
    """No label where the reply names none. Several are a list, or else it does not choose among them."""

    labels: frozenset[str] = frozenset()
    force: Force = Force.NONE
    rule: str | None = None
    is_list: bool = False

    @property
    def label(self) -> str | None:
        return next(iter(self.labels)) if len(self.labels) == 1 else None

    @property
    def stated(self) -> bool:
        return self.force >= Force.VERDICT


class LabelReader:
    def __init__(self, names: Mapping[str, Sequence[str]]) -> None:
        """`names` has every wording of each label."""
        self._finder, self._label_count = MentionFinder(names), len(names)
        self.read = cache(self._read)

    @classmethod
    def of(cls, labels: Mapping[str, Sequence[str]]) -> "LabelReader":
        """For a task's labels, each of which is also a name of itself."""
        return cls({label: (label, *names) for label, names in labels.items()})

    def _read(self, reply: str, asking: Asking = _PLAINLY) -> Choice:
        text = plain(reply)
        choice = self._choose(before_run_on(text) or "", asking)
        return choice if choice.stated else self._choose(text, asking)

    def _choose(self, text: str, asking: Asking) -> Choice:
        lower = wording.lowered(text)
        if exact := self._finder.label_of.get(lower) or self._finder.label_of.get(lower.removesuffix(".0")):
            return Choice(frozenset([exact]), Force.OPENING, "alone")
        claims = weigh(self._finder.find(text, lower), text, lower, asking)
        # Chinese exam answers say "cannot be determined" of their subject far more often than to refuse.
        one_letter = not text.isascii() and len({c.word for c in claims}) == 1 and claims[0].word.isupper()
        refusable = claims and (claims[0].mention.named or not one_letter)
        refused_until = wording.refused_until(lower) if refusable else 0
        claims = [c for c in claims if c.force >= Force.VERDICT or c.mention.start >= refused_until]
        return self._stated(claims) or _only_one_left(claims)

    def _stated(self, claims: list[Claim]) -> Choice | None:
        held: Choice | None = None
        asserted: set[str] = set()
        for claim in claims:
            labels = claim.mention.labels
            if held and claim.force is Force.REJECTED and held.labels <= labels:
                held = None if wording.CORRECTION.search(claim.lead) else held
            elif claim.force >= Force.IMPLIED:
                new = Choice(labels, claim.force, claim.rule, not claim.mention.either)
                held = self._after(held, new, claim) if held else new
                if wording.CORRECTION.search(claim.lead) or wording.CONCLUSION.search(claim.sentence):
                    asserted.clear()
                elif new.stated and new.label:
                    asserted |= labels
        # Stating each label in turn is a list, not a series of corrections.
        return (
            Choice(frozenset(asserted), Force.MENTIONED) if len(asserted) == self._label_count > 2 else held
        )

    def _after(self, held: Choice, new: Choice, claim: Claim) -> Choice:
        """The answer that stands once `new` has followed `held`."""
        if new.labels == held.labels:
            return max(held, new, key=lambda choice: choice.force)
        if wording.CORRECTION.search(claim.lead):
            return replace(new, force=max(held.force, new.force), rule="corrected")
        concludes = wording.CONCLUSION.search(claim.sentence)
        if new.label is None:
            outweighs = new.force is Force.EXPLICIT or (concludes and not held.stated)
            return new if outweighs and len(new.labels) < self._label_count + (not held.stated) else held
        if new.force is Force.IMPLIED and held.force is Force.IMPLIED:
            settles = concludes or wording.CONTRAST.search(claim.sentence)
            both = replace(new, labels=held.labels | new.labels, is_list=new.rule != "conclusion")
            return new if settles else both
        if held.label is None and (held.force < Force.EXPLICIT or new.stated):
            return new
        return new if new.force >= held.force or (concludes and new.stated) else held


def _only_one_left(claims: list[Claim]) -> Choice:
    if claims and claims[-1].force is Force.SUPPOSED and wording.ANSWER.search(claims[-1].lead):
        # "If we assume no tax, the answer is B" is the answer when nothing follows it.
        return Choice(claims[-1].mention.labels, Force.SUPPOSED, "supposed")

    def having(*forces: Force) -> set[str]:
        return {label for claim in claims if claim.force in forces for label in claim.mention.labels}

    rejected = having(Force.REJECTED) - having(Force.LISTED)
    named = having(*(force for force in Force if force >= Force.MENTIONED))
    left = named - rejected or having(Force.CONCEDED) - rejected
    # "D is a tax. A, B and C are the bank's tools" singles one out.
    groups = {claim.mention.labels for claim in claims if claim.force is Force.MENTIONED}
    if sorted(map(len, groups)) == [1, len(left) - 1] and len(left) > 3 and set().union(*groups) == left:
        left = {label for group in groups if len(group) == 1 for label in group}
    return Choice(frozenset(left), Force.MENTIONED, "only label left") if left else Choice()


def read_option_text(reply: str, options: Mapping[str, str], asking: Asking = _PLAINLY) -> Choice:
    """The option whose text a reply gives in place of its letter."""
    lower = plain(reply).lower()
    texts = {letter: plain(text).rstrip(" .。;,") for letter, text in options.items()}
    given = {letter: [text] for letter, text in texts.items() if text and text.lower() in lower}
    if not given or len({names[0].lower() for names in given.values()}) < len(given):
        return Choice()
    return LabelReader(given).read(reply, asking)
