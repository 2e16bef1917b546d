"""The architectures that pretraining takes, by the `model_type` of their `config.json`.

All are decoders with RMSNorm, SwiGLU, grouped-query attention and rotary positions. A record says where one
differs. Tuning and evaluation need no record: they take what transformers takes.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Architecture:
    title: str
    qkv_bias: bool = False
    # An RMSNorm on each head's queries and keys.
    qk_norm: bool = False
    # What transformers assumes of a config without `head_dim`. None is the hidden size over the heads.
    default_head_size: int | None = None
    # Config keys that would add biases to other projections. Pretraining refuses a model that sets one.
    bias_keys: tuple[str, ...] = ()
    rope_types: tuple[str, ...] = ("default",)


ARCHITECTURES = {
    "qwen2": Architecture("Qwen2 and Qwen2.5", qkv_bias=True),
    "qwen3": Architecture("dense Qwen3", qk_norm=True, default_head_size=128, bias_keys=("attention_bias",)),
    "llama": Architecture(
        "Llama (up to 3.3)", bias_keys=("attention_bias", "mlp_bias"), rope_types=("default", "llama3")
    ),
}
