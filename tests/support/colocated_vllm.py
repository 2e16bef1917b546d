"""Stands in for vLLM under TRL's own code: a second copy of the model, which loses its weights asleep."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from unittest.mock import Mock, patch

import torch

from touchstone_rl.install import VLLM_VERSION


def install():
    """Before TRL is imported."""
    vllm = ModuleType("vllm")
    vllm.__spec__, vllm.__version__ = ModuleSpec("vllm", None), VLLM_VERSION
    vllm.LLM, vllm.SamplingParams, vllm.RequestOutput = LLM, SamplingParams, None
    # TRL imports names from these, and uses them only with a server.
    unused = ("sampling_params", "utils.network_utils", "distributed.weight_transfer.nccl_engine")
    sys.modules.update({"vllm": vllm} | {f"vllm.{name}": Mock() for name in unused})


def SamplingParams(*, n, temperature, max_tokens, logprobs, stop_token_ids, **neutral):
    assert (n, logprobs) == (1, 0)
    assert neutral == {"repetition_penalty": 1.0, "top_p": 1.0, "top_k": 0, "min_p": 0.0}
    return SimpleNamespace(temperature=temperature, max_tokens=max_tokens, stops=stop_token_ids)


class LLM:
    # Makes it write with other weights than it is given.
    garbles = False

    def __init__(self, model, max_model_len, enable_sleep_mode, **_):
        from transformers import AutoModelForCausalLM

        assert enable_sleep_mode
        # Under ZeRO-3, transformers would shard this copy too.
        with patch("transformers.integrations.deepspeed._hf_deepspeed_config_weak_ref", None):
            self._model, self._context = AutoModelForCausalLM.from_pretrained(model), max_model_len
        worker = SimpleNamespace(model_runner=SimpleNamespace(model=self))
        self.llm_engine = SimpleNamespace(model_executor=SimpleNamespace(driver_worker=worker))

    def load_weights(self, weights):
        for name, weight in weights:
            self._model.get_parameter(name).data.copy_(weight.roll(1) if self.garbles else weight)

    def sleep(self, level):
        for weight in self._model.parameters():
            weight.data.fill_(float("nan"))

    def wake_up(self, tags):
        pass

    def reset_prefix_cache(self):
        pass

    def generate(self, prompts, sampling_params, use_tqdm):
        return [self._write(prompt["prompt_token_ids"], sampling_params) for prompt in prompts]

    @torch.no_grad()
    def _write(self, prompt, asked):
        assert len(prompt) + asked.max_tokens <= self._context
        reply, logprobs = [], []
        while len(reply) < asked.max_tokens and not set(reply[-1:]) & set(asked.stops):
            logits = self._model(torch.tensor([prompt + reply])).logits[0, -1]
            scores = (logits / asked.temperature).log_softmax(-1)
            reply.append(token := int(scores.exp().multinomial(1)))
            logprobs.append({token: SimpleNamespace(logprob=float(scores[token]), rank=1)})
        return SimpleNamespace(
            prompt_token_ids=prompt, outputs=[SimpleNamespace(token_ids=reply, logprobs=logprobs)]
        )
