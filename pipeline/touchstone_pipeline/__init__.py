"""The `touchstone` command and the stage graph behind it."""
