"""Sent to a node over ssh and run there by root, on Python 3.6 and its standard library."""
