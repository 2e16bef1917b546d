"""The stages of a run, and the graph that joins them."""
