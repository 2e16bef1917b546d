"""Merging the trained model with the one that it came from, or with an Instruct model."""
