"""Evaluate each checkpoint of your own `transformers.Trainer` script."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from touchstone_core.errors import TouchstoneError
from touchstone_core.progress import say, warn
from touchstone_core.store.locking import exclusive
from touchstone_core.tracking import WandbSettings
from touchstone_core.training.checkpoints import Checkpoint
from touchstone_eval.settings import EvalSettings
from touchstone_pipeline.checkpoint_eval.background import EvaluationQueue
from touchstone_pipeline.checkpoint_eval.foreign_checkpoints import what_is_lacking
from touchstone_pipeline.checkpoint_eval.watch import Watch

__all__ = ["EvaluationCallback"]

# The evaluating process is no member of the training's process group.
_RANK_VARIABLE = re.compile(
    r"(LOCAL_|GROUP_|ROLE_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|(TORCHELASTIC|ACCELERATE)_.*"
)


class EvaluationCallback(TrainerCallback):  # type: ignore[misc]
    """Scores every saved checkpoint in another process, as `touchstone watch` does.

    `devices` is that process's CUDA_VISIBLE_DEVICES. Without it, a training on GPUs keeps its checkpoints
    for `finish`. `tokenizer` is a folder, for checkpoints that are saved without one.
    `best_by` is as `hooks.best_by`, and `settings` are the keys of a config's `eval` section.
    """

    def __init__(
        self,
        tasks: str | Sequence[str],
        *,
        data: str | Path,
        out: str | Path,
        devices: str | None = None,
        tokenizer: str | Path | None = None,
        wandb: dict[str, Any] | None = None,
        best_by: str = "overall",
        **settings: Any,
    ) -> None:
        self._settings = EvalSettings.checked({"tasks": tasks, **settings}, "EvaluationCallback")
        self._wandb = WandbSettings.checked(wandb or {}, "EvaluationCallback's wandb")
        self._data, self._out, self._devices = Path(data), Path(out), devices
        self._best_by = best_by
        self._tokenizer = Path(tokenizer) if tokenizer else None
        self._lock, self._background = ExitStack(), ExitStack()
        self._queue: EvaluationQueue | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        if not state.is_world_process_zero:
            return
        self._background.close()
        self._lock.close()
        self._lock.enter_context(exclusive(self._out))
        self._watch = Watch.start(self._out, self._data, self._settings, self._wandb, self._best_by)
        environment = {
            name: value for name, value in os.environ.items() if not _RANK_VARIABLE.fullmatch(name)
        }
        if self._devices is not None:
            environment["CUDA_VISIBLE_DEVICES"] = self._devices
        self._queue = self._watch.queue(environment)
        if self._has_room(args):
            self._background.enter_context(self._queue.in_background())

    def on_save(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        if not state.is_world_process_zero:
            return
        folder = Path(args.output_dir) / f"checkpoint-{state.global_step}"
        try:
            if lacking := what_is_lacking(folder, needs_tokenizer=not self._tokenizer, quiet_seconds=0):
                warn(f"{folder} will not be evaluated: {lacking}.")
            else:
                self._watch.capture(Checkpoint(state.global_step, folder), self._tokenizer)
        except (OSError, TouchstoneError) as error:
            warn(f"{folder} will not be evaluated: {error}")

    def on_train_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        if not state.is_world_process_zero:
            return
        # Other ranks would time out waiting for this one, and training's GPUs are still full.
        if args.world_size == 1 and self._has_room(args):
            self.finish()
        else:
            say(
                "Evaluations may be left. Call the callback's finish() after saving the model, "
                f"or run `touchstone watch {args.output_dir} --once --out {self._out}` with its settings."
            )

    def finish(self) -> None:
        """Wait for the remaining evaluations and write the report. Failures only warn."""
        if self._queue is None:
            return
        try:
            with self._lock:
                self._background.close()
                self._queue.drain()
                self._watch.publish()
                self._queue.raise_for_failures()
        except (OSError, TouchstoneError) as error:
            warn(str(error))

    def _has_room(self, args: Any) -> bool:
        return self._devices is not None or args.device.type == "cpu"
