"""The two ways to run the stage graph: on this machine, and as Slurm jobs."""
