"""What a model was trained on, as a later run and a model card need it."""

from collections.abc import Iterable
from typing import Self

from pydantic import BaseModel

from touchstone_core.formats.corpus import ORIGINS, Provenance
from touchstone_core.store.manifest import Manifest
from touchstone_core.store.stored import Stored

LINEAGE_FILE = "lineage.json"


class TrainingData(BaseModel):
    """Stages report these under the same names in the counts of their manifests."""

    origins: list[Provenance] = []
    # The rows that each task or set of instructions gave.
    sources: dict[str, int] = {}

    @classmethod
    def of(cls, manifests: Iterable[Manifest]) -> Self:
        data = cls()
        for counts in (manifest.counts for manifest in manifests):
            origins = (Provenance(**origin) for origin in counts.get(ORIGINS, []))
            data.origins += [origin for origin in origins if origin not in data.origins]
            if isinstance(sources := counts.get("sources"), dict):
                data.sources |= {name: rows for name, rows in sources.items() if rows}
        return data


class Lineage(Stored):
    FORMAT = "touchstone-lineage"

    # In words, as in "the sft checkpoint-40 of the run my-model".
    model: str
    # The `model.base` that its first run began with; empty if that is not known.
    first_base: str
    # By task, the digests of the evaluation and validation rows that it was trained on.
    leaked: dict[str, list[str]]
    # The tasks that all of its training data was compared with, each with a digest of its files.
    checked: dict[str, str]
    data: TrainingData
    # Whether its own run tuned it to follow instructions.
    tuned: bool = False
