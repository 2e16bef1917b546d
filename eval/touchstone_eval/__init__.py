"""Evaluate models on Golden Touchstone and FinEval, score stored replies, and compare two results."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from touchstone_eval.frames import rows_frame, scores_frame
    from touchstone_eval.results import Results
    from touchstone_eval.reward import strict_reward
    from touchstone_eval.runner.evaluation import evaluate
    from touchstone_eval.scoring import score
    from touchstone_eval.statistics import Comparison, compare

__all__ = [
    "Comparison",
    "Results",
    "compare",
    "evaluate",
    "rows_frame",
    "score",
    "scores_frame",
    "strict_reward",
]

# Imported on first use, so that reading a setting does not load the scorers.
_HOMES = {
    "Comparison": "statistics",
    "Results": "results",
    "compare": "statistics",
    "evaluate": "runner.evaluation",
    "rows_frame": "frames",
    "score": "scoring",
    "scores_frame": "frames",
    "strict_reward": "reward",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
