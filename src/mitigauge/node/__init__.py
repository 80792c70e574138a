"""Holds all of the package's code that runs on compute nodes.

A job's way in is entry.py, and schema.py defines the data that crosses to and from the login node.
Everything here keeps to Python 3.6 and its standard library. Of the rest of mitigauge it may import
only `errors` and the version.
"""
