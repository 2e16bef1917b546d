"""Stands in for the `vllm` package, and refuses what release 0.36.0 refuses. It needs no library.

It takes only those of the real keywords that it has checks for. It writes its calls to $VLLM_CALLS, and
every reply is the token ids in $VLLM_REPLY. Its memory holds $VLLM_MEMORY tokens.
"""

import json
import os
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from types import SimpleNamespace as Box


def _record(**call):
    with Path(os.environ["VLLM_CALLS"]).open("a") as file:
        print(json.dumps(call), file=file)


def _require(condition, complaint):
    if not condition:
        raise ValueError(complaint)


@dataclass(kw_only=True)
class SamplingParams:
    temperature: float = 1.0
    top_p: float = 1.0
    seed: int | None = None
    max_tokens: int = 16
    stop: list = field(default_factory=list)
    stop_token_ids: list = field(default_factory=list)
    prompt_logprobs: int | None = None

    def __post_init__(self):
        _require(0 <= self.temperature <= 2, "temperature is out of range")
        _require(0 < self.top_p <= 1, "top_p is out of range")
        _require(self.max_tokens >= 1, "max_tokens is below 1")
        _require(all(self.stop), "a stop text is empty")
        _require(all(isinstance(id, int) for id in self.stop_token_ids), "a stop token is no integer")


@dataclass
class LoRARequest:
    lora_name: str
    lora_int_id: int
    lora_path: str


class LLM:
    def __init__(
        self,
        model,
        *,
        tokenizer,
        dtype,
        trust_remote_code,
        load_format,
        tensor_parallel_size,
        gpu_memory_utilization,
        max_model_len,
        generation_config,
        hf_overrides=None,
        enable_lora=False,
        max_lora_rank=16,
    ):
        config = json.loads(Path(model, "config.json").read_bytes()) | (hf_overrides or {})
        _require(dtype in ("auto", "float16", "bfloat16", "float32"), "unknown dtype")
        _require(0 < gpu_memory_utilization <= 1, "gpu_memory_utilization is out of range")
        _require(config["num_attention_heads"] % tensor_parallel_size == 0, "the heads do not divide")
        # YaRN's factor is taken to be in this key already.
        _require(max_model_len <= config["max_position_embeddings"], "max_model_len is above the derived one")
        _require(max_lora_rank in (1, 8, 16, 32, 64, 128, 256, 320, 512), "no kernel has this max_lora_rank")
        if max_model_len > int(os.environ["VLLM_MEMORY"]):
            # The engine's process logs the cause, and the caller gets an error without it.
            print("(EngineCore pid=7) ERROR [core.py:1] ValueError: not enough memory for the KV cache")
            print("(EngineCore pid=7)   File ...\n" * 2000, file=sys.stderr)
            raise RuntimeError("Engine core initialization failed. See root cause above.")
        self._context, self._rank = max_model_len, max_lora_rank * enable_lora
        _record(
            model=model,
            tied=config.get("tie_word_embeddings"),
            max_model_len=max_model_len,
            tensor_parallel_size=tensor_parallel_size,
            generation_config=generation_config,
            enable_lora=enable_lora,
            path=os.environ["PATH"],
        )

    def generate(self, prompts, sampling_params, *, use_tqdm=True, lora_request=None):
        if lora_request:
            adapter = json.loads(Path(lora_request.lora_path, "adapter_config.json").read_bytes())
            for feature in ("modules_to_save", "use_dora", "lora_bias", "layer_replication"):
                _require(not adapter.get(feature), f"{feature} is not supported")
            _require(adapter["bias"] == "none", "an adapter's bias is not supported")
            _require(
                max([adapter["r"], *adapter["rank_pattern"].values()]) <= self._rank, "the rank is too high"
            )
        each = sampling_params if isinstance(sampling_params, list) else [sampling_params] * len(prompts)
        return [self._complete(p["prompt_token_ids"], own) for p, own in zip(prompts, each, strict=True)]

    def _complete(self, ids, parameters):
        _require(0 < len(ids) < self._context, "the prompt leaves no room for a token")
        _record(ids=ids, **asdict(parameters))
        # A reply that the context cuts short is no error.
        reply = json.loads(os.environ["VLLM_REPLY"])[: min(parameters.max_tokens, self._context - len(ids))]
        likelihoods = [None, *({id: Box(logprob=-1.0)} for id in ids[1:])]
        wanted = parameters.prompt_logprobs is not None
        return Box(outputs=[Box(token_ids=reply)], prompt_logprobs=likelihoods if wanted else None)
