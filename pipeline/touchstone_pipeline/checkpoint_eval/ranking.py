"""Scores of evaluated checkpoints that can be set side by side: all are by one scorer version."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from touchstone_core.errors import UserError, did_you_mean
from touchstone_core.progress import say
from touchstone_core.store.fingerprint import fingerprint
from touchstone_core.store.manifest import MANIFEST_FILE
from touchstone_core.store.stored import Stored
from touchstone_eval.benchmarks import SUITES, TASKS, may_pick_checkpoints
from touchstone_eval.results import RESULTS_FILE, Results, load_results
from touchstone_eval.scoring import SCORER_VERSION, score
from touchstone_eval.settings import EvalSettings
from touchstone_eval.statistics.averages import average_names
from touchstone_eval.task import Task

# A checkpoint's folder holds a results folder of each name.
REPORTED, VALIDATION = SPLITS = ("eval", "validation")
OVERALL = "overall"
_RESCORED_FILE = ".rescored.json"


class _Rescored(Stored):
    """A cache beside results that are left as they were stored."""

    FORMAT = "touchstone-rescored"

    # The digest of the stored results and the scorer's version.
    key: str
    # By average and task. Earlier releases kept the overall score alone, and so are scored again.
    scores: dict[str, float]


@dataclass(frozen=True)
class CheckpointRanking:
    # By results folder: the overall score on the reported rows, and the one that picks on validation rows.
    scores: Mapping[Path, float | None]
    # The stored scores of those that were scored again.
    replaced: Mapping[Path, float | None]

    def best(self, folders: Iterable[Path], *, as_stored: bool = False) -> Path | None:
        """The best by validation rows, never by the reported ones. A tie goes to the later checkpoint."""
        scores = self.replaced if as_stored else self.scores
        found = ((scores.get(folder / VALIDATION), place, folder) for place, folder in enumerate(folders))
        return max((each for each in found if each[0] is not None), default=(None,))[-1]


def score_by(results: Results, name: str) -> float | None:
    """The strict score of an average or a task."""
    return _scores(results).get(name)


def _scores(results: Results) -> dict[str, float]:
    tasks = {id: task.value for id, task in results.tasks.items()}
    return tasks | {name: average.strict for name, average in results.averages.items()}


def rank(
    folders: Iterable[Path], best_by: str = OVERALL, load: Callable[[Path], Results] = load_results
) -> CheckpointRanking:
    """The scores in those of the checkpoints' folders whose evaluation has finished."""
    paths = (folder / split for folder in folders if (folder / MANIFEST_FILE).is_file() for split in SPLITS)
    stored = {path: load(path) for path in paths if (path / RESULTS_FILE).is_file()}
    names = {REPORTED: OVERALL, VALIDATION: best_by}
    scores = {path: score_by(results, names[path.name]) for path, results in stored.items()}
    if len({results.scorer_version for results in stored.values()}) <= 1:
        return CheckpointRanking(scores, {})
    stale = [path for path, results in stored.items() if results.scorer_version != SCORER_VERSION]
    rescored = {path: _rescored(path, stored[path]).get(names[path.name]) for path in stale}
    return CheckpointRanking(scores | rescored, {path: scores[path] for path in stale})


def _rescored(path: Path, stored: Results) -> dict[str, float]:
    key = fingerprint([stored.document(), SCORER_VERSION])
    with suppress(UserError):
        if (cached := _Rescored.load(path / _RESCORED_FILE)).key == key:
            return cached.scores
    say(
        f"Scoring {path} again for the ranking, as version {stored.scorer_version} of the scorer did it. "
        "Its stored results stay; `touchstone score DIR --out DIR` replaces them."
    )
    scores = _scores(score(path))
    _Rescored(key=key, scores=scores).save(path / _RESCORED_FILE)
    return scores


def deciding_tasks(settings: EvalSettings, validated: Collection[Task]) -> dict[str, Task]:
    """Those that get a score on validation rows. `validated` are the tasks that have such rows."""
    own = {task.id for task in validated if task.is_own}
    asked = {id for each in settings.tasks for id in ([each] if each in own else SUITES.get(each, [each]))}
    return {
        task.id: task
        for task in validated
        if task.id in asked
        and may_pick_checkpoints(task, asked)
        and (settings.judge or not task.answer_kind.judged)
    }


def check_best_by(name: str, settings: EvalSettings, validated: Collection[Task], whose: str) -> None:
    """Refuse a name that would have no validation score."""
    scored = deciding_tasks(settings, validated)
    known = [OVERALL, *average_names(scored), *scored]
    if name not in known:
        # The nearest spelling of a real task would be another task.
        real = name in TASKS or name in SUITES or name in settings.tasks
        raise UserError(
            f"best_by is '{name}', but {whose} get no such score on validation rows. "
            + (f"Choose from: {', '.join(known)}." if real else did_you_mean(name, known))
        )
