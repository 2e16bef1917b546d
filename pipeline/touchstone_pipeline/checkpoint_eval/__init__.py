"""Evaluating checkpoints as they are saved, and keeping those that still matter."""
