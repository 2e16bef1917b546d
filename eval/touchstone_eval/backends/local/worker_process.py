"""A process that holds one engine and answers `workers.py` in JSON lines over a Unix socket.

It is run by its path, and for vLLM imports nothing of this project, which that environment need not have.
"""

import json
import socket
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Run = Callable[[str, list[Any]], Iterator[dict[int, Any]]]
# The ranks that vLLM has LoRA kernels for.
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)


def start_transformers(spec: dict[str, Any]) -> Run:
    from touchstone_eval.backends.hf.engine import TransformersEngine
    from touchstone_eval.backends.local.engine import Continuation, EngineSpec, Generation

    engine = TransformersEngine(EngineSpec(**spec))

    def run(method: str, jobs: list[Any]) -> Iterator[dict[int, Any]]:
        if method == "generate":
            return engine.generate([Generation(*job) for job in jobs])
        return engine.score([Continuation(*job) for job in jobs])

    return run


def start_vllm(spec: dict[str, Any]) -> Run:
    from vllm import LLM, SamplingParams
    from vllm.lora.request import LoRARequest

    lora_options, adapter = {}, None
    if spec["adapter"]:
        rank = json.loads(Path(spec["adapter"], "adapter_config.json").read_bytes())["r"]
        fitting = next((size for size in _LORA_RANKS if size >= rank), rank)
        lora_options = {"enable_lora": True, "max_lora_rank": fitting}
        adapter = LoRARequest("adapter", 1, spec["adapter"])
    llm = LLM(
        model=spec["weights"],
        tokenizer=spec["tokenizer"],
        dtype=spec["dtype"],
        trust_remote_code=spec["remote_code"],
        load_format="safetensors",
        tensor_parallel_size=spec["gpus"] or widest_split(Path(spec["weights"]), _visible_gpus()),
        gpu_memory_utilization=spec["memory_share"],
        max_model_len=spec["context_tokens"],
        # Not the checkpoint's generation_config.json.
        generation_config="vllm",
        **lora_options,
    )

    def complete(jobs: list[Any], parameters: Any) -> list[Any]:
        prompts = [{"prompt_token_ids": job[0]} for job in jobs]
        return list(llm.generate(prompts, parameters, lora_request=adapter, use_tqdm=False))

    def run(method: str, jobs: list[Any]) -> Iterator[dict[int, Any]]:
        if method == "generate":
            parameters = [
                SamplingParams(temperature=0, max_tokens=limit, stop=stops, stop_token_ids=spec["stop_ids"])
                for _, limit, stops in jobs
            ]
            outputs = complete(jobs, parameters)
            yield {job: list(output.outputs[0].token_ids) for job, output in enumerate(outputs)}
        else:
            outputs = complete(jobs, SamplingParams(temperature=0, max_tokens=1, prompt_logprobs=0))
            yield {
                job: sum(output.prompt_logprobs[at][ids[at]].logprob for at in range(start, len(ids)))
                for job, ((ids, start), output) in enumerate(zip(jobs, outputs, strict=True))
            }

    return run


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


def main(engine: str, address: str) -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)

        def send(message: dict[str, Any]) -> None:
            connection.sendall(json.dumps(message).encode() + b"\n")

        messages = map(json.loads, connection.makefile("rb"))
        try:
            run = {"transformers": start_transformers, "vllm": start_vllm}[engine](next(messages))
            for message in messages:
                for results in run(message["method"], message["jobs"]):
                    send({"results": results})
                send({"done": True})
        except Exception as error:
            if type(error).__name__ == "UserError":
                send({"refused": str(error)})
            raise


if __name__ == "__main__":
    main(*sys.argv[1:])
