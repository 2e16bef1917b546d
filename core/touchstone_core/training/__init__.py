"""What every trainer shares: starting its processes, its checkpoints and its log."""
