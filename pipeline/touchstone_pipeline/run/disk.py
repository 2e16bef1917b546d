"""What takes the space in a run's or a study's folder, and which of it can go."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from touchstone_core.formats.summaries import STUDY_SUMMARY_FILE
from touchstone_core.store.atomic import remove_folder
from touchstone_core.store.manifest import MANIFEST_FILE
from touchstone_core.training.checkpoints import complete_checkpoints
from touchstone_pipeline.run.folder import RUN_FILE, Run, is_study, stages_folder
from touchstone_pipeline.run.outputs import COPIES, EARLIER_MODELS
from touchstone_pipeline.stages.base_model import UNCONVERTED
from touchstone_pipeline.stages.record import BASE_MODEL
from touchstone_pipeline.stages.registry import STAGE_TYPES, TRAINING_STAGES


class Need(Enum):
    IN_USE = "in use"
    # It cost GPU time or may hold the user's own changes, so it goes only on request.
    EARLIER = "earlier"
    NONE = "none"


@dataclass(frozen=True)
class DiskUsage:
    path: Path
    holds: str
    need: Need
    size: int
    # The files to delete, where that is not all of `path`.
    parts: tuple[Path, ...] | None = None

    def remove(self) -> None:
        for path in (self.path,) if self.parts is None else self.parts:
            remove_folder(path) if path.is_dir() else path.unlink(missing_ok=True)


def survey(home: Path) -> list[DiskUsage]:
    """Hard-linked files count once, with the first that holds them. What is in use comes first."""
    runs = _all_runs(home)
    used = {run.path(name) for run in runs for name in run.stages}
    folders = sorted(stages_folder(home).glob("[!.]*"))
    earlier = [folder for folder in folders if folder not in used]
    counted: set[tuple[int, int]] = set()

    def usage(path: Path, holds: str, need: Need, parts: list[Path] | None = None) -> DiskUsage:
        size = sum(_new_bytes(part, counted) for part in ([path] if parts is None else parts))
        return DiskUsage(path, holds, need, size, None if parts is None else tuple(parts))

    # Counted before their stages, so that a stage's size is what stays of it.
    spare = [
        usage(folder, "optimizer states of finished training", Need.NONE, files)
        for folder in folders
        if (files := _optimizer_files(folder))
    ]
    spare += [usage(cache, "a cache", Need.NONE) for folder in folders if (cache := _cache(folder))]
    if cut_short := sorted(stages_folder(home).rglob(".*.partial")):
        spare.append(usage(stages_folder(home), "writes that were cut short", Need.NONE, cut_short))
    # Earlier training can be taken up again only with the data that it was made from.
    trained = any(_name(folder) in TRAINING_STAGES for folder in earlier)
    return [
        *(usage(folder, _contents(folder), Need.IN_USE) for folder in folders if folder in used),
        *(
            usage(folder, _contents(folder), Need.EARLIER if trained or not _is_data(folder) else Need.NONE)
            for folder in earlier
        ),
        *(
            usage(copies, "what a copy made of links", Need.EARLIER)
            for run in runs
            if (copies := run.folder / COPIES).is_dir()
        ),
        *spare,
        *(
            usage(file.parent, "a study, which is cleaned by its own name", Need.IN_USE)
            for file in home.glob(f"*/{STUDY_SUMMARY_FILE}")
        ),
        usage(home, "all else, such as reports, logs and a teacher's replies", Need.IN_USE),
    ]


def remove_dead_links(home: Path) -> None:
    for run in _all_runs(home):
        for path in (run.folder / EARLIER_MODELS).glob("*"):
            if not path.exists():
                path.unlink()


def _all_runs(home: Path) -> list[Run]:
    """Every run in the folder, including the arms that a study no longer lists."""
    if not is_study(home):
        return [Run.open(home)]
    return [Run.open(file.parent) for file in home.glob(f"arms/*/*/{RUN_FILE}")]


def _name(folder: Path) -> str:
    return folder.name.rpartition("-")[0]


def _is_data(folder: Path) -> bool:
    stage = STAGE_TYPES.get(_name(folder))
    return bool(stage and not _holds_model(folder) and stage.name not in TRAINING_STAGES)


def _holds_model(folder: Path) -> bool:
    """The copy of a base model counts: the run that it came from may have deleted its own."""
    return any((folder / name).is_dir() for name in ("model", UNCONVERTED))


def _contents(folder: Path) -> str:
    if _name(folder) == BASE_MODEL and _holds_model(folder):
        return "the base model"
    parts = ["a finished model"] if _holds_model(folder) else []
    if steps := [f"{checkpoint.step:,}" for checkpoint in complete_checkpoints(folder)]:
        parts.append(f"checkpoints at {', '.join(steps)}")
    return "; ".join(parts) or ("data" if _name(folder) in STAGE_TYPES else "replies and scores")


def _cache(folder: Path) -> Path | None:
    stage = STAGE_TYPES.get(_name(folder))
    cache = folder / stage.cache if stage and stage.cache else None
    return cache if cache and cache.is_dir() and (folder / MANIFEST_FILE).is_file() else None


def _optimizer_files(folder: Path) -> list[Path]:
    finished = _name(folder) in TRAINING_STAGES and (folder / MANIFEST_FILE).is_file()
    checkpoints = complete_checkpoints(folder) if finished else []
    return [file for checkpoint in checkpoints for file in checkpoint.optimizer_files()]


def _new_bytes(path: Path, counted: set[tuple[int, int]]) -> int:
    total = 0
    for file in _files(path):
        status = file.lstat()
        if (status.st_dev, status.st_ino) not in counted:
            counted.add((status.st_dev, status.st_ino))
            total += status.st_size
    return total


def _files(path: Path) -> Iterator[Path]:
    if path.is_dir() and not path.is_symlink():
        for child in path.iterdir():
            yield from _files(child)
    else:
        yield path
