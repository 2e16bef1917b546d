"""Choosing the blend from small proxy runs."""
