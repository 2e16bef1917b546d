"""`touchstone sync`: upload what was logged offline, or could not be sent at the time."""

import json
import secrets
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from touchstone_core.errors import TouchstoneError, UserError, require_extra
from touchstone_core.progress import say, warn
from touchstone_core.store.atomic import write_text
from touchstone_core.store.locking import Busy, exclusive
from touchstone_core.tracking.client import has_news, run_sender
from touchstone_core.tracking.parts import (
    first_failure,
    parts,
    run_record,
    stored_rows,
    uploaded_mark,
    whole_records,
)
from touchstone_core.tracking.request import (
    CHECKPOINT_AXIS,
    Evaluation,
    Request,
    notes_folder,
    server_id,
    wandb_environment,
)
from touchstone_core.tracking.settings import WandbSettings

# Left to itself, W&B tries again for a quarter of an hour without a word.
RETRIES = 4


class _NotUploaded(Exception):
    @property
    def deleted(self) -> bool:
        return "HTTP 409" in str(self) and str(self).startswith("runupserter")

    @property
    def concerns_all(self) -> bool:
        """The server or the login is at fault, so other runs would only wait for the same answer."""
        return not self.deleted and not str(self).startswith(("file", "sender", "runfiles", "runreader"))


def upload(
    folder: Path,
    project: str | None = None,
    entity: str | None = None,
    *,
    again: bool = False,
    new_ids: bool = False,
) -> dict[str, int]:
    """Upload the run in `folder`, or each run of a study there. Returns counts of W&B's files."""
    require_extra("wandb", "Uploading to W&B", "wandb")
    found = (
        notes.parents[1] for depth in range(4) for notes in folder.glob("*/" * depth + "wandb/touchstone")
    )
    runs = sorted({run.resolve() for run in found})
    if not runs:
        raise UserError(f"{folder} holds no W&B files. Name the --out folder of a run that logged to W&B.")
    options = [f"--{name}={value}" for name, value in (("project", project), ("entity", entity)) if value]
    uploader, failures = _Uploader(options, again, new_ids), []
    for run, run_id in ((each, id) for each in runs for id in _run_ids(each)):
        try:
            uploader.upload(run, run_id)
        except _NotUploaded as failure:
            warn(f"W&B did not take the run {server_id(run, run_id)} of {run}: {failure}")
            failures.append(failure)
            if failure.concerns_all:
                break
    if failures:
        cure = (
            "W&B answers 409 for a run that was deleted there, whose id is spent. Add --new-ids."
            if failures[-1].deleted
            else "Check the network, `wandb login` and your access to the project, then run this again."
        )
        raise TouchstoneError(
            f"Some files were not uploaded, and {uploader.counts['uploaded']} were. {cure} Nothing is lost."
        )
    return {name: uploader.counts[name] for name in ("uploaded", "uploaded_before", "in_use")}


def _run_ids(run: Path) -> list[str]:
    logged = {part.stem.split("-")[1] for part in parts(run)}
    return sorted(logged | {request.stem for request in notes_folder(run).glob("*.json")})


@dataclass
class _Uploader:
    options: list[str]
    again: bool
    new_ids: bool
    counts: Counter[str] = field(default_factory=Counter)

    def upload(self, run: Path, run_id: str) -> None:
        with exclusive(notes_folder(run), "sync", wait=True), ExitStack() as held:
            try:
                held.enter_context(exclusive(notes_folder(run), run_id))
            except Busy:
                # A job is writing the last part. Online, it would overwrite rows sent beside its own.
                written = parts(run, run_id)
                closed = written[:-1] if written and written[-1].parent.name.startswith("offline-") else []
                self.counts["in_use"] += len(written) - len(closed)
                self._send(run, run_id, closed)
                return
            _catch_up(run, run_id)
            try:
                self._send(run, run_id, parts(run, run_id))
            except _NotUploaded as failure:
                if not (failure.deleted and self.new_ids):
                    raise
                for part in parts(run, run_id):
                    uploaded_mark(part).unlink(missing_ok=True)
                write_text(notes_folder(run) / f"{run_id}.id", f"{run_id}-{secrets.token_hex(3)}")
                self._send(run, run_id, parts(run, run_id))

    def _send(self, run: Path, run_id: str, closed: list[Path]) -> None:
        closed = [part for part in closed if run_record(part)]
        waiting = [part for part in closed if self.again or not uploaded_mark(part).exists()]
        self.counts["uploaded_before"] += len(closed) - len(waiting)
        if not waiting:
            return
        record = run_record(waiting[0])
        for batch in [waiting] if record.job_type == "eval" else [[part] for part in waiting]:
            say(f"Uploading {record.display_name}, from {batch[0].parent.name}.")
            # W&B gets a copy, since it marks a file as uploaded even when the server refused it.
            with TemporaryDirectory() as name:
                scratch = Path(name)
                if record.job_type == "eval":
                    copies = _logged_anew(batch, scratch)
                else:
                    (scratch / "files").mkdir()
                    copies = [scratch / batch[0].name]
                    copies[0].write_bytes(whole_records(batch[0]))
                for copy in copies:
                    _sync(copy, scratch, [f"--id={server_id(run, run_id)}", *self.options])
            for part in batch:
                uploaded_mark(part).touch()
            self.counts["uploaded"] += len(batch)


def _catch_up(run: Path, run_id: str) -> None:
    """Log the steps that a killed job trained and W&B's file did not get."""
    stored = notes_folder(run) / f"{run_id}.json"
    if stored.is_file():
        request = Request.model_validate(json.loads(stored.read_bytes()) | {"run_folder": run})
        if request.stage_folder and has_news(request) and (problem := run_sender(request, "offline")):
            raise _NotUploaded(problem)


def _logged_anew(evaluations: list[Path], scratch: Path) -> list[Path]:
    """Log again in `scratch`: parts name tables by absolute path, and W&B deletes them even on failure."""
    record = run_record(evaluations[0])
    request = Request(
        settings=WandbSettings(project=record.project, entity=record.entity or None),
        run_folder=scratch,
        run_id=record.run_id,
        group=record.run_group,
        name=record.display_name.removeprefix(f"{record.run_group}/"),
    )
    for part in evaluations:
        for row in stored_rows(part):
            scores = {key.removeprefix("eval/"): row[key] for key in row if key.startswith("eval/")}
            evaluation = Evaluation(step=row[CHECKPOINT_AXIS], scores=scores)
            for key in (key for key in row if key.startswith("tables/") and key.endswith(".path")):
                table = json.loads((part.parent / "files" / row[key]).read_bytes())
                evaluation.tables[key[len("tables/") : -len(".path")]] = (table["columns"], table["data"])
            request.evaluations.append(evaluation)
    if problem := run_sender(request, "offline"):
        raise _NotUploaded(problem)
    return parts(scratch)


def _sync(part: Path, scratch: Path, options: list[str]) -> None:
    limits = {
        f"WANDB__{channel}_RETRY_{name}": str(value)
        for channel in ("GRAPHQL", "FILE_STREAM", "FILE_TRANSFER")
        for name, value in (("MAX", RETRIES), ("WAIT_MAX_SECONDS", RETRIES))
    }
    done = subprocess.run(
        [sys.executable, "-m", "wandb", "sync", "--include-online", *options, str(part)],
        env=wandb_environment(scratch, "online") | limits,
        cwd=scratch,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    said = done.stderr.strip().splitlines() or ["W&B gave no reason"]
    if failure := first_failure(scratch.glob("wandb/logs/debug-sync*.log")):
        raise _NotUploaded(failure)
    if not uploaded_mark(part).exists():
        raise _NotUploaded(said[-1])
    for line in said:
        if "View run" in line:
            say(line[line.index("View run") :])
