"""What training did to general ability, as a run's summary and a study's outcome store it."""

from pydantic import BaseModel, computed_field

# Beside the task ids, the key of their mean.
GENERAL = "general"


class Change(BaseModel):
    base: float
    value: float
    # The value minus the base model's. All the intervals of one `Forgetting` hold together at 95%.
    delta: float
    low: float
    high: float
    rows: int
    # Whether the whole interval lies on the worse side of zero, or on the better.
    lost: bool
    gained: bool


class GeneralAbility(BaseModel):
    """One model against the base. A measure that is not like for like is left out, with a note."""

    # By task id and `GENERAL`.
    accuracy: dict[str, Change] = {}
    bits_per_byte: dict[str, Change] = {}
    notes: list[str] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def lost(self) -> bool:
        """A gain on one task does not excuse a loss on another."""
        return any(change.lost for change in (*self.accuracy.values(), *self.bits_per_byte.values()))

    @property
    def where(self) -> str:
        """Names the tasks of a loss that neither mean shows, as in ` on mmlu`."""
        changes = (*self.accuracy.items(), *self.bits_per_byte.items())
        lost = dict.fromkeys(id for id, change in changes if change.lost)
        return f" on {', '.join(lost)}" if lost and GENERAL not in lost else ""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> str:
        if not (self.accuracy or self.bits_per_byte):
            return "General ability could not be compared."
        opening = (
            "The loss of general ability is real" if self.lost else "No loss of general ability is shown"
        )
        bits, accuracy = _clause("bits per byte", self.bits_per_byte), _clause("accuracy", self.accuracy)
        return f"{opening}: {bits}; {accuracy}."


def _clause(measure: str, changes: dict[str, Change]) -> str:
    if not changes:
        return f"{measure} not compared"
    mean = changes[GENERAL]
    judged = "worse" if mean.lost else "better" if mean.gained else "may be chance"
    if not mean.lost and (lost := [id for id, change in changes.items() if change.lost]):
        judged += f", but worse on {', '.join(lost)}"
    return f"{measure} {mean.base:.3f} to {mean.value:.3f} ({judged})"


class Forgetting(BaseModel):
    # By name, in the order of training.
    models: dict[str, GeneralAbility]
    # How many intervals there are, over all models, tasks and both measures.
    looks: int
    # For each task that was scored on a sample: its rows, and those of the whole split.
    samples: dict[str, tuple[int, int]] = {}
    # The tasks on which the base model's accuracy is not clearly above a trivial baseline.
    near_chance: list[str] = []

    @property
    def latest(self) -> str:
        return list(self.models)[-1]

    @property
    def caveats(self) -> list[str]:
        sizes = ", ".join(f"{id} {rows:,} of {whole:,}" for id, (rows, whole) in self.samples.items())
        chance = (
            f"Accuracy starts near chance on {', '.join(self.near_chance)}, so it can show no loss there."
        )
        return [f"Scored on a sample of rows: {sizes}."] * bool(sizes) + [chance] * bool(self.near_chance)

    def line(self, name: str) -> str:
        """All that a reader must know of one model, with what may be cut last."""
        return " ".join([self.models[name].verdict, *self.caveats, *self.models[name].notes])
