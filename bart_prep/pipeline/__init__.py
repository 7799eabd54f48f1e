"""The whole job: its steps, its configuration, and running it here or on SLURM."""
