"""Slurm's commands and their replies. Nodes run this too, so it keeps to Python 3.6."""
