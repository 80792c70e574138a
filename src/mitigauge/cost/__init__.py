"""Prices an update in node-hours, by weighing the measured slowdowns with Slurm's accounting.

The way in is `estimate.read_costs`, and result.py defines what it returns. sacct/ reads the jobs,
usage.py adds them up by workload and node type, and slowdowns.py finds the slowdown for each.

It may import `stats`, `store`, `settings`, `node` and the modules at the top.
"""
