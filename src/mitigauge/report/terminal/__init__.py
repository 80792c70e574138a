"""Prints results and progress in the terminal.

Each command imports only the module that it needs, so that it starts quickly, and console.py lays
the text out. This package may import content/ and the plain modules of `report`, but not page.py or
figures/.
"""
