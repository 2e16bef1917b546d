"""What a merge tried on validation rows, and the weight that it chose."""

from collections.abc import Iterable

from pydantic import BaseModel

from touchstone_core.store.manifest import Manifest
from touchstone_core.store.stored import Stored

# Its key in a stage's counts.
TRADE_OFF = "trade_off"


class Trial(Stored):
    """One model on validation rows."""

    FORMAT = "touchstone-merge-trial"

    name: str
    score: float
    interval: tuple[float, float]
    # Of general answers. None where they are not measured.
    bits_per_byte: float | None = None
    # None for a model that is only there to compare with.
    weight: float | None = None
    # Whether it is the trained model as it was.
    unmerged: bool = False
    # Whether it was asked in another way than the merged models, as an untuned model may be.
    asked_otherwise: bool = False


class TradeOff(BaseModel):
    # The method as a formula, and the Instruct model in it.
    method: str
    instruct: str | None = None
    # The average or task that gives each score.
    score_name: str
    weights: list[float]
    max_general_loss: float | None = None
    # The model that general loss is counted from comes first. Empty where one weight leaves no choice.
    trials: list[Trial] = []

    def general_loss(self, trial: Trial) -> float | None:
        """The share by which its bits per byte exceed the first model's."""
        reference = self.trials[0].bits_per_byte
        return trial.bits_per_byte / reference - 1 if trial.bits_per_byte and reference else None

    def allows(self, trial: Trial) -> bool:
        return self.max_general_loss is None or (self.general_loss(trial) or 0) <= self.max_general_loss

    @property
    def best(self) -> Trial | None:
        """With a limit, the best score within it. Without, the least loss that costs no clear score."""
        merged = [trial for trial in self.trials if trial.weight is not None]
        if not (allowed := list(filter(self.allows, merged))):
            return min(merged, key=_bits, default=None)
        top = max(allowed, key=lambda trial: (trial.score, -_bits(trial)))
        if self.max_general_loss is not None or not top.bits_per_byte:
            return top
        return min((trial for trial in merged if trial.score >= min(top.score, top.interval[0])), key=_bits)

    @property
    def unmerged(self) -> Trial | None:
        """If its score can be compared with a merged model's."""
        return next((trial for trial in self.trials if trial.unmerged and not trial.asked_otherwise), None)

    @property
    def costs_score(self) -> bool:
        return bool(self.best and self.unmerged and self.best.score < self.unmerged.interval[0])

    @property
    def weight(self) -> float:
        return (self.best and self.best.weight) or self.weights[0]

    @property
    def misses_limit(self) -> bool:
        return self.best is not None and not self.allows(self.best)

    @property
    def summary(self) -> str:
        instruct = f" The Instruct model is {self.instruct}, whose licence applies too." * bool(self.instruct)
        return f"The final model is {self.method}.{instruct} {self.verdict}"

    @property
    def verdict(self) -> str:
        if not self.best:
            return f"The recipe gives the weight {self.weight:g}."
        if self.best.unmerged:
            return f"{self._reason(self.best)} That leaves the model unmerged."
        scores = f" It scores {self.best.score:.3f}"
        if self.unmerged:
            below = "clearly below" if self.costs_score else "against"
            scores += f", {below} the unmerged model's {self.unmerged.score:.3f}"
        return f"{self._reason(self.best)}{scores}."

    def _reason(self, best: Trial) -> str:
        weight, score = f"The weight {self.weight:g}", f"{self.score_name} score on validation rows"
        if not best.bits_per_byte:
            return f"{weight} has the best {score}. Without eval.general, general ability took no part."
        if self.max_general_loss is None:
            return f"{weight} has the least general loss among those whose {score} is near the best."
        limit = f"within {100 * self.max_general_loss:g}% of the {self.trials[0].name}'s"
        if not self.misses_limit:
            return f"{weight} has the best {score}, among those whose general bits per byte are {limit}."
        return (
            f"No weight keeps general bits per byte {limit}. {weight} is taken, as it "
            f"comes closest, at {self.general_loss(best):+.1%}."
        )


def _bits(trial: Trial) -> float:
    return trial.bits_per_byte or 0


def trade_off_in(manifests: Iterable[Manifest]) -> TradeOff | None:
    found = (manifest.counts[TRADE_OFF] for manifest in manifests if TRADE_OFF in manifest.counts)
    return next(map(TradeOff.model_validate, found), None)
