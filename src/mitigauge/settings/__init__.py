"""Reads site files and the shipped configurations, kernels and protocols into frozen values.

The ways in are site.load_site() and configurations.resolve(), and schema.py defines every key. This
package may import only `node` and the plain modules such as errors and paths.
"""
