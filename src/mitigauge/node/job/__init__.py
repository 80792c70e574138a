"""Runs a measuring job on its nodes.

The way in is measuring.run(). Its coordinator starts one worker on each node, under a reaper that
clears the node afterwards. A benchmark's own code sees workload.py and timed.py. This package may
import only the rest of `node`, and imports late what a short job can do without.
"""
