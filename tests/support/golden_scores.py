"""Digests of what each scorer version makes of the sample replies.

`python -m tests.support.golden_scores` records a new version or a new task. It never replaces a digest.
"""

import json
import tempfile
from pathlib import Path

from tests.support.environment import REPOSITORY
from tests.support.sample_replies import write_sample_replies
from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.results import load_scored
from touchstone_eval.scoring import SCORER_VERSION, score

GOLDEN = REPOSITORY / "tests/eval/scoring/golden"
_DIGESTS = GOLDEN / "digests.json"


def _rounded(value):
    """The last digits of a float differ between machines."""
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(item) for item in value]
    return round(float(value), 8) if isinstance(value, int | float) else value


def digests(folder, results):
    """For each task, the digests of its `strict` and its `paper` scores."""
    found = {}
    for id, task in results.tasks.items():
        rows = load_scored(folder, id, results)
        baseline = task.baseline and task.baseline.value
        strict = [task.headline, task.strict, baseline, [(row.answer, row.score) for row in rows]]
        paper = [task.paper, task.paper_figure, [(row.paper_answer, row.paper_score) for row in rows]]
        found[id] = f"strict {fingerprint(_rounded(strict))}, paper {fingerprint(_rounded(paper))}"
    return found


def recorded():
    return json.loads(_DIGESTS.read_text())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_sample_replies(Path(scratch))
        found = digests(folder, score(folder, out=folder))
    versions, version = recorded(), str(SCORER_VERSION)
    versions[version] = found | versions.get(version, {})
    _DIGESTS.write_text(json.dumps(versions, indent=1) + "\n")
