"""What a run keeps when the package is upgraded, so that no upgrade trains it again."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from touchstone_core.errors import UserError
from touchstone_core.progress import warn
from touchstone_core.store.manifest import MANIFEST_FILE
from touchstone_core.store.stored import Stored
from touchstone_core.training.checkpoints import has_checkpoints
from touchstone_pipeline.packaged import LATEST_EDITION, say_newer
from touchstone_pipeline.run.folder import RUN_FILE, Run, is_study, stages_folder
from touchstone_pipeline.run.graph import Stage
from touchstone_pipeline.stages.registry import STAGE_TYPES, TRAINING_STAGES

_VERSIONS_FILE = "versions.json"


class Versions(Stored):
    """What a run or a study began with, or took at its last `--upgrade`. The defaults are release 0.1.0's."""

    FORMAT = "touchstone-versions"

    edition: int = 1
    # By stage; 1 where absent.
    revisions: dict[str, int] = {}

    @classmethod
    def latest(cls) -> Self:
        return cls(
            edition=LATEST_EDITION, revisions={name: each.revision for name, each in STAGE_TYPES.items()}
        )

    @classmethod
    def of(cls, home: Path, *, upgrade: bool = False) -> Self:
        if (home / _VERSIONS_FILE).is_file():
            kept = cls.load(home / _VERSIONS_FILE)
        else:
            begun = stages_folder(home).is_dir() or (home / RUN_FILE).is_file() or is_study(home)
            kept = cls() if begun else cls.latest()
        ahead = (kept.revisions.get(name, 1) > each.revision for name, each in STAGE_TYPES.items())
        if kept.edition > LATEST_EDITION or any(ahead):
            raise UserError(f"{home} was begun by a later release. Upgrade touchstone-gpt.")
        return cls.latest() if upgrade else kept

    def keep_in(self, home: Path) -> None:
        file = home / _VERSIONS_FILE
        if not file.is_file() or self.load(file) != self:
            self.save(file)

    def choose(self, candidates: Sequence[Stage], home: Path, before: Run | None, queued: bool) -> Stage:
        """The oldest candidate under whose key the run has work or `queued` jobs. Else the last, today's."""

        def has_work(stage: Stage) -> bool:
            folder = stages_folder(home) / stage.id
            if (folder / MANIFEST_FILE).is_file() or has_checkpoints(folder):
                return True
            if not before or stage.name not in before.stages or before.stages[stage.name].key != stage.key:
                return False
            # Its folder may have been deleted for the space, while training that rests on it stands.
            return queued or bool(_trained_on(before, stage.name))

        oldest = self.revisions.get(candidates[0].name, 1)
        kept = (stage for stage in candidates[:-1] if stage.revision >= oldest and has_work(stage))
        return next(kept, candidates[-1])


def _trained_on(run: Run, name: str) -> list[str]:
    """The training stages that have begun, and whose result `name` decides."""
    decided = {name}
    for stage in run.stages.values():
        if decided & stage.inputs["stages"].keys():
            decided.add(stage.name)
    trained = (each for each in TRAINING_STAGES if each in decided - {name})
    return [each for each in trained if run.finished(each) or has_checkpoints(run.path(each))]


def announce_revisions(runs: Sequence[Run], versions: Versions) -> None:
    for name, latest in STAGE_TYPES.items():
        having = [run for run in runs if name in run.stages]
        used = {run.stages[name].revision for run in having}
        if len(used) > 1:
            warn(
                f"The study's runs use revisions {min(used)} and {max(used)} of stage {name}, so they "
                "differ by more than their settings. --upgrade gives them all the same."
            )
        elif used and (revision := used.pop()) < latest.revision:
            say_newer(f"{name} stage (it {'; it '.join(latest.revisions[revision - 1 :])})")
        elif versions.revisions.get(name, 1) < latest.revision and not all(
            run.finished(name) for run in having
        ):
            warn(
                f"Stage {name} is still to be made, so it takes a newer revision: it {latest.revisions[-1]}."
            )


def check_remaking(run: Run, name: str) -> None:
    """Only today's revision can be made. Under an older key, its output may differ from the first."""
    latest, revision = STAGE_TYPES[name], run.stages[name].revision
    if revision >= latest.revision or name in TRAINING_STAGES:
        return
    if unfinished := [each for each in _trained_on(run, name) if not run.finished(each)]:
        raise UserError(
            f"Stage {unfinished[0]} began on revision {revision} of stage {name}, which is gone from "
            f"{run.path(name)} and which this release cannot make. Restore it, or train anew with --upgrade "
            "--restart."
        )
    warn(f"Stage {name} was planned at revision {revision}, and is made by revision {latest.revision}.")
