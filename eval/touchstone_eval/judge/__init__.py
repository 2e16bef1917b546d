"""A model as judge of open-ended replies."""
