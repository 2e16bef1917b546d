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
        """The best score within the limit, where a tie goes to the smaller loss. Else the smallest loss."""

        def merit(trial: Trial) -> tuple[bool, float, float]:
            allowed = self.allows(trial)
            return allowed, trial.score * allowed, -(trial.bits_per_byte or 0)

        return max((trial for trial in self.trials if trial.weight is not None), key=merit, default=None)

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
        best = f"The weight {self.weight:g} has the best {self.score_name} score on validation rows"
        if self.max_general_loss is None:
            return f"{best}."
        limit = f"within {100 * self.max_general_loss:g}% of the {self.trials[0].name}'s"
        if not self.misses_limit:
            return f"{best}, among those whose general bits per byte are {limit}."
        return (
            f"No weight keeps general bits per byte {limit}. The weight {self.weight:g} is taken, as it "
            f"comes closest, at {self.general_loss(self.best):+.1%}."
        )


def trade_off_in(manifests: Iterable[Manifest]) -> TradeOff | None:
    found = (manifest.counts[TRADE_OFF] for manifest in manifests if TRADE_OFF in manifest.counts)
    return next(map(TradeOff.model_validate, found), None)
