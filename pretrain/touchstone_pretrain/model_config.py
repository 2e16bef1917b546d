"""What a model's `config.json` says that it computes. What training would silently change is refused."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, PositiveFloat, ValidationError

from touchstone_core.architectures import ARCHITECTURES
from touchstone_core.errors import UserError
from touchstone_core.models import ModelShape, read_model_config, read_model_shape


class RopeScaling(BaseModel):
    """Llama 3.1's, which slows the low frequencies down."""

    factor: PositiveFloat
    low_freq_factor: PositiveFloat
    high_freq_factor: PositiveFloat
    original_max_position_embeddings: PositiveFloat


@dataclass(frozen=True)
class ModelConfig:
    shape: ModelShape
    rope_base: float = 1e6
    rope_scaling: RopeScaling | None = None
    norm_epsilon: float = 1e-6


def read_pretrainable(folder: Path) -> ModelConfig:
    config, file = read_model_config(folder), folder / "config.json"
    if (architecture := ARCHITECTURES.get(kind := config.get("model_type", ""))) is None:
        known = ", ".join(each.title for each in ARCHITECTURES.values())
        raise UserError(
            f"{folder} is a '{kind}' model, and pretraining takes {known}. "
            "To tune and evaluate it without pretraining, use --set pretrain=null."
        )
    # transformers 5 nests all of this in `rope_parameters`, and earlier releases do not.
    rope = {
        "original_max_position_embeddings": config.get("max_position_embeddings"),
        **config,
        **(config.get("rope_scaling") or config.get("rope_parameters") or {}),
    }
    rope_type = rope.get("rope_type", rope.get("type", "default"))
    unsupported = {
        f"rope scaling of type '{rope_type}'": rope_type not in architecture.rope_types,
        "partial rotary embeddings": rope.get("partial_rotary_factor") not in (None, 1),
        "sliding-window attention": config.get("use_sliding_window")
        or "sliding_attention" in (config.get("layer_types") or ()),
        "quantised weights": config.get("quantization_config"),
        "an activation other than SiLU": config.get("hidden_act", "silu") != "silu",
        "biases in its output projections": any(map(config.get, architecture.bias_keys)),
    }
    if found := [feature for feature, present in unsupported.items() if present]:
        raise UserError(
            f"{file} asks for {' and '.join(found)}, which pretraining does not support. "
            "Start from a model without, or use --set pretrain=null."
        )
    try:
        scaling = RopeScaling.model_validate(rope) if rope_type == "llama3" else None
    except ValidationError as error:
        raise UserError(f"{file} has no valid '{error.errors()[0]['loc'][0]}' in its rope scaling.") from None
    return ModelConfig(
        read_model_shape(folder),
        rope_base=float(rope.get("rope_theta", 10_000)),
        rope_scaling=scaling,
        norm_epsilon=config.get("rms_norm_eps", 1e-6),
    )
