"""Metrics from per-row counts, their intervals, and the paired comparison of two results."""

from touchstone_eval.statistics.comparison import Comparison, Difference, compare

__all__ = ["Comparison", "Difference", "compare"]
