"""Keeping benchmark rows out of the corpus."""
