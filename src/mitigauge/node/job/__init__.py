"""A job on its nodes. The coordinator starts one worker a node, each under a reaper."""
