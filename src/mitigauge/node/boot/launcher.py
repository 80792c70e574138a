"""Installed under each program's name; runs the module that does that program's job."""

import os
import sys

if __name__ == "__main__":
    folder, program = os.path.split(os.path.realpath(__file__))
    sys.path.insert(0, folder)
    module = {"helper": "feature", "inspect": "preflight"}.get(program, program.replace("-", "_"))
    main = __import__("mitigauge.node.boot." + module, fromlist=["main"]).main
    try:
        sys.exit(main(folder, sys.argv[1:]))
    except Exception as error:
        from mitigauge.node.boot.failure import complain

        complain(program, error)
        sys.exit(1)
