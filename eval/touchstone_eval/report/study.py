"""A study's outcome: each arm against the baseline, and the spread over seeds."""

import statistics
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from touchstone_core.formats.forgetting import GENERAL, Forgetting
from touchstone_core.formats.summaries import Arm
from touchstone_core.progress import progress
from touchstone_core.store.stored import Stored
from touchstone_eval.report.contrasts import (
    caveats,
    compare_models,
    delta,
    overall_verdict,
    tasks_judged,
)
from touchstone_eval.report.sources import ReportedStudy, load_reported_study
from touchstone_eval.report.table import (
    Cell,
    Column,
    Conclusion,
    Number,
    PValue,
    Table,
    TableLine,
    cell_text,
    columns,
    number,
)
from touchstone_eval.statistics import Comparison, holm
from touchstone_eval.statistics.forgetting import forgetting
from touchstone_eval.statistics.paired import SIGNIFICANCE


class ArmOutcome(BaseModel):
    name: str
    changes: dict[str, Any]
    # The strict overall score of each finished seed.
    scores: dict[int, float]
    unfinished_seeds: list[int]
    mean: float | None
    # Over seeds; None with fewer than two.
    standard_deviation: float | None
    # The arm minus the baseline, without the ids of flipped rows.
    comparison: Comparison | None = None
    # The overall p-value after Holm's correction for the number of arms.
    p_adjusted: float | None = None
    not_compared: str | None = None

    @property
    def difference(self) -> tuple[Number, Conclusion] | None:
        if not self.comparison or not self.comparison.overall or self.p_adjusted is None:
            return None
        judged = overall_verdict(self.comparison, self.p_adjusted < SIGNIFICANCE)
        return delta(self.comparison.overall), judged


class StudyOutcome(Stored):
    FORMAT = "touchstone-study-outcome"

    name: str
    baseline: str
    # The baseline first.
    arms: list[ArmOutcome]
    # Each arm against the baseline, which stands as the base model. None without general tasks.
    general: Forgetting | None = None


def study_table(folder: Path) -> tuple[list[str], list[list[str]]]:
    """The header and rows of the study's table, for the terminal."""
    table = arms_table(study_outcome(load_reported_study(folder)))
    return [c.name for c in table.columns], [[cell_text(cell) for cell in line.cells] for line in table.lines]


def study_outcome(study: ReportedStudy) -> StudyOutcome:
    summary = study.summary
    arms = [_spread(arm, study) for arm in sorted(summary.arms, key=lambda a: a.name != summary.baseline)]
    baseline = list(study.finished[summary.baseline].values())
    with progress("Comparing arms", len(arms) - 1, quiet_when_quick=True) as advance:
        for arm in arms[1:]:
            seeds = list(study.finished[arm.name].values())
            waiting = "The baseline has no finished seed." if seeds else "It has no finished seed."
            outcome = compare_models(baseline, seeds) if baseline and seeds else waiting
            if isinstance(outcome, str):
                arm.not_compared = outcome
            else:
                arm.comparison = _to_store(outcome)
            advance(1, arm.name)
    adjusted = holm({a.name: a.comparison.overall.p for a in arms if a.comparison and a.comparison.overall})
    for arm in arms:
        arm.p_adjusted = adjusted.get(arm.name)
    folders = {
        name: [model.folder for model in seeds.values()] for name, seeds in study.finished.items() if seeds
    }
    general = forgetting(folders.pop(summary.baseline), folders) if baseline else None
    for name, ability in general.models.items() if general else ():
        if len(baseline) == len(folders[name]) == 1:
            ability.notes.append("With one seed, the intervals leave out the spread over seeds.")
    return StudyOutcome(name=summary.name, baseline=summary.baseline, arms=arms, general=general)


def _spread(arm: Arm, study: ReportedStudy) -> ArmOutcome:
    overall = {seed: model.results.overall for seed, model in study.finished[arm.name].items()}
    scores = {seed: score for seed, score in overall.items() if score is not None}
    return ArmOutcome(
        name=arm.name,
        changes=arm.changes,
        scores=scores,
        unfinished_seeds=sorted(set(arm.results) - set(scores)),
        mean=statistics.fmean(scores.values()) if scores else None,
        standard_deviation=statistics.stdev(scores.values()) if len(scores) > 1 else None,
    )


def _to_store(comparison: Comparison) -> Comparison:
    """Without the ids of flipped rows, which are many, and the reasons for skipping, which name folders."""
    tasks = {id: d.model_copy(update={"fixed": [], "broken": []}) for id, d in comparison.tasks.items()}
    return comparison.model_copy(
        update={"tasks": tasks, "skipped": dict.fromkeys(comparison.skipped, "the arms share no scored rows")}
    )


def arms_table(outcome: StudyOutcome, name: str = "study") -> Table:
    lines = []
    for arm in outcome.arms:
        cells: list[Cell] = [
            arm.name,
            f"{len(arm.scores)} of {len(arm.scores) + len(arm.unfinished_seeds)}",
            number(arm.mean),
            number(arm.standard_deviation),
        ]
        if arm.comparison and arm.difference and arm.p_adjusted is not None:
            moved = (len(tasks_judged(arm.comparison, words)) for words in ("better", "worse"))
            cells += [arm.difference[0], PValue(arm.p_adjusted), arm.difference[1], *moved]
        else:
            cells += [None, None, "baseline" if arm.name == outcome.baseline else "not compared", None, None]
        if outcome.general:
            cells.append(_general_ability(outcome.general, arm.name))
        lines.append(TableLine(cells))
    header = [
        Column("Arm"),
        *columns("Seeds", "Strict overall", "SD over seeds", minor=True),
        Column("Difference", bars=True),
        Column("Corrected p", minor=True),
        *columns("Verdict", "Tasks better", "Tasks worse"),
        *(
            [Column("General ability" + " (sample)" * bool(outcome.general.samples))]
            if outcome.general
            else []
        ),
    ]
    return Table(name, f"{outcome.name}: each arm against {outcome.baseline}", header, lines, _notes(outcome))


def _general_ability(found: Forgetting, arm: str) -> Conclusion | None:
    ability = found.models.get(arm)
    if not ability or not (
        means := [each[GENERAL] for each in (ability.accuracy, ability.bits_per_byte) if each]
    ):
        return None
    if ability.lost:
        return Conclusion(f"worse{ability.where}", "bad")
    gained = any(mean.gained for mean in means)
    return Conclusion("better", "good") if gained else Conclusion("no clear difference", "unclear")


def _notes(outcome: StudyOutcome) -> list[str]:
    notes = [
        "Scores are means over the finished seeds. The 95% intervals come from a paired bootstrap over rows, "
        "widened by the spread over seeds; p-values have Holm's correction for the number of arms."
    ]
    if single := [arm.name for arm in outcome.arms if len(arm.scores) == 1]:
        notes.append(f"One seed only for {', '.join(single)}: the intervals leave out the spread over seeds.")
    for arm in outcome.arms:
        remarks = caveats(arm.comparison) if arm.comparison else filter(None, [arm.not_compared])
        notes += [f"{arm.name}: {remark}" for remark in remarks]
    return notes
