"""Runs Slurm's commands and reads their replies, on the login node and on the others.

The way in is `client.Slurm`. It may import only `node` and `errors`, and keeps to Python 3.6.
"""
