"""What the launcher tells the workers, and what they leave behind."""

from pathlib import Path

from pydantic import BaseModel

from touchstone_core.formats.chat import ChatFormat
from touchstone_core.store.stored import Stored
from touchstone_sft.settings import SftSettings

MODEL_FOLDER = "model"
CACHE_FOLDER = ".cache"
SUMMARY_FILE = "summary.json"


class TuningJob(BaseModel):
    settings: SftSettings
    base: Path
    mix: Path
    chat: ChatFormat
    out: Path
    seed: int
    holds: list[str] = []


class TuningSummary(Stored):
    FORMAT = "touchstone-tuning-summary"

    device: str
    trainable_parameters: int
    # The share of held-out answers after which the model's likeliest token is the end token.
    stop_rate: float | None
