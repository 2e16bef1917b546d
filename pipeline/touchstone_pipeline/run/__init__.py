"""A run: its folder, the checks before it starts, its plan, its status and its outputs."""
