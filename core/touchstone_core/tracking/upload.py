"""Upload what was logged offline, or could not be sent at the time."""

import subprocess
import sys
from pathlib import Path

from touchstone_core.errors import TouchstoneError, UserError, require_extra
from touchstone_core.store.locking import Busy, exclusive
from touchstone_core.tracking.history import FILE_HEADER_BYTES, parts
from touchstone_core.tracking.request import notes_folder, wandb_environment, wandb_folder


def upload(folder: Path, project: str | None = None, entity: str | None = None) -> dict[str, int]:
    """Upload the run in `folder`, or each run of a study there. Returns counts of W&B's files."""
    require_extra("wandb", "Uploading to W&B", "wandb")
    found = (
        notes.parents[1] for depth in range(4) for notes in folder.glob("*/" * depth + "wandb/touchstone")
    )
    runs = sorted({run.resolve() for run in found})
    if not runs:
        raise UserError(f"{folder} holds no W&B files. Name the --out folder of a run that logged to W&B.")
    options = [f"--{name}={value}" for name, value in (("project", project), ("entity", entity)) if value]
    counts = {"uploaded": 0, "uploaded_before": 0, "in_use": 0}
    for run in runs:
        waiting = [part for part in parts(run) if not _is_uploaded(part)]
        closed = [part for part in waiting if not _is_in_use(run, part)]
        # A process that was killed early leaves a file without records, so there is nothing to upload.
        ready = [part for part in closed if part.stat().st_size > FILE_HEADER_BYTES]
        counts["uploaded_before"] += len(parts(run)) - len(waiting)
        counts["in_use"] += len(waiting) - len(closed)
        counts["uploaded"] += len(ready)
        if ready:
            _sync(run, ready, options)
    return counts


def _is_uploaded(part: Path) -> bool:
    return part.with_suffix(".wandb.synced").exists()


def _is_in_use(run: Path, part: Path) -> bool:
    """W&B would mark a file as uploaded although more is still to be written to it."""
    run_id = part.stem.removeprefix("run-")
    try:
        with exclusive(notes_folder(run), run_id):
            return False
    except Busy:
        return part == max(parts(run, run_id), key=lambda each: each.stat().st_mtime_ns)


def _sync(run: Path, ready: list[Path], options: list[str]) -> None:
    command = [sys.executable, "-m", "wandb", "sync", "--include-online", *options, *map(str, ready)]
    environment = wandb_environment(run, "online")
    subprocess.run(command, stdout=2, env=environment, cwd=notes_folder(run), check=False)
    # W&B's exit code is 0 even when an upload fails.
    if left := [part for part in ready if not _is_uploaded(part)]:
        raise TouchstoneError(
            f"{len(left)} of {len(ready)} files in {wandb_folder(run)} were not uploaded; W&B's reason is "
            "above. Check the network and `wandb login`, then run this again. Nothing is lost."
        )
