"""A site's own programs for the method remote: `remote.py LAB set|reboot [CODE]`, given JSON.

Like ssh, they fail for a node that is not up, and a reboot that works can still exit with a CODE.
"""

import json
import os
import sys
from pathlib import Path

lab, action = Path(sys.argv[1]), sys.argv[2]
request = json.load(sys.stdin)
for node in request["nodes"]:
    boot = lab / "share/boot" / node
    if not (boot / "booted").exists() or (lab / "run" / node / "power").read_text() != "on":
        sys.exit(f"{node}: No route to host")
for node in request["nodes"]:
    if action == "set":
        (lab / "share/boot" / node / "next.json").write_text(json.dumps(request))
    else:
        os.write(os.open(lab / "run" / node / "button", os.O_WRONLY | os.O_NONBLOCK), b"\n")
if sys.argv[3:]:
    print("Connection closed by remote host", file=sys.stderr)
    sys.exit(int(sys.argv[3]))
