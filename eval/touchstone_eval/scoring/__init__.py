"""Scoring under two protocols: `paper` gives what the authors' scorer gives, `strict` what is right."""

from touchstone_eval.scoring.scorer import SCORER_VERSION, score

__all__ = ["SCORER_VERSION", "score"]
