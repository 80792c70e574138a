"""Reads the state of one node from text that was saved or pasted. saved.py is the way in."""
