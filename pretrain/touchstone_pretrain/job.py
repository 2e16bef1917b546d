"""What the launcher hands to every training process."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from touchstone_core.formats.corpus import BLEND_FILE, Blend
from touchstone_core.models import read_model_config, read_model_shape
from touchstone_core.store.fingerprint import fingerprint
from touchstone_pretrain.convert.base_model import rotary_base
from touchstone_pretrain.settings import PretrainSettings


class Job(BaseModel):
    settings: PretrainSettings
    base: Path
    blend: Path
    out: Path
    seed: int
    holds: list[str] = []
    # Seconds since the epoch by which training must have saved and stopped.
    deadline: float | None = None

    def read_blend(self) -> Blend:
        return Blend.load(self.blend / BLEND_FILE)

    def identity(self) -> dict[str, Any]:
        """What must stay the same for a run to go on."""
        blend, config = self.read_blend(), read_model_config(self.base)
        model = [read_model_shape(self.base).model_dump(), rotary_base(config), config.get("rms_norm_eps")]
        return {
            **self.settings.identity(str),
            "steps": self.settings.total_steps(blend.token_budget),
            "seed": self.seed,
            "model": fingerprint(model),
            "data": fingerprint([blend.content, [(part.name, part.weight) for part in blend.parts]]),
        }
