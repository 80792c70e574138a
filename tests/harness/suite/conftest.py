import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def run_checks():
    """`mitigauge run` on this machine. `.results` has each measurement by its name."""

    def run(folder, *options, site=""):
        (folder / "site.toml").write_text(f"format = 1\n{site}")
        command = [Path(sys.executable).with_name("mitigauge"), "run", "--site=site.toml", *options]
        if "--resume" not in options:
            command += ["--protocol=smoke", "--output=out"]
        env = os.environ | {"SEEN": str(folder / "seen")}
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        records = [json.loads(path.read_text()) for path in folder.glob("out/records/*.json")]
        done.results = {m["benchmark"]: m for record in records for m in record["measurements"]}
        done.seen = (folder / "seen").read_text().splitlines() if (folder / "seen").exists() else []
        return done

    return run
