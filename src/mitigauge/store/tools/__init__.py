"""Reads the results of hyperfine, pyperf and ReFrame."""
