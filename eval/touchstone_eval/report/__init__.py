"""Reports on results folders, runs and studies. `build.write_report` is the entry point."""
