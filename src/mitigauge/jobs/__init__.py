"""Submits jobs to Slurm, waits for them, and reads the state of nodes through them.

The ways in are `queue.Queue` for any job, and `states.read_states` for the nodes' states.
workspace.py prepares the folder that the jobs read.

It may import `settings`, `node` and the modules at the top, and knows nothing of a campaign.
"""
