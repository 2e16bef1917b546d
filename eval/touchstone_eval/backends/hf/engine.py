"""The transformers engine: sorts jobs into batches by a token budget, and halves it when memory runs out."""

import gc
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import psutil
import torch

from touchstone_core.errors import UserError
from touchstone_core.models import load_tokenizer
from touchstone_core.progress import say
from touchstone_eval.backends.hf import padded_batch, tree_batch
from touchstone_eval.backends.hf.prefix_tree import shared_length
from touchstone_eval.backends.hf.weights import load_model
from touchstone_eval.backends.local.engine import Continuation, EngineSpec, Generation

Result = TypeVar("Result")
# A job as batching sees it: the tokens that are run, and how many more it may generate.
Shape = tuple[list[int], int]

# Beyond these, larger batches gain nothing and only delay the first stored reply.
_MOST_BATCH_TOKENS = {"cpu": 1 << 15, "cuda": 1 << 18}
_MOST_STEP_TOKENS = {"cpu": 1024, "cuda": 8192}
_MOST_ROWS = 512
_FEWEST_BATCH_TOKENS = 32
# A batch sets memory aside for all that its rows may write, which for a thought is mostly far too much.
# So a longer reply is written in parts, each as long as those before it together.
_FIRST_PART_TOKENS = 1024


class TransformersEngine:
    def __init__(self, spec: EngineSpec, model: Any = None) -> None:
        self._spec = spec
        self._model = load_model(spec) if model is None else model
        self.obstacle = tree_batch.obstacle(self._model)
        if self.obstacle:
            say(f"Shared prefixes are not reused for this model, as {self.obstacle}. It will be slower.")
        self.batch_tokens = spec.batch_tokens or _affordable_tokens(self._model)

    def generate(self, jobs: Sequence[Generation]) -> Iterator[dict[int, list[int]]]:
        return self._go_on(jobs, {index: [] for index in range(len(jobs))})

    def _go_on(
        self, jobs: Sequence[Generation], begun: dict[int, list[int]]
    ) -> Iterator[dict[int, list[int]]]:
        indices = list(begun)
        unfinished: dict[int, list[int]] = {}
        parts = [_next_part(jobs[index], reply) for index, reply in begun.items()]
        for written in self._write(parts):
            replies = {indices[part]: begun[indices[part]] + ids for part, ids in written.items()}
            unfinished |= {i: reply for i, reply in replies.items() if not self._finished(jobs[i], reply)}
            yield {index: reply for index, reply in replies.items() if index not in unfinished}
        if unfinished:
            yield from self._go_on(jobs, unfinished)

    def _write(self, jobs: Sequence[Generation]) -> Iterator[dict[int, list[int]]]:
        def run(batch: list[int], as_tree: bool) -> Iterator[dict[int, list[int]]]:
            chosen = [jobs[index] for index in batch]
            if as_tree:
                return tree_batch.generate(self._model, chosen, self._step_tokens, self._finished)
            return padded_batch.generate(self._model, chosen, self._spec.stop_ids, self._finished)

        return self._in_batches([(job.ids, job.max_new_tokens) for job in jobs], run)

    def score(self, jobs: Sequence[Continuation]) -> Iterator[dict[int, float]]:
        def run(batch: list[int], as_tree: bool) -> Iterator[dict[int, float]]:
            chosen = [jobs[index] for index in batch]
            if as_tree:
                return tree_batch.score(self._model, chosen, self._step_tokens)
            return padded_batch.score(self._model, chosen)

        return self._in_batches([(job.ids[:-1], 0) for job in jobs], run)

    def _in_batches(
        self, shapes: list[Shape], run: Callable[[list[int], bool], Iterator[dict[int, Result]]]
    ) -> Iterator[dict[int, Result]]:
        window = 0 if self.obstacle else tree_batch.attention_window(self._model)
        sizes = [len(ids) + room for ids, room in shapes]
        in_tree = sorted((i for i, size in enumerate(sizes) if size <= window), key=lambda i: shapes[i][0])
        padded = sorted((i for i, size in enumerate(sizes) if size > window), key=lambda i: -sizes[i])
        for waiting, take in ((deque(in_tree), self._take_tree), (deque(padded), self._take_padded)):
            while waiting:
                batch = take(waiting, shapes)
                unfinished = dict.fromkeys(batch)
                try:
                    for results in _without_gradients(run(batch, take == self._take_tree)):
                        for row in results:
                            del unfinished[batch[row]]
                        yield {batch[row]: result for row, result in results.items()}
                except (RuntimeError, MemoryError) as error:
                    if not _is_out_of_memory(error):
                        raise
                else:
                    continue
                # Outside the handler, whose traceback would keep the batch's tensors alive.
                self._halve(len(batch), sum(sizes[index] for index in batch))
                waiting.extendleft(reversed(unfinished))

    def _take_tree(self, waiting: deque[int], shapes: list[Shape]) -> list[int]:
        batch: list[int] = []
        tokens = 0
        while waiting and len(batch) < _MOST_ROWS:
            ids, room = shapes[waiting[0]]
            tokens += len(ids) + room - (shared_length(shapes[batch[-1]][0], ids) if batch else 0)
            if batch and tokens > self.batch_tokens:
                break
            batch.append(waiting.popleft())
        return batch

    def _take_padded(self, waiting: deque[int], shapes: list[Shape]) -> list[int]:
        batch = [waiting.popleft()]
        ids, room = shapes[batch[0]]
        # A padded batch reads all its prompts in one step, so activations bound it, and not only the cache.
        most_rows, most_prompts = (
            tokens // (len(ids) + room) for tokens in (self.batch_tokens, 4 * self._step_tokens)
        )
        prompts, shared = 1, padded_batch.shares_prompts(self._model)
        while waiting and len(batch) < most_rows:
            other_ids, other_room = shapes[waiting[0]]
            prompts += not (shared and other_ids == shapes[batch[-1]][0])
            if (
                prompts > max(most_prompts, 1)
                or other_room != room
                or not (self._tolerates_padding or len(other_ids) == len(ids))
            ):
                break
            batch.append(waiting.popleft())
        return batch

    def _halve(self, rows: int, tokens: int) -> None:
        if rows == 1 and self.batch_tokens <= _FEWEST_BATCH_TOKENS:
            raise UserError(
                f"One prompt of {tokens:,} tokens does not fit in memory beside the model. "
                "Lower context_tokens, or use dtype bfloat16."
            )
        self.batch_tokens = max(1, min(self.batch_tokens, tokens) // 2)
        gc.collect()
        torch.cuda.empty_cache()
        say(f"Out of memory: going on with batches of {self.batch_tokens:,} tokens.")

    @property
    def _step_tokens(self) -> int:
        most = _MOST_STEP_TOKENS[self._model.device.type]
        return min(most, max(self.batch_tokens // 4, _FEWEST_BATCH_TOKENS))

    def _finished(self, job: Generation, reply: list[int]) -> bool:
        if len(reply) >= job.max_new_tokens or reply[-1] in self._spec.stop_ids:
            return True
        if not job.stop_texts:
            return False
        # A character takes at most four tokens of one byte.
        recent = self._tokenizer.decode(reply[-4 * max(map(len, job.stop_texts)) - 1 :])
        return any(stop in recent for stop in job.stop_texts)

    @cached_property
    def _tolerates_padding(self) -> bool:
        return padded_batch.tolerates_padding(self._model)

    @cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer(Path(self._spec.tokenizer), remote_code=self._spec.remote_code)


def _next_part(job: Generation, reply: list[int]) -> Generation:
    room = min(job.max_new_tokens - len(reply), max(_FIRST_PART_TOKENS, len(reply)))
    return job._replace(ids=job.ids + reply, max_new_tokens=room)


def _without_gradients(steps: Iterator[Result]) -> Iterator[Result]:
    """As a decorator, the mode is left between steps, so it never leaks into the caller's code."""

    @torch.inference_mode()
    def run() -> Iterator[Result]:
        yield from steps

    return run()


def _is_out_of_memory(error: BaseException) -> bool:
    phrases = ("out of memory", "can't allocate memory", "CUBLAS_STATUS_ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(p in str(error) for p in phrases)


def _affordable_tokens(model: Any) -> int:
    """The keys and values that fit in a quarter of the free memory, as a power of two. Rows copy them."""
    config, device = model.config.get_text_config(), model.device.type
    heads = getattr(config, "num_attention_heads", None) or 1
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    shared_heads = getattr(config, "num_key_value_heads", None) or heads
    token_bytes = 2 * config.num_hidden_layers * shared_heads * head_size * model.dtype.itemsize
    free = torch.cuda.mem_get_info()[0] if device == "cuda" else psutil.virtual_memory().available
    return min(_MOST_BATCH_TOKENS[device], 1 << max(free // 4 // token_bytes // 2, 1).bit_length())
