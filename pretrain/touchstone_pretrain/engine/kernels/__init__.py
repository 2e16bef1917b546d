"""The fast paths, and the check that lets a run use them."""
