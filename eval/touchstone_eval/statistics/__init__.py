"""Metrics from per-row counts, their intervals, and the paired comparison of two results."""

from touchstone_eval.statistics.comparison import Comparison, Difference, compare
from touchstone_eval.statistics.paired import holm

__all__ = ["Comparison", "Difference", "compare", "holm"]
