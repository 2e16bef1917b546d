"""What the launcher hands to every training process."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from touchstone_core.formats.corpus import BLEND_FILE, Blend
from touchstone_core.models import read_model_config
from touchstone_core.store.fingerprint import fingerprint
from touchstone_pretrain.model_config import read_pretrainable
from touchstone_pretrain.settings import PretrainSettings

# Stored checkpoints hold a digest of exactly these, so the list cannot grow.
_IDENTIFYING_DIMENSIONS = {
    *("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads"),
    *("vocab_size", "max_position_embeddings", "tie_word_embeddings"),
}


class PretrainJob(BaseModel):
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
        blend = self.read_blend()
        data: list[Any] = [blend.content, [(part.name, part.weight) for part in blend.parts]]
        if blend.pool_share < 1:
            data.append(blend.pool_share)
        return {
            **self.settings.identity(str),
            "steps": self.settings.total_steps(blend.token_budget),
            "seed": self.seed,
            "model": model_identity(self.base),
            "data": fingerprint(data),
        }


def model_identity(base: Path) -> str:
    """Whatever a plain Qwen2 model lacks is added only for models that have it, so that stored runs go on."""
    config = read_pretrainable(base)
    shape = config.shape
    epsilon = read_model_config(base).get("rms_norm_eps")
    model: list[Any] = [shape.model_dump(include=_IDENTIFYING_DIMENSIONS), config.rope_base, epsilon]
    if shape.model_type != "qwen2" or shape.head_size != shape.hidden_size // shape.num_attention_heads:
        model += [shape.model_type, shape.head_size, config.rope_scaling and config.rope_scaling.model_dump()]
    return fingerprint(model)
