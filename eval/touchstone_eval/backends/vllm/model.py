"""Starting vLLM with the context that the prompts need and an adapter in a form that it takes."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from touchstone_core.errors import UserError, require_extra
from touchstone_core.processes import last_error
from touchstone_core.progress import say
from touchstone_eval.backends.local.engine import Engine
from touchstone_eval.backends.local.model import LocalModel
from touchstone_eval.backends.local.model_files import adapter_shapes
from touchstone_eval.backends.local.workers import Workers, start_worker
from touchstone_eval.prompts.question import Question
from touchstone_eval.prompts.token_ids import Prompt
from touchstone_eval.settings import ModelSettings

_CONTEXT_STEP = 1024
# The ranks that vLLM has LoRA kernels for.
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
# All that a plain adapter holds. vLLM refuses whole modules, biases and DoRA's magnitudes.
_PLAIN_LORA_TENSOR = re.compile(r"\.layers\.\d+\..*\.lora_[AB]\.weight\Z")
_EXCEPTION = re.compile(r"\b[\w.]*(?:Error|Exception): .+")
# What vLLM's processes raise when another of them has failed.
_CONSEQUENCE = re.compile(r"root cause|initialization failed|EngineDeadError|cancelled", re.IGNORECASE)


class VllmModel(LocalModel):
    def __init__(self, source: str | Path, settings: ModelSettings, logs: Path) -> None:
        self._python = settings.vllm.python or sys.executable
        installed = vllm_version(self._python)
        super().__init__(source, settings, settings.gpus)
        self.versions["vllm"] = installed
        self._log = logs / "vllm.log"
        self._running: Engine | None = None
        self._process = ExitStack()
        self._longest_row = 0

    def prompt(self, question: Question) -> Prompt:
        prompt = super().prompt(question)
        reply = max((len(ids) + 1 for ids in prompt.choice_ids), default=question.max_new_tokens)
        reasoning = prompt.thinking_tokens * (self.encoder.thinks and not prompt.choice_ids)
        self._longest_row = max(self._longest_row, len(prompt.ids or ()) + reasoning + reply)
        return prompt

    def _engine(self, context_tokens: int) -> Engine:
        """vLLM must have memory for one row of its context, so a model's whole context may not start."""
        if self._running and context_tokens <= self._spec.context_tokens:
            return self._running
        needed = max(context_tokens, self._longest_row)
        if self._running:
            say(f"Starting vLLM again, for rows of {context_tokens:,} tokens.")
            self._process.close()
            needed = max(needed, 2 * self._spec.context_tokens)
        else:
            self._merge_unless_plain()
            self._resources.enter_context(self._process)
        rounded = -(-needed // _CONTEXT_STEP) * _CONTEXT_STEP
        self._spec.context_tokens = min(rounded, self.encoder.context_tokens)
        # vLLM builds kernels with programs of its own environment, such as ninja, and that is not activated.
        programs = Path(shutil.which(self._python) or self._python).absolute().parent
        worker = start_worker(
            self._python,
            Path(__file__).with_name("worker.py"),
            self._spec.model_dump() | {"options": self._options()},
            self._log,
            {"PATH": f"{programs}{os.pathsep}{os.environ.get('PATH', os.defpath)}"},
            partial(_root_cause, self._log.stat().st_size if self._log.exists() else 0),
        )
        self._running = Workers([self._process.enter_context(worker)])
        return self._running

    def _options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"gpu_memory_utilization": self.settings.vllm.memory_share}
        if self._spec.adapter:
            rank = next(size for size in _LORA_RANKS if size >= self.files.adapter_config["r"])
            options |= {"enable_lora": True, "max_lora_rank": rank}
        context = self._spec.context_tokens
        if context > self.config.get("max_position_embeddings", context):
            # vLLM takes this key for the limit even where YaRN reaches further.
            longer = {"max_position_embeddings": context}
            options["hf_overrides"] = {"text_config": longer} if "text_config" in self.config else longer
        return options

    def _merge_unless_plain(self) -> None:
        # vLLM has its own names for the layers of a model that takes images, and skips those it cannot match.
        adapter, text_only = self.files.adapter, "text_config" not in self.config
        if not adapter or (text_only and _is_plain_lora(adapter, self.files.adapter_config)):
            return
        require_extra("models", "Merging this adapter for vLLM", "torch", "peft")
        from touchstone_eval.backends.hf.weights import save_merged

        say("vLLM cannot take this adapter as it is, so it is merged into a temporary copy of its base.")
        # Beside the results, as a node's own temporary folder may be too small for a model.
        self._log.parent.mkdir(parents=True, exist_ok=True)
        merged = self._resources.enter_context(
            tempfile.TemporaryDirectory(prefix="merged-", dir=self._log.parent)
        )
        save_merged(self._spec, Path(merged))
        self._spec.weights, self._spec.adapter = merged, None


def vllm_version(python: str) -> str:
    ask = "from importlib.metadata import version; print(version('vllm'))"
    done = subprocess.run([python, "-c", ask], capture_output=True, text=True)
    if done.returncode:
        raise UserError(
            f"{python} has no vLLM. Install it in an environment of its own "
            "(`uv venv vllm-env && uv pip install -p vllm-env vllm`), and set vllm.python to its interpreter."
        )
    return done.stdout.strip()


def _is_plain_lora(adapter: Path, config: dict[str, Any]) -> bool:
    return (
        all(map(_PLAIN_LORA_TENSOR.search, adapter_shapes(adapter)))
        and config["r"] <= _LORA_RANKS[-1]
        # PiSSA and others of its kind change the base's weights when they are loaded.
        and config.get("init_lora_weights", True) in (True, False, "gaussian")
        and config.get("bias", "none") == "none"
        and not any(
            map(config.get, ("modules_to_save", "rank_pattern", "alpha_pattern", "layer_replication"))
        )
    )


def _root_cause(start: int, log: Path) -> str:
    """The last exception since byte `start` that is not just the news of another."""
    raised = _EXCEPTION.findall(log.read_bytes()[start:].decode(errors="replace"))
    causes: list[str] = [line for line in raised if not _CONSEQUENCE.search(line)]
    return causes[-1][:500] if causes else last_error(log)
