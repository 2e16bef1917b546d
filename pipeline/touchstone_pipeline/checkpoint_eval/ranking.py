"""Overall scores of evaluated checkpoints that can be set side by side: all are by one scorer version."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.progress import say
from touchstone_core.store.fingerprint import fingerprint
from touchstone_core.store.manifest import MANIFEST_FILE
from touchstone_core.store.stored import Stored
from touchstone_eval.results import RESULTS_FILE, Results, load_results
from touchstone_eval.scoring import SCORER_VERSION, score

# A checkpoint's folder holds a results folder of each name.
REPORTED, VALIDATION = SPLITS = ("eval", "validation")
_RESCORED_FILE = ".rescored.json"


class _Rescored(Stored):
    """A cache beside results that are left as they were stored."""

    FORMAT = "touchstone-rescored"

    # The digest of the stored results and the scorer's version.
    key: str
    overall: float | None


@dataclass(frozen=True)
class CheckpointRanking:
    # By results folder.
    scores: Mapping[Path, float | None]
    # The stored scores of those that were scored again.
    replaced: Mapping[Path, float | None]

    def best(self, folders: Iterable[Path], *, as_stored: bool = False) -> Path | None:
        """The best by validation rows, never by the reported ones. A tie goes to the later checkpoint."""
        scores = self.replaced if as_stored else self.scores
        found = ((scores.get(folder / VALIDATION), place, folder) for place, folder in enumerate(folders))
        return max((each for each in found if each[0] is not None), default=(None,))[-1]


def rank(folders: Iterable[Path]) -> CheckpointRanking:
    """The scores in those of the checkpoints' folders whose evaluation has finished."""
    paths = (folder / split for folder in folders if (folder / MANIFEST_FILE).is_file() for split in SPLITS)
    stored = {path: load_results(path) for path in paths if (path / RESULTS_FILE).is_file()}
    scores = {path: results.overall for path, results in stored.items()}
    if len({results.scorer_version for results in stored.values()}) <= 1:
        return CheckpointRanking(scores, {})
    stale = [path for path, results in stored.items() if results.scorer_version != SCORER_VERSION]
    rescored = {path: _rescored(path, stored[path]) for path in stale}
    return CheckpointRanking(scores | rescored, {path: scores[path] for path in stale})


def _rescored(path: Path, stored: Results) -> float | None:
    key = fingerprint([stored.document(), SCORER_VERSION])
    with suppress(UserError):
        if (cached := _Rescored.load(path / _RESCORED_FILE)).key == key:
            return cached.overall
    say(
        f"Scoring {path} again for the ranking, as version {stored.scorer_version} of the scorer did it. "
        "Its stored results stay; `touchstone score DIR --out DIR` replaces them."
    )
    overall = score(path).overall
    _Rescored(key=key, overall=overall).save(path / _RESCORED_FILE)
    return overall
