"""Recipes and studies: their keys, and how they are read from files."""
