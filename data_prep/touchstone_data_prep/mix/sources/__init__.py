"""Reading the mix's sources: benchmark train splits and users' instruction files."""
