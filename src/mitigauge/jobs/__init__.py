"""Submits jobs to Slurm, waits for them, and reads the state of nodes through them."""
