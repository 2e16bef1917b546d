"""Putting tasks to a model and storing its replies."""
