"""Weights & Biases. The library runs in a child process, so nothing it does can stop or slow the work."""

from touchstone_core.tracking.client import follow_training, log_evaluation
from touchstone_core.tracking.settings import WandbSettings

__all__ = ["WandbSettings", "follow_training", "log_evaluation"]
