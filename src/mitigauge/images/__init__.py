"""Builds the kernels and microcode images that configurations boot."""
