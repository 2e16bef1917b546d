"""Every change that tuning makes to DeepSpeed and transformers. LlamaFactory is only subclassed."""

import os
from functools import wraps
from typing import Any


def adapt_to_cpu() -> None:
    """Call before anything imports DeepSpeed, and never where there is a GPU."""
    os.environ["DS_ACCELERATOR"] = "cpu"
    # Accelerate would call the device "cpu:0", onto which `torch.load` cannot restore an optimizer.
    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
    # Slurm sets it for whatever its configuration calls a GPU.
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    import deepspeed.ops

    # Else it silently compiles a C++ extension for minutes, which changes no result.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False


class _NoAttentionSinks:
    def to(self, dtype: object) -> None:
        return None


def mend_flash_attention() -> None:
    """transformers 5.6.0 calls `.to()` on a model's attention sinks, and most models have None."""
    import transformers
    from transformers.integrations.flash_attention import flash_attention_forward

    @wraps(flash_attention_forward)
    def attend(*arguments: Any, s_aux: Any = None, **options: Any) -> Any:
        sinks = _NoAttentionSinks() if s_aux is None else s_aux
        return flash_attention_forward(*arguments, s_aux=sinks, **options)

    if transformers.__version__ == "5.6.0":
        transformers.AttentionInterface.register("flash_attention_2", attend)
