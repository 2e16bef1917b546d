"""What the pipeline calls. Any failure here is a warning."""

import json
import os
import shlex
import subprocess
import sys
import threading
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import xxhash

from touchstone_core.processes import child_process, last_error
from touchstone_core.progress import warn
from touchstone_core.secrets import holds_secret
from touchstone_core.store.atomic import write_text
from touchstone_core.store.locking import exclusive
from touchstone_core.tracking.request import Evaluation, Request, log_stamp, notes_folder, wandb_environment
from touchstone_core.tracking.settings import WandbSettings

# How long W&B may wait for its server, and how long we wait for W&B once there is no more to send.
NETWORK_SECONDS = 30.0
PATIENCE_SECONDS = 120.0

ColumnsAndRows = tuple[Sequence[str], Iterable[Sequence[Any]]]


@contextmanager
def follow_training(
    settings: WandbSettings,
    run_folder: Path,
    group: str,
    stage_name: str,
    stage_folder: Path,
    config: Mapping[str, Any],
) -> Iterator[None]:
    """While the block runs, forward what `run_folder` has not yet had of the stage's training log.

    Calls with the same names and `config` continue the same curves.
    """

    def follow() -> None:
        with _only_warning(stage_name):
            plain = _without_secrets(json.loads(json.dumps(config, default=str)))
            request = _request(settings, run_folder, group, stage_name, plain)
            request.stage_folder = Path(os.path.relpath(stage_folder.resolve(), run_folder.resolve()))
            while not has_news(request) and not ended.wait(0.5):
                pass
            if has_news(request):
                _send(request, ended)

    ended = threading.Event()
    follower = threading.Thread(target=follow, name="wandb", daemon=True)
    if _wanted(settings):
        follower.start()
    try:
        yield
    finally:
        ended.set()
        if follower.is_alive():
            follower.join(2.5 * PATIENCE_SECONDS)


def log_evaluation(
    settings: WandbSettings,
    run_folder: Path,
    group: str,
    name: str,
    checkpoint_step: int,
    scores: Mapping[str, float],
    tables: Mapping[str, ColumnsAndRows] | None = None,
) -> bool:
    """Add one checkpoint to the series `name`, in any order and from any process. True if it is stored."""
    if not _wanted(settings):
        return False
    with _only_warning(f"the scores of {name}"):
        request = _request(settings, run_folder, group, f"eval-{name}", {})
        listed = {
            key: (list(header), list(map(list, rows))) for key, (header, rows) in (tables or {}).items()
        }
        request.evaluations = [Evaluation(step=checkpoint_step, scores=dict(scores), tables=listed)]
        return _send(request)
    return False


def _wanted(settings: WandbSettings) -> bool:
    return settings.mode != "disabled" and _is_installed()


@cache
def _is_installed() -> bool:
    # A folder named wandb in the working directory passes for a package, but has no origin.
    spec = find_spec("wandb")
    if not (spec and spec.origin):
        warn("Nothing is logged to W&B. Install the 'wandb' extra, or set wandb.mode to disabled.")
    return bool(spec and spec.origin)


@contextmanager
def _only_warning(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        warn(f"W&B did not get {what}: {error}")


def _without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_secrets(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_secrets(item) for item in value]
    return "(hidden)" if isinstance(value, str) and holds_secret(value) else value


def _request(
    settings: WandbSettings, run_folder: Path, group: str, name: str, config: dict[str, Any]
) -> Request:
    """The id holds a random seed of the run folder: W&B must not join two runs that share a name."""
    seed = notes_folder(run_folder) / "seed"
    with exclusive(seed.parent, "seed", wait=True):
        if not seed.exists():
            write_text(seed, uuid.uuid4().hex)
    identity = json.dumps(
        [seed.read_text(), settings.entity, settings.project, group, name, config], sort_keys=True
    )
    return Request(
        settings=settings,
        run_folder=run_folder.absolute(),
        run_id=xxhash.xxh64_hexdigest(identity.encode()),
        group=group,
        name=name,
        config=config,
        network_seconds=NETWORK_SECONDS,
    )


def has_news(request: Request) -> bool:
    """Whether the training log changed since it was last sent. If not, W&B's slow start is skipped."""
    assert request.stage_folder
    mark = request.file("forwarded")
    return log_stamp(request.run_folder / request.stage_folder) not in (
        "",
        mark.exists() and mark.read_text(),
    )


def _send(request: Request, ended: threading.Event | None = None) -> bool:
    """Try as asked, then offline. The second try reads what the first has stored, and adds the rest."""
    with exclusive(notes_folder(request.run_folder), request.run_id, wait=True):
        problem = run_sender(request, request.settings.mode, ended)
        if problem and request.settings.mode == "online":
            warn(
                f"W&B did not take {request.name} ({problem}). It is logged offline; "
                f"upload it later with: touchstone sync {shlex.quote(str(request.run_folder))}"
            )
        if problem and (problem := run_sender(request, "offline", ended)):
            warn(f"W&B did not get all of {request.name}: {problem}. Log: {request.file('log')}")
    return not problem


def _store(request: Request) -> None:
    write_text(request.file("json"), json.dumps(request.model_dump(), default=str))


def run_sender(request: Request, mode: str, ended: threading.Event | None = None) -> str | None:
    """Follows training until `ended`, if that is given. Returns what went wrong, if anything did."""
    request.file("stop").unlink(missing_ok=True)
    _store(request)
    command = [sys.executable, "-m", "touchstone_core.tracking.sender", str(request.file("json"))]
    try:
        with child_process(
            command, request.file("log"), wandb_environment(request.run_folder, mode)
        ) as sender:
            while ended and sender.poll() is None and not ended.wait(0.5):
                pass
            request.file("stop").touch()
            code = sender.wait(PATIENCE_SECONDS * max(1, len(request.evaluations)))
    except subprocess.TimeoutExpired:
        return f"it hung for {PATIENCE_SECONDS:.0f} s"
    finally:
        # A training request stays, so that `sync` can log the last steps of a job that was killed.
        if not request.stage_folder:
            request.file("json").unlink(missing_ok=True)
    return last_error(request.file("log")) if code else None
