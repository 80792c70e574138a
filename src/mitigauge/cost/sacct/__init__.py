"""Asks sacct for the jobs, and reads its text. `rows.open_rows` is the way in."""
