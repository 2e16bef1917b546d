"""Evaluate the Hugging Face checkpoints that another trainer writes."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from touchstone_core.formats.rows import imported_tasks, load_dataset
from touchstone_core.formats.summaries import RUN_SUMMARY_FILE, EvaluatedModel, RunSummary
from touchstone_core.progress import say
from touchstone_core.store.atomic import remove_folder, write_text
from touchstone_core.store.fingerprint import FileDigests, fingerprint
from touchstone_core.store.manifest import read_manifest, write_manifest
from touchstone_core.store.stored import Stored
from touchstone_core.tracking import WandbSettings
from touchstone_core.training.checkpoints import Checkpoint, numbered_checkpoints
from touchstone_eval.benchmarks import get_task
from touchstone_eval.runner.evaluation import evaluate_splits
from touchstone_eval.settings import EvalSettings
from touchstone_pipeline.checkpoint_eval.background import EvaluationQueue
from touchstone_pipeline.checkpoint_eval.foreign_checkpoints import what_is_lacking
from touchstone_pipeline.checkpoint_eval.model_copies import copy_model, model_files
from touchstone_pipeline.checkpoint_eval.ranking import (
    OVERALL,
    REPORTED,
    SPLITS,
    VALIDATION,
    check_best_by,
    rank,
)
from touchstone_pipeline.run.outputs import save_summary, write_missing_report
from touchstone_pipeline.run.wandb_log import track_results
from touchstone_pipeline.stages.registry import TRAINING_STAGES

_RECORD_FILE = "watch.json"
_ATTEMPTS = 3


class WatchRecord(Stored):
    FORMAT = "touchstone-watch"

    data: Path
    eval: dict[str, Any]
    wandb: dict[str, Any]
    # The digest of the settings and the data.
    key: str
    best_by: str = OVERALL


@dataclass(frozen=True)
class Watch:
    """A checkpoint is first linked into `out`, so that the trainer's own retention cannot take it away."""

    out: Path
    _said: set[tuple[int, str]] = field(default_factory=set)

    @classmethod
    def start(
        cls, out: Path, data: Path, settings: EvalSettings, wandb: WandbSettings, best_by: str = OVERALL
    ) -> "Watch":
        settings.check(data)
        if best_by != OVERALL:
            ids = (id for id in imported_tasks(data) if load_dataset(data, id).rows.get("validation"))
            check_best_by(best_by, settings, [get_task(id, data) for id in ids], "the checkpoints")
        digests = FileDigests()
        folders = [data, *(settings.judge.folders if settings.judge else ())]
        key = fingerprint([settings.identity(digests.of_path), *map(digests.of_path, folders)])
        values = {"eval": settings.model_dump(mode="json"), "wandb": wandb.model_dump(mode="json")}
        WatchRecord(data=data.resolve(), key=key, best_by=best_by, **values).save(out / _RECORD_FILE)
        return cls(out.resolve())

    @cached_property
    def _record(self) -> WatchRecord:
        return WatchRecord.load(self.out / _RECORD_FILE)

    @property
    def _waiting(self) -> Path:
        return self.out / ".waiting"

    def look(self, folder: Path, tokenizer: Path | None, quiet_seconds: float) -> None:
        """Queue the whole checkpoints in `folder`, and say once why each other one is not."""
        for checkpoint in numbered_checkpoints(folder):
            try:
                lacking = what_is_lacking(
                    checkpoint.folder, needs_tokenizer=not tokenizer, quiet_seconds=quiet_seconds
                )
                if not lacking:
                    self.capture(checkpoint, tokenizer)
            except FileNotFoundError:
                lacking = "its trainer is deleting it"
            if lacking and (checkpoint.step, lacking) not in self._said:
                self._said.add((checkpoint.step, lacking))
                say(f"{checkpoint.folder.name} is not ready: {lacking}.")

    def capture(self, checkpoint: Checkpoint, tokenizer: Path | None = None) -> None:
        """Queue a whole checkpoint, unless these very files have been evaluated or are queued."""
        name = checkpoint.folder.name
        if (self._waiting / name).exists():
            return
        files = [
            (file.name, file.stat().st_size, file.stat().st_mtime_ns)
            for file in model_files(checkpoint.folder)
        ]
        done = read_manifest(self.out / name)
        if not done or done.inputs != {"files": fingerprint(files), "watch": self._record.key}:
            write_text(self._waiting / f"{name}.files", fingerprint(files))
            copy_model(checkpoint.folder, self._waiting / name, tokenizer)

    def queue(self, environment: Mapping[str, str] | None = None) -> EvaluationQueue:
        return EvaluationQueue(
            pending=lambda: [waiting.folder.name for waiting in numbered_checkpoints(self._waiting)],
            command=[sys.executable, "-m", "touchstone_pipeline", "job", "watched", str(self.out)],
            log=self.out / "logs" / "eval.log",
            attempts=_ATTEMPTS,
            environment=environment,
        )

    def evaluate(self, name: str) -> None:
        record, folder = self._record, self.out / name
        settings = EvalSettings.checked(record.eval, _RECORD_FILE)
        outs: Any = {split: folder / split for split in SPLITS}
        results = evaluate_splits(self._waiting / name, settings, data=record.data, outs=outs, name=name)
        inputs = {"files": (self._waiting / f"{name}.files").read_text(), "watch": record.key}
        counts = {"overall": {split: scored.overall for split, scored in results.items()}}
        write_manifest(folder, "watch", fingerprint(inputs), inputs, record.eval, counts)
        group = f"{self.out.name}-{fingerprint(str(self.out))[:6]}"
        step = int(name.removeprefix("checkpoint-"))
        wandb = WandbSettings.checked(record.wandb, _RECORD_FILE)
        track_results(wandb, self.out, group, f"watch-{record.key[:6]}", step, folder)
        remove_folder(self._waiting / name)

    def publish(self) -> RunSummary:
        """Another trainer's checkpoints are shown as those of instruction tuning."""
        tuning = next(stage for stage in TRAINING_STAGES.values() if stage.chat_tuned)
        steps = {
            found.folder: found.step
            for found in numbered_checkpoints(self.out)
            if (manifest := read_manifest(found.folder)) and manifest.inputs["watch"] == self._record.key
        }
        ranking = rank(steps, self._record.best_by)
        best = ranking.best(steps)
        models = [
            EvaluatedModel(
                name=folder.name,
                stage=tuning.name,
                step=step,
                results=f"{folder.name}/{REPORTED}",
                score=ranking.scores.get(folder / REPORTED),
                validation_score=ranking.scores.get(folder / VALIDATION),
                best=folder == best,
            )
            for folder, step in steps.items()
        ]
        summary = RunSummary(
            name=self.out.name,
            finished=not numbered_checkpoints(self._waiting),
            config={"eval": self._record.eval},
            stages={tuning.name: tuning.title},
            curves={},
            models=models,
            final=models[-1].name if models else None,
            final_model=None,
            data_card=None,
            manifests={},
            best_by=self._record.best_by,
        )
        if models:
            save_summary(summary, self.out / RUN_SUMMARY_FILE)
            write_missing_report(self.out)
        return summary
