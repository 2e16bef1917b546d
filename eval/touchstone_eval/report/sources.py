"""Finds out what each folder is, and which models a report shows and compares."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.formats.corpus import DATA_CARD_FILE, DataCard
from touchstone_core.formats.summaries import (
    RUN_SUMMARY_FILE,
    STUDY_SUMMARY_FILE,
    EvaluatedModel,
    RunSummary,
    StudySummary,
)
from touchstone_core.progress import listed, warn
from touchstone_eval.benchmarks import TASKS
from touchstone_eval.replies import REPLIES_FILE
from touchstone_eval.results import RESULTS_FILE, Results, load_results, load_scored
from touchstone_eval.statistics.averages import averages
from touchstone_eval.statistics.pairing import Pairing, pair_rows

_LONGEST_NAME = 30
_REPORTABLE_FILES = (STUDY_SUMMARY_FILE, RUN_SUMMARY_FILE, RESULTS_FILE, DATA_CARD_FILE)


@dataclass(eq=False)
class ScoredModel:
    # No other model of the report has this name.
    name: str
    folder: Path
    results: Results
    # By the other model's folder and the task.
    pairings: dict[tuple[Path, str], Pairing | None] = field(default_factory=dict, repr=False)

    def on(self, tasks: Collection[str]) -> "ScoredModel":
        """The model as if only these tasks had been scored."""
        kept = {id: task for id, task in self.results.tasks.items() if id in tasks}
        if len(kept) == len(self.results.tasks):
            return self
        results = self.results.model_copy(update={"tasks": kept, "averages": averages(kept)})
        return replace(self, results=results)

    def pairing(self, other: "ScoredModel", id: str) -> Pairing | None:
        """None where a folder has lost the task's rows."""
        if (other.folder, id) not in self.pairings:
            try:
                pairing = pair_rows(
                    *(load_scored(model.folder, id, model.results) for model in (self, other))
                )
            except UserError:
                pairing = None
            self.pairings[other.folder, id] = pairing
        return self.pairings[other.folder, id]


@dataclass
class ReportedRun:
    folder: Path
    summary: RunSummary
    # By the name in the summary. A model whose evaluation is pending is absent.
    scored: dict[str, ScoredModel]
    card: DataCard | None

    @property
    def final(self) -> ScoredModel | None:
        return self.scored.get(self.summary.final or "")

    @property
    def milestones(self) -> list[ScoredModel]:
        """The base model, each stage's best and last scored checkpoint, and the final model."""
        scored: list[EvaluatedModel] = [entry for entry in self.summary.models if entry.name in self.scored]
        last = {entry.stage: entry.name for entry in scored}
        return [
            self.scored[entry.name]
            for entry in scored
            if entry.best or entry.name in (last[entry.stage], self.summary.final)
        ]

    @property
    def base(self) -> ScoredModel | None:
        names = (entry.name for entry in self.summary.models if not self.is_trained(entry))
        return self.scored.get(next(names, ""))

    def is_trained(self, entry: EvaluatedModel) -> bool:
        return entry.stage in self.summary.stages

    def title(self, stage: str) -> str:
        return self.summary.stages.get(stage, "Base model")


@dataclass
class ReportedStudy:
    summary: StudySummary
    # By arm, then by seed; only the finished ones.
    finished: dict[str, dict[int, ScoredModel]]


@dataclass
class Sources:
    names: list[str] = field(default_factory=list)
    # The models in the leaderboard, in the order given.
    models: list[ScoredModel] = field(default_factory=list)
    # The model that each results folder or run stands for.
    main: list[ScoredModel] = field(default_factory=list)
    runs: list[ReportedRun] = field(default_factory=list)
    studies: list[ReportedStudy] = field(default_factory=list)
    cards: list[tuple[str, DataCard]] = field(default_factory=list)

    @property
    def pairs(self) -> list[tuple[ScoredModel, ScoredModel]]:
        """(reference, candidate): each folder against the first, then each run against its base model."""
        pairs = [(self.main[0], model) for model in self.main[1:]]
        for run in self.runs:
            ends = (model for model in run.milestones if model in self.main)
            pairs += [(run.base, end) for end in ends if run.base and end is not run.base]
        return pairs

    def foremost(self, count: int) -> list[ScoredModel]:
        """At most `count` models, those that are compared before the others, in the report's order."""
        wanted = dict.fromkeys([*(model for pair in self.pairs for model in pair), *self.main, *self.models])
        return [model for model in self.models if model in list(wanted)[:count]]

    @property
    def rivals(self) -> list[ScoredModel]:
        """The models among which the summary names the best. One seed does not stand for a study's arm."""
        seeds = [model for study in self.studies for arm in study.finished.values() for model in arm.values()]
        return [model for model in self.models if model not in seeds]


def load_sources(folders: Sequence[Path]) -> Sources:
    distinct = list({folder.resolve(): folder for folder in folders}.values())
    if not distinct:
        raise UserError("Name at least one results folder, run or study to report on.")
    sources = Sources()
    # What tells a folder's models from those of the others.
    for folder, label in zip(distinct, _shortest_labels(distinct), strict=True):
        prefix = f"{label}: " if len(distinct) > 1 else ""
        if (folder / STUDY_SUMMARY_FILE).is_file():
            _add_study(sources, load_reported_study(folder, prefix))
        elif (folder / RUN_SUMMARY_FILE).is_file():
            _add_run(sources, _load_run(folder, prefix))
        elif (folder / RESULTS_FILE).is_file():
            results = load_results(folder)
            sources.main.append(
                ScoredModel(_short_name(str(results.model.get("name") or label)), folder, results)
            )
            sources.models.append(sources.main[-1])
            sources.names.append(label)
        elif (folder / DATA_CARD_FILE).is_file():
            sources.cards.append((label, DataCard.load(folder / DATA_CARD_FILE)))
            sources.names.append(label)
        else:
            raise _not_reportable(folder)
    _make_names_distinct(sources.models)
    every = [*sources.models, *(model for run in sources.runs for model in run.scored.values())]
    every += [model for study in sources.studies for arm in study.finished.values() for model in arm.values()]
    if versions := scorer_versions(every):
        warn(versions)
    return sources


def load_models(folders: Sequence[Path]) -> list[ScoredModel]:
    """One model for each folder: that of a results folder, or the one that a run ends with."""
    sources = load_sources(folders)
    for run in sources.runs:
        if run.final:
            run.final.name = run.summary.name
        else:
            raise UserError(
                f"{run.folder} has no scored final model yet. Name a folder in its eval/ instead."
            )
    if len(sources.main) < len(sources.names):
        raise UserError("A study or a corpus is not one model. Name results folders or runs.")
    _make_names_distinct(sources.main)
    return sources.main


def scorer_versions(models: Sequence[ScoredModel]) -> str | None:
    """What to say of results that different versions of the scorer made."""
    newest = max((model.results.scorer_version for model in models), default=0)
    older = list(dict.fromkeys(model.name for model in models if model.results.scorer_version < newest))
    if not older:
        return None
    return (
        f"An older scorer version than {newest} scored {listed(older)}, so not all scores are alike. "
        "`touchstone score DIR --out DIR` scores a results folder again."
    )


def load_reported_study(folder: Path, prefix: str = "") -> ReportedStudy:
    summary = StudySummary.load(folder / STUDY_SUMMARY_FILE)
    finished = {
        arm.name: {
            seed: ScoredModel(
                f"{prefix}{arm.name}, seed {seed}", folder / results, load_results(folder / results)
            )
            for seed, results in sorted(arm.results.items())
            if results
        }
        for arm in summary.arms
    }
    if summary.baseline not in finished:
        raise UserError(f"{folder / STUDY_SUMMARY_FILE} has no arm '{summary.baseline}', its baseline.")
    return ReportedStudy(summary, finished)


def _add_study(sources: Sources, study: ReportedStudy) -> None:
    sources.studies.append(study)
    sources.names.append(study.summary.name)
    sources.models += [next(iter(seeds.values())) for seeds in study.finished.values() if seeds]


def _load_run(folder: Path, prefix: str) -> ReportedRun:
    summary = RunSummary.load(folder / RUN_SUMMARY_FILE)
    scored = {}
    for entry in summary.models:
        if entry.results and (folder / entry.results / RESULTS_FILE).is_file():
            results = folder / entry.results
            scored[entry.name] = ScoredModel(prefix + entry.name, results, load_results(results))
        elif entry.results:
            warn(f"{folder / entry.results} has no {RESULTS_FILE}, so {entry.name} is shown as not scored.")
    card = DataCard.load(folder / summary.data_card) if summary.data_card else None
    return ReportedRun(folder, summary, scored, card)


def _add_run(sources: Sources, run: ReportedRun) -> None:
    sources.runs.append(run)
    sources.names.append(run.summary.name)
    sources.models += run.milestones
    if run.milestones:
        sources.main.append(run.final or run.milestones[-1])
    if run.card:
        sources.cards.append((run.summary.name, run.card))


def _shortest_labels(folders: list[Path]) -> list[str]:
    return _distinct_ends([folder.resolve() for folder in folders])


def _distinct_ends(paths: list[Path]) -> list[str]:
    """As few of each path's last parts as tell the paths apart."""
    for depth in range(1, max(len(path.parts) for path in paths) + 1):
        labels = [Path(*path.parts[-depth:]).as_posix() for path in paths]
        if len(set(labels)) == len(labels):
            break
    return labels


def _short_name(name: str) -> str:
    """A hub name or a path without its folders. The provenance section has it whole."""
    return (Path(name).name or name) if re.fullmatch(r"[\w./~-]+", name) else name


def _make_names_distinct(models: list[ScoredModel]) -> None:
    """Models that share a short name get more of their full names, or else the names of their folders."""
    for name in dict.fromkeys(model.name for model in models):
        alike = [model for model in models if model.name == name]
        if len(alike) == 1:
            continue
        full = [Path(model.results.name) for model in alike]
        if len(set(full)) == len(alike) and all(path.name == name for path in full):
            longer = _distinct_ends(full)
        else:
            labels = _shortest_labels([model.folder for model in alike])
            longer = [
                f"{name} ({label})" if len(name + label) <= _LONGEST_NAME else label for label in labels
            ]
        for model, new in zip(alike, longer, strict=True):
            # A folder may be called what another model is.
            while any(other.name == new for other in models if other is not model):
                new = f"{name} ({new})"
            model.name = new


def _not_reportable(folder: Path) -> UserError:
    if any(folder.glob(f"*/{REPLIES_FILE}")) or any((folder / id / REPLIES_FILE).exists() for id in TASKS):
        return UserError(
            f"{folder} has replies and no scores. Run its `touchstone eval` command again to finish it, "
            f"or `touchstone score {folder} --out {folder}`."
        )
    inside = sorted({str(file.parent) for name in _REPORTABLE_FILES for file in folder.glob(f"*/{name}")})
    cure = (
        f"Name the folders inside it, such as {inside[0]}."
        if inside
        else "`touchstone eval`, `score --out`, `run` and `ablate` write such folders."
    )
    wanted = ", ".join(_REPORTABLE_FILES)
    return UserError(f"{folder} has nothing to report on: none of {wanted} is in it. {cure}")


def about_rows(models: Sequence[ScoredModel]) -> list[str]:
    """What must be said before any of their scores is read, as that the rows are a toy's."""
    said = {model.results.caveat for model in models}
    return [f"About the rows: {caveat}" for caveat in said if caveat and len(said) == 1]
