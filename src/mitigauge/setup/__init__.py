"""Writes a site file (`site init`) and tests it (`site check`)."""
