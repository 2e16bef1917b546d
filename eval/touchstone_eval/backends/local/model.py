"""A model whose weights are on this machine. A backend adds the engine that runs them."""

import copy
import math
from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Self

from touchstone_core.errors import TouchstoneError
from touchstone_core.models import looks_like_path
from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.backends.local.decoding import decode_answer
from touchstone_eval.backends.local.engine import Continuation, Engine, EngineSpec, Generation
from touchstone_eval.backends.local.model_files import ModelFiles
from touchstone_eval.backends.model import Answer, Model
from touchstone_eval.prompts.token_ids import Prompt, PromptEncoder
from touchstone_eval.settings import ModelSettings

# The first thoughts are run apart, so that a limit that is too low shows before a whole task is paid for.
_FIRST_THOUGHTS = 16


class LocalModel(Model):
    encoder: PromptEncoder

    def __init__(self, source: str | Path, settings: ModelSettings, gpus: int | None) -> None:
        """`gpus` is None for all that there are."""
        self.files = ModelFiles.locate(source, remote_code=settings.remote_code)
        self.config = self.files.config
        weights = self.files.digest()
        super().__init__(_short_name(source), settings, weights)
        self.versions["transformers"] = version("transformers")
        self.encoder = self.files.encoder(settings)
        self.dtype = settings.dtype
        if settings.dtype == "auto":
            own = self.config.get("dtype") or self.config.get("torch_dtype") or "float32"
            self.dtype = "float32" if gpus == 0 else own
        self._spec = EngineSpec(
            weights=str(self.files.weights),
            adapter=str(self.files.adapter) if self.files.adapter else None,
            tokenizer=str(self.files.tokenizer),
            dtype=self.dtype,
            stop_ids=self.files.stop_ids(self.encoder),
            context_tokens=self.encoder.context_tokens,
            remote_code=settings.remote_code,
            batch_tokens=settings.batch_tokens,
            gpus=gpus or 0,
        )
        self.identity = fingerprint([settings.backend, weights, self.dtype, self._spec.stop_ids])
        self._thinks_at_length = False

    @abstractmethod
    def _engine(self, context_tokens: int) -> Engine:
        """The running engine, which holds at least this many tokens of a row."""

    def asked_with(self, settings: ModelSettings) -> Self:
        """The same running weights under another template."""
        other = copy.copy(self)
        other.settings, other.encoder = settings, self.files.encoder(settings)
        other._engine = self._engine  # type: ignore[method-assign]
        return other

    def reusable(self, prompt: Prompt, stored: Answer) -> Answer | None:
        too_long = (stored.reasoning_tokens or 0) > prompt.thinking_tokens and not stored.reasoning_cut
        return None if too_long else super().reusable(prompt, stored)

    def answer(self, prompts: Sequence[Prompt]) -> Iterator[dict[int, Answer]]:
        writing = [index for index, prompt in enumerate(prompts) if not prompt.choice_ids]
        if len(writing) < len(prompts):
            yield from self._choose(prompts)
        apart = _FIRST_THOUGHTS * (self.encoder.thinks and not self._thinks_at_length)
        for group in filter(None, (writing[:apart], writing[apart:])):
            # A model gets room to think once it shows that it does, as one that never stops would fill it.
            thinking = yield from self._write(prompts, group, again=False)
            self._thinks_at_length |= len(thinking) > len(group) / 2
            for part in filter(None, (thinking[:_FIRST_THOUGHTS], thinking[_FIRST_THOUGHTS:])):
                yield from self._write(prompts, part, again=True)

    def _write(
        self, prompts: Sequence[Prompt], indices: list[int], *, again: bool
    ) -> Generator[dict[int, Answer], None, list[int]]:
        """Returns the prompts to ask again: those whose thought met the answer's limit or stop text."""
        jobs = [
            Generation(
                prompt.ids or [],
                prompt.question.max_new_tokens + prompt.thinking_tokens * (again or self._thinks_at_length),
                () if again else prompt.stop_texts,
                prompt.question.sampling,
            )
            for prompt in map(prompts.__getitem__, indices)
        ]
        unfinished = []
        for written in self._engine(max(len(job.ids) + job.max_new_tokens for job in jobs)).generate(jobs):
            answers = {}
            for job, ids in written.items():
                prompt = prompts[indices[job]]
                answer = decode_answer(self.encoder, prompt, ids, self._spec.stop_ids)
                thinking_tokens = min(answer.reasoning_tokens or 0, prompt.thinking_tokens)
                has_room = len(ids) < thinking_tokens + prompt.question.max_new_tokens
                if answer.thought and answer.reply_cut and has_room and not again:
                    unfinished.append(indices[job])
                else:
                    answers[indices[job]] = answer
            yield answers
        return sorted(unfinished)

    def log_likelihoods(self, jobs: Sequence[Continuation]) -> Iterator[dict[int, float]]:
        for scores in self._engine(max(len(job.ids) for job in jobs) + 1).score(jobs) if jobs else ():
            if not all(map(math.isfinite, scores.values())):
                raise TouchstoneError(
                    f"{self.name} gives likelihoods that are not finite: its weights have "
                    "diverged, or overflow in this dtype. Try dtype float32 or bfloat16."
                )
            yield scores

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
                    question, tokens = prompts[index].question, len(prompts[index].ids or ())
                    answers[index] = Answer(
                        best, len(question.shots), question.cut, False, tokens, 0, likelihoods
                    )
            yield answers


def _short_name(source: str | Path) -> str:
    if isinstance(source, str) and not looks_like_path(source):
        return source
    folder = Path(source).expanduser().absolute()
    # The hub's cache keeps a model under models--<owner>--<name>/snapshots/<commit>.
    if folder.parent.name == "snapshots":
        return folder.parents[1].name.removeprefix("models--").replace("--", "/")
    return folder.name
