"""Runs a command once, and counts what it asks of the kernel.

The way in is rank.profile_tree(), or agent.py under a launcher. This package may import only the
rest of `node`, and `errors`.
"""
