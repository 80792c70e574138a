"""Builds the kernels and microcode images that configurations boot.

The ways in are kernel.py and microcode.py, one for each command. This package may import
`settings`, `node` and the plain modules such as errors, but nothing that runs or judges a campaign.
"""
