"""Checked reasoning and programs for train rows, from a teacher or from the publisher."""
