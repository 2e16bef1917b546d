"""Benchmark data: fetching the publishers' files, importing them as rows, and listing what is there."""
