"""A model whose weights are on this machine, run by transformers or vLLM."""

import gc
import math
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

from touchstone_core.errors import TouchstoneError, UserError
from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.backends.local import workers
from touchstone_eval.backends.local.engine import Continuation, Engine, EngineSpec, Generation
from touchstone_eval.backends.local.model_files import ModelFiles
from touchstone_eval.backends.model import Answer, Model, before_stop
from touchstone_eval.prompts.token_ids import Encoder, Prompt
from touchstone_eval.settings import ModelSettings


class LocalModel(Model):
    encoder: Encoder

    def __init__(self, source: str | Path, settings: ModelSettings, name: str, logs: Path) -> None:
        super().__init__()
        self._settings, self._logs = settings, logs
        self._engine: Engine | None = None
        self._python = settings.vllm.python or sys.executable
        if settings.backend == "vllm":
            versions, gpus = {"vllm": workers.vllm_version(self._python)}, settings.gpus
        else:
            versions, gpus = {"torch": version("torch")}, _usable_gpus(settings.gpus)
        files = ModelFiles.locate(source, remote_code=settings.remote_code)
        self.config = files.config
        weights = files.digest()
        self.encoder = files.encoder(settings)
        self.dtype = settings.dtype
        if settings.dtype == "auto":
            own = self.config.get("dtype") or self.config.get("torch_dtype") or "float32"
            self.dtype = "float32" if gpus == 0 else own
        self._spec = EngineSpec(
            weights=str(files.weights),
            adapter=str(files.adapter) if files.adapter else None,
            tokenizer=str(files.tokenizer),
            dtype=self.dtype,
            stop_ids=files.stop_ids(self.encoder),
            context_tokens=self.encoder.context_tokens,
            remote_code=settings.remote_code,
            batch_tokens=settings.batch_tokens,
            gpus=gpus or 0,
            memory_share=settings.vllm.memory_share,
        )
        versions["transformers"] = version("transformers")
        self.description = {
            "name": name,
            "backend": settings.backend,
            "weights": weights,
            "versions": versions,
        }
        self.identity = fingerprint([settings.backend, weights, self.dtype, self._spec.stop_ids])

    def answer(self, prompts: Sequence[Prompt]) -> Iterator[dict[int, Answer]]:
        writing = [index for index, prompt in enumerate(prompts) if not prompt.choice_ids]
        if writing:
            jobs = [_generation(prompts[index]) for index in writing]
            for replies in self._started().generate(jobs):
                yield {
                    writing[job]: self._written(prompts[writing[job]], ids) for job, ids in replies.items()
                }
        if len(writing) < len(prompts):
            yield from self._choose(prompts)

    def log_likelihoods(self, jobs: Sequence[Continuation]) -> Iterator[dict[int, float]]:
        for scores in self._started().score(jobs) if jobs else ():
            if not all(map(math.isfinite, scores.values())):
                raise TouchstoneError(
                    f"{self.description['name']} gives likelihoods that are not finite: its weights have "
                    "diverged, or overflow in this dtype. Try dtype float32 or bfloat16."
                )
            yield scores

    def _written(self, prompt: Prompt, ids: list[int]) -> Answer:
        ended = bool(ids) and ids[-1] in self._spec.stop_ids
        text = self.encoder.tokenizer.decode(
            ids[: len(ids) - ended], skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        text, stopped = before_stop(text, prompt.stop_texts)
        return _answer(prompt, text, len(ids), reply_cut=not (ended or stopped))

    def _choose(self, prompts: Sequence[Prompt]) -> Iterator[dict[int, Answer]]:
        owners, jobs = [], []
        for index, prompt in enumerate(prompts):
            for label, ids in zip(prompt.question.choices, prompt.choice_ids, strict=True):
                owners.append((index, label))
                jobs.append(Continuation([*(prompt.ids or ()), *ids], len(prompt.ids or ())))
        known: dict[int, dict[str, float]] = {}
        for scores in self.log_likelihoods(jobs):
            answers = {}
            for job, value in scores.items():
                index, label = owners[job]
                known.setdefault(index, {})[label] = value
                labels = prompts[index].question.choices
                if len(known[index]) == len(labels):
                    # Rounded, so that the last bits, which depend on the batch, are not stored.
                    likelihoods = {label: round(known[index][label], 4) for label in labels}
                    best = max(labels, key=known.pop(index).__getitem__)
                    answers[index] = _answer(prompts[index], best, 0, likelihoods=likelihoods)
            yield answers

    def _started(self) -> Engine:
        if self._engine is None:
            self._resources.callback(self._release)
            if self._settings.backend == "vllm":
                self._engine = self._resources.enter_context(
                    workers.vllm(self._python, self._spec, self._logs)
                )
            elif self._spec.gpus > 1:
                visible = os.environ.get("CUDA_VISIBLE_DEVICES")
                devices = visible.split(",") if visible else [str(gpu) for gpu in range(self._spec.gpus)]
                replicas = workers.replicas(devices[: self._spec.gpus], self._spec, self._logs)
                self._engine = self._resources.enter_context(replicas)
            else:
                from touchstone_eval.backends.hf.engine import TransformersEngine

                self._engine = TransformersEngine(self._spec)
        return self._engine

    def _release(self) -> None:
        """A judge may need the memory next."""
        self._engine = None
        if self._settings.backend == "transformers" and self._spec.gpus == 1:
            import torch

            gc.collect()
            torch.cuda.empty_cache()


def _generation(prompt: Prompt) -> Generation:
    return Generation(prompt.ids or [], prompt.question.max_new_tokens, prompt.stop_texts)


def _answer(
    prompt: Prompt,
    text: str,
    tokens: int,
    reply_cut: bool = False,
    likelihoods: dict[str, float] | None = None,
) -> Answer:
    question = prompt.question
    return Answer(
        text, len(question.shots), question.cut, reply_cut, len(prompt.ids or ()), tokens, likelihoods
    )


def _usable_gpus(asked: int | None) -> int:
    import torch

    present = torch.cuda.device_count()
    if asked and asked > present:
        raise UserError(
            f"gpus is {asked}, and PyTorch sees {present}. Lower it, or check CUDA_VISIBLE_DEVICES."
        )
    return present if asked is None else asked
