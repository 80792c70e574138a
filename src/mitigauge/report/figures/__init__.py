"""Draws the figures.

The ways in are the draw_ functions, which take a View and fill a sheet.Sheet. This package may
import content/ and the plain modules of `report`. No other imports matplotlib, which is slow to
load.
"""
