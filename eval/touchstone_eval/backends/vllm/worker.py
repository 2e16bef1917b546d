"""vLLM inside a worker process. It imports nothing of this project, which that environment need not have."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any


def start(spec: dict[str, Any]) -> Callable[[str, list[Any]], Iterator[dict[int, Any]]]:
    from vllm import LLM, SamplingParams
    from vllm.lora.request import LoRARequest

    adapter = LoRARequest("adapter", 1, spec["adapter"]) if spec["adapter"] else None
    llm = LLM(
        model=spec["weights"],
        tokenizer=spec["tokenizer"],
        dtype=spec["dtype"],
        trust_remote_code=spec["remote_code"],
        load_format="safetensors",
        tensor_parallel_size=spec["gpus"] or widest_split(Path(spec["weights"]), _visible_gpus()),
        max_model_len=spec["context_tokens"],
        # Not the checkpoint's generation_config.json.
        generation_config="vllm",
        **spec["options"],
    )

    def complete(jobs: list[Any], parameters: Any) -> list[Any]:
        prompts = [{"prompt_token_ids": job[0]} for job in jobs]
        return list(llm.generate(prompts, parameters, lora_request=adapter, use_tqdm=False))

    def writing(limit: int, stops: list[str], sampling: list[Any] | None) -> Any:
        temperature, top_p, seed = sampling or (0, 1, None)
        return SamplingParams(
            temperature=temperature,
            top_p=top_p,
            seed=seed,
            max_tokens=limit,
            stop=stops,
            stop_token_ids=spec["stop_ids"],
        )

    def generate(jobs: list[Any]) -> Iterator[dict[int, Any]]:
        outputs = complete(jobs, [writing(*job[1:]) for job in jobs])
        yield {job: list(output.outputs[0].token_ids) for job, output in enumerate(outputs)}

    def score(jobs: list[Any]) -> Iterator[dict[int, Any]]:
        outputs = complete(jobs, SamplingParams(temperature=0, max_tokens=1, prompt_logprobs=0))
        yield {
            job: sum(output.prompt_logprobs[at][ids[at]].logprob for at in range(start, len(ids)))
            for job, ((ids, start), output) in enumerate(zip(jobs, outputs, strict=True))
        }

    return lambda method, jobs: {"generate": generate, "score": score}[method](jobs)


def widest_split(weights: Path, gpus: int) -> int:
    """The most GPUs that vLLM can deal the attention heads out to. Qwen2-7B's 28 do not go over 8."""
    config = json.loads((weights / "config.json").read_bytes())
    config = config.get("text_config") or config
    heads = config.get("num_attention_heads") or gpus
    shared = config.get("num_key_value_heads") or heads
    return max(n for n in range(1, gpus + 1) if heads % n == 0 and (shared % n == 0 or n % shared == 0))


def _visible_gpus() -> int:
    import torch

    return max(torch.cuda.device_count(), 1)
