"""An ablation study: a base config, arms that change some of its keys, and seeds."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from touchstone_core.errors import UserError, did_you_mean
from touchstone_core.formats.summaries import STUDY_SUMMARY_FILE, Arm, StudySummary
from touchstone_core.overrides import parse_overrides
from touchstone_core.settings import Settings
from touchstone_core.store.locking import exclusive
from touchstone_pipeline.checkpoint_eval.models import last_model
from touchstone_pipeline.checkpoint_eval.ranking import REPORTED
from touchstone_pipeline.config.files import changed_recipe, find_config, read_config
from touchstone_pipeline.config.recipe import Recipe
from touchstone_pipeline.packaged import LATEST_EDITION
from touchstone_pipeline.run.folder import Run, trial_folder
from touchstone_pipeline.run.outputs import save_summary, write_missing_report

FolderName = Annotated[str, Field(pattern=r"^\w[\w.=+-]*$")]


class Study(Settings):
    name: FolderName
    """Names the study's default folder. By default, the file's name."""
    base: str
    """The config that every arm starts from: a built-in name, or a file relative to the study's."""
    set: dict[str, Any] = {}
    """Dotted config keys that all arms share."""
    arms: dict[FolderName, dict[str, Any] | None] = {}
    """Each arm's name, with the dotted config keys that it sets."""
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    """Dotted config keys with their values. Every combination is an arm, within each of `arms`."""
    baseline: str | None = None
    """The arm that the others are compared with. By default, the first."""
    seeds: list[int] = Field([0], min_length=1)
    """Each arm runs once with each."""

    @model_validator(mode="after")
    def _has_arms_to_compare(self) -> Self:
        arms = self.all_arms()
        if len(arms) < 2:
            raise ValueError("a study needs at least two arms, from `arms` or `grid`.")
        if self.baseline is not None and self.baseline not in arms:
            raise ValueError(f"no arm is named '{self.baseline}'. {did_you_mean(self.baseline, list(arms))}")
        if len(self.seeds) != len({*self.seeds}):
            raise ValueError("a seed is listed twice, which would hide the spread between seeds.")
        if any("seed" in changes for changes in (self.set, *arms.values())):
            raise ValueError("list the seeds under `seeds`, not as a config key.")
        return self

    def all_arms(self) -> dict[str, dict[str, Any]]:
        arms: dict[str, dict[str, Any]] = {}
        for (name, changes), values in product((self.arms or {"": {}}).items(), product(*self.grid.values())):
            point = dict(zip(self.grid, values, strict=True))
            words = [name, *(f"{key.rpartition('.')[2]}={_word(value)}" for key, value in point.items())]
            title = "+".join(filter(None, words))
            if title in arms:
                raise ValueError(f"two arms would be named '{title}'. Name them under `arms`.")
            arms[title] = (changes or {}) | point
        return arms


def _word(value: Any) -> str:
    return re.sub(r"[^\w.+-]+", "_", str(value)).strip("_") or "none"


@dataclass(frozen=True)
class Trial:
    """One arm with one seed."""

    arm: str
    seed: int
    recipe: Recipe

    def folder(self, study: Path) -> Path:
        return trial_folder(study, self.arm, self.seed)


def load_study(
    name: str, overrides: Sequence[str], base: str | None, seeds: Sequence[int], edition: int = LATEST_EDITION
) -> tuple[Study, list[Trial]]:
    """`overrides` change the base config; an arm's own keys win over them."""
    file = find_config(name, "ablations", edition=edition)
    values = read_config(file, "ablations", edition)
    study = Study.checked(values | ({"seeds": list(seeds)} if seeds else {}), f"Study {file.name}")
    config = find_config(base or study.base, "recipes", Path() if base else file.parent, edition)
    shared = [*study.set.items(), *parse_overrides(overrides)]
    trials = []
    for (arm, changes), seed in product(study.all_arms().items(), study.seeds):
        own = {**changes, "seed": seed, "name": f"{study.name}-{arm}-seed-{seed}"}
        trials.append(
            Trial(arm, seed, changed_recipe(config, [*shared, *own.items()], f"Arm {arm}", edition))
        )
    return study, trials


def check_arms_differ(trials: Sequence[Trial], runs: Sequence[Run]) -> None:
    """Two arms with one result would be tabulated as a finding of no difference."""
    seen: dict[tuple[int, str], str] = {}
    for trial, run in zip(trials, runs, strict=True):
        last_evaluation = list(run.stages.values())[-1]
        twin = seen.setdefault((trial.seed, last_evaluation.key), trial.arm)
        if twin != trial.arm:
            raise UserError(
                f"Arms {twin} and {trial.arm} would give the very same result: the keys that they set are "
                "equal, belong to a stage that is off, or change only how the work is done."
            )


def record_study(study: Study, folder: Path) -> None:
    arms = [
        Arm(name=name, changes=changes, results=dict.fromkeys(study.seeds))
        for name, changes in study.all_arms().items()
    ]
    summary = StudySummary(name=study.name, baseline=study.baseline or arms[0].name, arms=arms)
    with exclusive(folder, "publish-lock", wait=True):
        save_summary(_with_results(summary, folder), folder / STUDY_SUMMARY_FILE)


def publish_study(folder: Path) -> None:
    file = folder / STUDY_SUMMARY_FILE
    with exclusive(folder, "publish-lock", wait=True):
        save_summary(_with_results(StudySummary.load(file), folder), file)
    write_missing_report(folder)


def _with_results(summary: StudySummary, folder: Path) -> StudySummary:
    for arm in summary.arms:
        for seed in arm.results:
            final = last_model(Run.open(trial_folder(folder, arm.name, seed)))
            done = final and final.evaluated
            arm.results[seed] = (
                os.path.relpath(final.folder / REPORTED, folder.resolve()) if final and done else None
            )
    return summary
