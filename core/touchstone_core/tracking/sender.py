"""The process that logs to W&B. It sends what the run's files do not hold yet."""

import json
import os
import re
import sys
import time
from pathlib import Path
from typing import Any

import wandb
import xxhash

from touchstone_core.store.atomic import write_text
from touchstone_core.tracking.parts import first_failure, parts, stored_rows, uploaded_mark
from touchstone_core.tracking.request import CHECKPOINT_AXIS, Request, log_stamp, server_id
from touchstone_core.training.log import StepRecord, read_log

_TRAINING_AXIS = "step"
_DIGEST = "evaluation_digest"


class _Run:
    """One more part of a W&B run. It starts at the first row, so that no part is empty."""

    def __init__(self, request: Request, axis: str, job_type: str) -> None:
        self._request, self._axis, self._job_type = request, axis, job_type
        self._run: Any = None
        # For each name, the last point on the axis that has it.
        self.reached: dict[str, int] = {}
        self.digests: dict[int, str | None] = {}
        rows = (row for part in parts(request.run_folder, request.run_id) for row in stored_rows(part))
        for row in sorted(rows, key=lambda row: row["_timestamp"]):
            self._note(row)

    def log(self, row: dict[str, Any]) -> None:
        self._run = self._run or self._start()
        # W&B drops a row whose own step is not above the last, so our axis is an ordinary value.
        self._run.log(row)
        self._note(row)

    def finish(self) -> None:
        if self._run:
            online, part = not self._run.offline, Path(self._run.settings.sync_file)
            self._run.finish()
            if online:
                if failure := first_failure(part.parent.glob("logs/debug-internal.log")):
                    raise ConnectionError(failure)
                uploaded_mark(part).touch()

    def _note(self, row: dict[str, Any]) -> None:
        self.reached |= dict.fromkeys(row, row[self._axis])
        if _DIGEST in row:
            self.digests[row[self._axis]] = row[_DIGEST]

    def _start(self) -> Any:
        request = self._request
        settings = wandb.Settings(
            init_timeout=request.network_seconds,
            finish_timeout=request.network_seconds,
            finish_timeout_raises=True,
            console="off",
            silent=True,
            symlink=False,
            disable_git=True,
            disable_job_creation=True,
            x_disable_meta=True,
            x_save_requirements=False,
            # The load on the machine is of interest only while it trains.
            x_disable_stats=request.file("stop").exists(),
        )
        run = wandb.init(
            id=server_id(request.run_folder, request.run_id),
            resume="allow",
            project=request.settings.project,
            entity=request.settings.entity,
            group=request.group,
            name=f"{request.group}/{request.name}",
            job_type=self._job_type,
            config=request.config,
            settings=settings,
        )
        run.define_metric(self._axis, hidden=True)
        run.define_metric("*", step_metric=self._axis)
        return run


def _follow(request: Request, stage_folder: Path) -> None:
    run = _Run(request, _TRAINING_AXIS, "train")
    stamp, ended, next_read = "", False, 0.0
    while not ended:
        ended = request.file("stop").exists()
        started = time.monotonic()
        if (ended or started >= next_read) and (current := log_stamp(stage_folder)) != stamp:
            stamp, records = current, read_log(stage_folder)[1]
            # Weeks of training make a long log; reading it must stay a small share of one core.
            next_read = started + 50 * (time.monotonic() - started)
            for record in records:
                # After a crash the steps since the last checkpoint are trained, and logged, a second time.
                named = _also_sortable(_metrics(record))
                new = {key: named[key] for key in named if run.reached.get(key, -1) < record.step}
                if new:
                    run.log({_TRAINING_AXIS: record.step, **new})
        time.sleep(0 if ended else 0.3)
    run.finish()
    write_text(request.file("forwarded"), stamp)


def _metrics(record: StepRecord) -> dict[str, float]:
    values = record.model_dump(exclude_none=True, exclude={"step", "validation_loss_by_source"})
    sources = record.validation_loss_by_source or {}
    return {
        **{"validation/loss" if key == "validation_loss" else f"train/{key}": values[key] for key in values},
        **{f"validation/loss/{source}": loss for source, loss in sources.items()},
    }


def _also_sortable(values: dict[str, float]) -> dict[str, float]:
    """W&B may not sort or filter by a name with a space, `-`, `:` or the like, so it gets a second one."""

    def plain(found: re.Match[str]) -> str:
        return "_" if found[0].isascii() else f"u{ord(found[0]):04x}"

    return {re.sub(r"[^A-Za-z0-9_/]", plain, name): value for name, value in values.items()} | values


def _log_evaluations(request: Request) -> None:
    run = _Run(request, CHECKPOINT_AXIS, "eval")
    for each in request.evaluations:
        digest = xxhash.xxh64_hexdigest(json.dumps([each.scores, each.tables], sort_keys=True).encode())
        if run.digests.get(each.step) != digest:
            scores = _also_sortable({f"eval/{key}": score for key, score in each.scores.items()})
            tables = {
                f"tables/{key}": wandb.Table(
                    columns, [[*map(_cell, row)] for row in rows], allow_mixed_types=True
                )
                for key, (columns, rows) in each.tables.items()
            }
            run.log({CHECKPOINT_AXIS: each.step, _DIGEST: digest, **scores, **tables})
    run.finish()


def _cell(value: Any) -> Any:
    """Models emit lone surrogates now and then, which W&B cannot store."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def main() -> None:
    request = Request.model_validate(json.loads(Path(sys.argv[1]).read_bytes()))
    # W&B takes settings and config defaults from files in the working directory.
    os.chdir(request.file("json").parent)
    if request.stage_folder:
        _follow(request, request.run_folder / request.stage_folder)
    else:
        _log_evaluations(request)


if __name__ == "__main__":
    main()
