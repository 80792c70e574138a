"""Runs as CSV: reading a file as people save it, and writing one."""
