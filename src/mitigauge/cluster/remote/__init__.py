"""Reboots and restores nodes whose boots are set from the login node."""
