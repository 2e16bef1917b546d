"""Whether plain transformers computes the logits that another model did."""

from pathlib import Path
from typing import Any

import torch

from touchstone_core.errors import TouchstoneError

# Bounds on `logit_error`, by the precision of the model under test. Rounding alone gives SmolLM2-135M
# 2e-6 in fp32 and 0.03 in bf16; misplaced weights give about 1.
LOGIT_TOLERANCE = {"fp32": 1e-4, "bf16": 0.2}


def logit_error(found: torch.Tensor, expected: torch.Tensor) -> float:
    """The size of the difference over the spread of the logits. NaN if either is not finite."""
    found, expected = (each.double() - each.double().mean(-1, keepdim=True) for each in (found, expected))
    return float((found - expected).norm() / expected.norm())


def reference_logits(folder: Path, tokens: list[int], positions: list[int]) -> torch.Tensor:
    """The logits in fp32 on the CPU. Weights are widened a module at a time, so a 7B model stays mapped."""
    from transformers import AutoModelForCausalLM
    from transformers.utils import logging

    logging.disable_progress_bar()
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype="auto", output_loading_info=True, trust_remote_code=False, use_safetensors=True
    )
    if any(report.values()):
        raise TouchstoneError(f"transformers does not load {folder} cleanly: {report}")
    for module in model.modules():
        if own := list(module.parameters(recurse=False)):
            _widen_while_running(module, own)
    with torch.no_grad():
        output = model(torch.tensor([tokens]), logits_to_keep=torch.tensor(positions), use_cache=False)
    logits: torch.Tensor = output.logits[0]
    return logits


def _widen_while_running(module: torch.nn.Module, parameters: list[torch.nn.Parameter]) -> None:
    stored = [(parameter, parameter.data) for parameter in parameters]

    def widen(*_: Any) -> None:
        for parameter, data in stored:
            parameter.data = data.float()

    def restore(*_: Any) -> None:
        for parameter, data in stored:
            parameter.data = data

    module.register_forward_pre_hook(widen)
    module.register_forward_hook(restore)
