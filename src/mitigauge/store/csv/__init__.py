"""Reads and writes runs as CSV. A file goes from reader.py through cells.py to values.py."""
