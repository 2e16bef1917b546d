"""Starting the transformers engine: in this process, or as a replica on each GPU."""

import gc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path

import torch

from touchstone_core.errors import UserError
from touchstone_eval.backends.local.engine import Engine, EngineSpec
from touchstone_eval.backends.local.model import LocalModel
from touchstone_eval.backends.local.workers import Workers, start_worker
from touchstone_eval.settings import ModelSettings


class TransformersModel(LocalModel):
    def __init__(self, source: str | Path, settings: ModelSettings, logs: Path) -> None:
        present = torch.cuda.device_count()
        if settings.gpus and settings.gpus > present:
            raise UserError(
                f"gpus is {settings.gpus}, and PyTorch sees {present}. "
                "Lower it, or check CUDA_VISIBLE_DEVICES."
            )
        super().__init__(source, settings, present if settings.gpus is None else settings.gpus)
        self.versions["torch"] = version("torch")
        self._logs = logs
        self._running: Engine | None = None

    def _engine(self, context_tokens: int) -> Engine:
        if self._running is None:
            self._resources.callback(self._release)
            if (gpus := self._spec.gpus) > 1:
                visible = os.environ.get("CUDA_VISIBLE_DEVICES")
                devices = visible.split(",") if visible else [str(gpu) for gpu in range(gpus)]
                self._running = self._resources.enter_context(
                    replicas(devices[:gpus], self._spec, self._logs)
                )
            else:
                from touchstone_eval.backends.hf.engine import TransformersEngine

                self._running = TransformersEngine(self._spec)
        return self._running

    def _release(self) -> None:
        """A judge may need the memory next."""
        self._running = None
        if self._spec.gpus == 1:
            gc.collect()
            torch.cuda.empty_cache()


@contextmanager
def replicas(devices: Sequence[str], spec: EngineSpec, logs: Path) -> Iterator[Workers]:
    script, single = Path(__file__).with_name("worker.py"), spec.model_dump() | {"gpus": min(spec.gpus, 1)}
    with ExitStack() as stack:
        workers = (
            start_worker(
                sys.executable, script, single, logs / f"replica-{n}.log", {"CUDA_VISIBLE_DEVICES": gpu}
            )
            for n, gpu in enumerate(devices)
        )
        yield Workers(list(map(stack.enter_context, workers)))
