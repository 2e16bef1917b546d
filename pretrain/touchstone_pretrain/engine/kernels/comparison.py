"""A fast path is used only after it has been about as exact as the plain path, on every process."""

import gc
import os
import shutil
import traceback
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from touchstone_core.errors import TouchstoneError, UserError
from touchstone_pretrain.engine.data import PackedSequence
from touchstone_pretrain.engine.kernels.choice import Kernels, offered_kernels
from touchstone_pretrain.engine.model import build_model, fill_randomly, forward_pass, mapped_parameters
from touchstone_pretrain.engine.patches import hide_broken_transformer_engine
from touchstone_pretrain.engine.world import from_all, model_parallel, reset_peak_memory
from touchstone_pretrain.model_config import ModelConfig
from touchstone_pretrain.settings import PretrainSettings

# A fast path's error may be this many times the plain path's, which in fp32 has none.
_TIMES_PLAIN, _LEAST_LIMIT = 3, 1e-4
_LOSS = "the loss"
# The start-up check has the model's own width and heads, and is otherwise small enough for any card.
_LAYERS, _MOST_VOCABULARY, _MOST_TOKENS = 2, 32_768, 4096


@dataclass(frozen=True)
class Difference:
    """From fp32. Of the tokens' losses the root mean square, and of a gradient the share of its norm."""

    what: str
    value: float
    limit: float

    @property
    def small(self) -> bool:
        return self.value <= self.limit

    def __str__(self) -> str:
        return f"{self.what} differs from fp32 by {self.value:.2g}, where {self.limit:.2g} is allowed"


class KernelComparison:
    """Random weights on two micro batches, of long and of short documents. Use it within `model_parallel`
    with `unsplit` settings: then no process waits for another, so one can fail without hanging the rest."""

    def __init__(self, config: ModelConfig, settings: PretrainSettings) -> None:
        self._config, self._settings = config, settings
        random, length = np.random.default_rng(0), settings.sequence_length
        self._batch = [
            PackedSequence.random(random, config.shape.vocab_size, length, documents) for documents in (2, 32)
        ]
        self._losses, self._gradients = self._learn(
            settings.model_copy(update={"precision": "fp32"}), Kernels()
        )
        self._limits = {
            what: max(_LEAST_LIMIT, _TIMES_PLAIN * error) for what, error in self._errors(Kernels()).items()
        }

    def differences(self, kernels: Kernels) -> tuple[Difference, Difference]:
        """The loss's, and the gradient's that is worst for its limit."""
        found = {
            what: Difference(what, error, self._limits[what]) for what, error in self._errors(kernels).items()
        }
        loss = found.pop(_LOSS)
        return loss, max(found.values(), key=lambda each: (not each.small, each.value / each.limit))

    def _errors(self, kernels: Kernels) -> dict[str, float]:
        losses, gradients = self._learn(self._settings, kernels)
        errors = {_LOSS: (losses - self._losses).square().mean().sqrt()}
        for name, parts in self._gradients.items():
            exact = torch.cat(parts)
            errors[f"the gradient of {name}"] = (torch.cat(gradients[name]) - exact).norm() / exact.norm()
        return dict(zip(errors, torch.stack(list(errors.values())).tolist(), strict=True))

    def _learn(
        self, settings: PretrainSettings, kernels: Kernels
    ) -> tuple[torch.Tensor, dict[str, list[torch.Tensor]]]:
        """Gradients are by Hugging Face tensor: in Megatron's joint one, the others would hide the keys."""
        gc.collect()
        model = build_model(self._config, settings, kernels)
        fill_randomly(model)
        gradients = defaultdict(list)
        for parameter, pieces in mapped_parameters(model, self._config.shape):
            parameter.main_grad = torch.zeros_like(parameter, dtype=torch.float32)
            for piece in pieces:
                gradients[piece.name].append(parameter.main_grad.view(-1)[piece.start : piece.stop])
        losses = []
        for sequence in self._batch:
            output = forward_pass(model, kernels, [sequence])
            output.mean().backward()  # type: ignore[no-untyped-call]
            losses.append(output.detach())
            for parameter in model.parameters():
                if parameter.grad is not None:
                    parameter.main_grad += parameter.grad
                    parameter.grad = None
        return torch.cat(losses), gradients


def unsplit(settings: PretrainSettings) -> PretrainSettings:
    length = min(settings.sequence_length, _MOST_TOKENS)
    return settings.model_copy(
        update={"tensor_parallel": 1, "pipeline_parallel": 1, "sequence_length": length}
    )


def confirm_kernels(config: ModelConfig, settings: PretrainSettings, warn: Callable[[str], None]) -> Kernels:
    """The offered kernels that pass. Call it on all processes, before `model_parallel`; all get the same."""
    offered = _offered_everywhere(settings, warn)
    if not offered.names:
        return offered
    size = {"num_hidden_layers": _LAYERS, "vocab_size": min(config.shape.vocab_size, _MOST_VOCABULARY)}
    with model_parallel(unsplit(settings), 0):
        small = replace(config, shape=config.shape.model_copy(update=size))
        kept, problems = _sort_out(KernelComparison(small, unsplit(settings)), offered)
    # Training gets the memory back, and kernels that are compiled for its own sizes.
    torch.compiler.reset()
    gc.collect()
    torch.cuda.empty_cache()
    reset_peak_memory()
    if settings.transformer_engine and not kept.transformer_engine:
        raise UserError(
            f"pretrain.transformer_engine is true, and its layers failed their check "
            f"({problems['transformer_engine']}). Unset the key to use PyTorch's kernels."
        )
    for name, problem in problems.items():
        warn(
            f"Pretraining goes on without the fast path '{name}', which failed its check against the plain "
            f"one ({problem}). It will be slower."
        )
    return kept


def _offered_everywhere(settings: PretrainSettings, warn: Callable[[str], None]) -> Kernels:
    offers = from_all(set(offered_kernels(settings).names))
    offered = Kernels.named(*set.intersection(*offers))
    broken = next(filter(None, from_all(hide_broken_transformer_engine())), None)
    if settings.transformer_engine and not offered.transformer_engine:
        raise UserError(
            "pretrain.transformer_engine is true, but the training processes find no GPU or no "
            f"transformer_engine{f' that imports ({broken})' if broken else ''}. "
            "Install it there, or unset the key to use PyTorch's kernels."
        )
    if broken and settings.transformer_engine is None:
        warn(
            f"Transformer Engine is installed but DOES NOT IMPORT ({broken}), so pretraining goes on without "
            f"it. It must be built for this PyTorch ({torch.__version__}), which pip may have replaced. "
            "Mend that, or set pretrain.transformer_engine to false."
        )
    if lacking := set.union(*offers) - set(offered.names):
        warn(f"Only some GPUs offer {', '.join(sorted(lacking))}, so none uses it.")
    has_compiler = any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
    if offered.compiled and not all(from_all(has_compiler)):
        warn(
            "A node has no C compiler, which torch.compile needs, so pretraining will be slower. Install gcc."
        )
    return offered


def _sort_out(comparison: KernelComparison, offered: Kernels) -> tuple[Kernels, dict[str, str]]:
    """All at once if they pass. Otherwise one after another, keeping each that passes with those before."""
    if not _problem(comparison, offered):
        return offered, {}
    kept, problems = Kernels(), {}
    for name in offered.names:
        if name == "engine_attention" and not kept.transformer_engine:
            continue
        if problem := _problem(comparison, trial := Kernels.named(*kept.names, name)):
            problems[name] = problem
        else:
            kept = trial
    return kept, problems


def _problem(comparison: KernelComparison, kernels: Kernels) -> str | None:
    """That of the first process that has one."""
    problem = None
    try:
        differences = comparison.differences(kernels)
        print(f"With {kernels}: {'; '.join(map(str, differences))}.")
        problem = next((str(each) for each in differences if not each.small), None)
    except torch.AcceleratorError as error:
        # After such an error every later call fails too, so nothing can be fallen back on.
        raise TouchstoneError(
            f"The GPU failed while the fast paths were checked ({str(error).splitlines()[0]}). If another "
            "node does too, set pretrain.fast_kernels and pretrain.transformer_engine to false."
        ) from error
    except Exception as error:  # An untried kernel can fail in any way.
        traceback.print_exc()
        problem = f"{type(error).__name__}: {error}".splitlines()[0]
    return next(filter(None, from_all(problem)), None)
