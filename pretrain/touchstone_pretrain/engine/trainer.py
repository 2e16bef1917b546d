"""The model with its optimizer: one training step, a validation, and the logits that an export must give."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from megatron.core import parallel_state
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.tensor_parallel import gather_from_tensor_model_parallel_region

from touchstone_core.errors import TouchstoneError
from touchstone_core.training.log import StepRecord
from touchstone_pretrain.engine.data import Batches, PackedSequence
from touchstone_pretrain.engine.kernels.choice import Kernels
from touchstone_pretrain.engine.model import (
    as_row,
    build_model,
    fill_randomly,
    forward_pass,
    load_hugging_face,
)
from touchstone_pretrain.engine.optimizer import build_optimizer, build_schedule
from touchstone_pretrain.engine.world import device, from_all
from touchstone_pretrain.model_config import ModelConfig
from touchstone_pretrain.settings import PretrainSettings

_PROBE_POSITIONS = 16


class Diverged(TouchstoneError):
    def __init__(self, what: str, step: int) -> None:
        super().__init__(
            f"{what} is not finite at step {step:,}, so training stopped without saving; the checkpoints are "
            "sound. If it happens at that step again, lower pretrain.learning_rate; if not, suspect a GPU."
        )


class Trainer:
    def __init__(
        self, config: ModelConfig, settings: PretrainSettings, kernels: Kernels, steps: int, base: Path | None
    ) -> None:
        """Without a `base` model's folder the weights are random."""
        self.settings, self.shape, self.kernels = settings, config.shape, kernels
        self.replica: int = parallel_state.get_data_parallel_rank()
        self.replicas: int = parallel_state.get_data_parallel_world_size()
        self.step = 0
        self.model = build_model(config, settings, self.kernels)
        if base:
            load_hugging_face(self.model, base)
        else:
            fill_randomly(self.model)
        shared = self.replicas > 1
        sharing = DistributedDataParallelConfig(
            grad_reduce_in_fp32=True,
            use_distributed_optimizer=shared,
            overlap_grad_reduce=shared,
            overlap_param_gather=shared,
        )
        self.wrapped = DistributedDataParallel(self.model.config, sharing, self.model)
        self.optimizer = build_optimizer(self.wrapped, settings)
        self.schedule = build_schedule(self.optimizer, settings, steps)
        self.model.config.finalize_model_grads_func = finalize_model_grads
        self.model.config.no_sync_func = self.wrapped.no_sync

    def train_step(self, sequences: list[PackedSequence]) -> StepRecord:
        """Learn from this replica's share of a global batch."""
        self.wrapped.zero_grad_buffer()
        self.optimizer.zero_grad()
        sums = self._run(sequences, self._losses, learn=True)
        self.step += 1
        total = self._sum_over_replicas(torch.cat(sums).sum() if sums else torch.zeros(()))
        loss = float(total) / self.settings.tokens_per_step
        if not math.isfinite(loss):
            raise Diverged("The loss", self.step)
        rate = self.schedule.get_lr({})
        norm = float(self.optimizer.step()[1])
        if not math.isfinite(norm):
            raise Diverged("The gradient", self.step)
        self.schedule.step(1)
        return StepRecord(step=self.step, loss=loss, learning_rate=rate, gradient_norm=norm)

    def validate(self, data: Batches) -> StepRecord | None:
        """The mean loss of a held-out token, over all sources and in each. None if nothing is held out."""
        share, count = data.held_out(self.replica, self.replicas)
        if not count:
            return None
        micro = self.settings.micro_batch_size
        filler = PackedSequence.unscored(torch.zeros(self.settings.sequence_length, dtype=torch.long))
        fillers = math.ceil(count / self.replicas / micro) * micro - len(share)
        with self.evaluating():
            sums = self._run([sequence for _, sequence in share] + [filler] * fillers, self._losses)
        scored = zip(share, torch.cat(sums).tolist() if self._reports else [], strict=False)
        mine = [(name, loss, float(sequence.weights.sum())) for (name, sequence), loss in scored]
        rows = list(chain.from_iterable(from_all(mine)))

        def mean(source: str | None) -> float:
            chosen = [row for row in rows if source in (None, row[0])]
            return sum(loss for _, loss, _ in chosen) / sum(tokens for _, _, tokens in chosen)

        if not math.isfinite(mean(None)):
            raise Diverged("The validation loss", self.step)
        by_source = {name: mean(name) for name in sorted({row[0] for row in rows})}
        return StepRecord(step=self.step, validation_loss=mean(None), validation_loss_by_source=by_source)

    def probe(self, tokens: torch.Tensor) -> dict[str, torch.Tensor]:
        """The logits at a few positions of one document, on every process.

        It is packed behind a copy of itself, so they are wrong if attention crosses between documents.
        """
        tokens = tokens[: len(tokens) - len(tokens) % self.settings.tensor_parallel]
        positions = torch.linspace(0, len(tokens) - 1, min(len(tokens), _PROBE_POSITIONS)).long()

        def keep(logits: torch.Tensor, _: Any) -> tuple[torch.Tensor, torch.Tensor]:
            whole = gather_from_tensor_model_parallel_region(logits[0, len(tokens) + positions.to(device())])
            return logits.new_zeros(()), whole[:, : self.shape.vocab_size].float()

        with self.evaluating():
            kept = self._run([PackedSequence.unscored(tokens, tokens)], keep, labels=False)
        logits = (
            kept[0].contiguous()
            if kept
            else torch.empty(len(positions), self.shape.vocab_size, device=device())
        )
        torch.distributed.broadcast(logits, src=torch.distributed.get_world_size() - 1)
        if not logits.isfinite().all():
            raise Diverged("The model's output", self.step)
        return {"tokens": tokens.clone(), "positions": positions, "logits": logits.cpu()}

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Brings all weights up to date: between steps, a replica holds only those that it updated itself."""
        overlapped = self.wrapped.ddp_config.overlap_param_gather
        if overlapped:
            self.wrapped.disable_forward_pre_hook(param_sync=True)
        self.model.eval()
        with torch.no_grad():
            yield
        self.model.train()
        if overlapped:
            self.wrapped.enable_forward_pre_hook()

    @property
    def _reports(self) -> bool:
        """Whether this is the one process of its replica that reports losses."""
        return bool(self.model.post_process and parallel_state.get_tensor_model_parallel_rank() == 0)

    def _sum_over_replicas(self, value: torch.Tensor) -> torch.Tensor:
        total = (value if self._reports else torch.zeros(())).to(device(), torch.float64)
        torch.distributed.all_reduce(total)
        return total

    def _losses(self, losses: torch.Tensor, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """A micro batch's mean loss, and each sequence's sum. Training has no padding, so means average."""
        weighted = losses * weights
        return weighted.mean(), weighted.detach().view(-1, self.settings.sequence_length).double().sum(1)

    def _run(
        self,
        sequences: list[PackedSequence],
        finish: Callable[[torch.Tensor, torch.Tensor], tuple[torch.Tensor, torch.Tensor]],
        *,
        learn: bool = False,
        labels: bool = True,
    ) -> list[torch.Tensor]:
        """Megatron's schedule. On the last stage, returns what `finish` kept of each micro batch."""
        micro, length = min(self.settings.micro_batch_size, len(sequences)), len(sequences[0].tokens)

        def forward(batches: Iterator[list[PackedSequence]], model: Any) -> tuple[torch.Tensor, Any]:
            batch = next(batches)
            output = forward_pass(model, self.kernels, batch, labels=labels)
            return output, lambda result: finish(result, as_row([sequence.weights for sequence in batch]))

        kept: list[torch.Tensor] = get_forward_backward_func()(
            forward_step_func=forward,
            data_iterator=(sequences[at : at + micro] for at in range(0, len(sequences), micro)),
            model=self.wrapped,
            num_microbatches=len(sequences) // micro,
            seq_length=micro * length,
            micro_batch_size=1,
            forward_only=not learn,
        )
        return kept
