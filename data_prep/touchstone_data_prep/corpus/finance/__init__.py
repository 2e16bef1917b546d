"""Keeping only the finance documents of a source."""
