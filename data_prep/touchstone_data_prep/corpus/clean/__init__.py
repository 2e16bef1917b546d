"""Repairing a document's text, and the rules that drop a document."""
