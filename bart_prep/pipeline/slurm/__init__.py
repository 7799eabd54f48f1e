"""Running the graph of steps as SLURM jobs."""
