"""Stands in for ssh: notes its arguments, and plays the node that it is asked for."""

import json
import os
import subprocess
import sys
import time

*_, node, command = sys.argv
with open(f"{os.path.dirname(sys.argv[0])}/{node}.call", "w") as file:
    json.dump(sys.argv[1:], file)
if node == "locked":
    print("Welcome!\nroot@locked: Permission denied (publickey).", file=sys.stderr)
    sys.exit(255)
if node.startswith("silent"):
    time.sleep(60)
print("Message of the day, with no end of line", end="", flush=True)
sys.exit(subprocess.call(command, shell=True))
