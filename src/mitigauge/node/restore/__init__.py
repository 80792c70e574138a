"""Brings nodes back to production. It runs on the login node, and in a dead campaign's job."""
