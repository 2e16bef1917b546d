"""The DeepSpeed settings that tuning and RL share. Pure, so that a plan needs no engine."""

from typing import Any

from touchstone_core.models import ModelShape

# Elements that DeepSpeed reduces at once. Its default of 500M is gigabytes, however small the model.
_LARGEST_BUCKET = 200_000_000


def bucket_size(shape: ModelShape) -> int:
    return min(_LARGEST_BUCKET, shape.layer_parameters)


def zero_config(stage: int, bucket: int, *, bf16: bool) -> dict[str, Any]:
    """transformers fills in what is `auto` from its own arguments."""
    zero: dict[str, Any] = {"stage": stage, "reduce_bucket_size": bucket}
    if stage == 3:
        zero |= {
            "stage3_prefetch_bucket_size": "auto",
            "stage3_param_persistence_threshold": "auto",
            "stage3_gather_16bit_weights_on_model_save": True,
        }
    return {
        "train_batch_size": "auto",
        "train_micro_batch_size_per_gpu": "auto",
        "gradient_accumulation_steps": "auto",
        "gradient_clipping": "auto",
        "zero_allow_untested_optimizer": True,
        "bf16": {"enabled": bf16},
        "zero_optimization": zero,
    }
