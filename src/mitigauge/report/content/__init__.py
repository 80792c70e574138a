"""Decides what a report says, as plain text and tables for the terminal and the page to lay out.

Each module is one subject, and most of its functions take a View. This package may import the plain
modules of `report`, but not page.py, terminal/ or figures/.
"""
