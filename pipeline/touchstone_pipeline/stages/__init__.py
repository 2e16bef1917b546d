"""One module a stage. `types.py` says what a stage is, and `table.py` lists them in order."""
