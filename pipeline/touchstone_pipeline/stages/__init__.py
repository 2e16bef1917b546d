"""One module a stage. `record.py` says what a stage is, and `registry.py` lists them in order."""
