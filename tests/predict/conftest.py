import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

COMMAND = str(Path(sys.executable).with_name("mitigauge"))


@pytest.fixture
def profile(mitigauge, tmp_path):
    """Runs `profile --json` in an empty folder. The finished process has the profile as `found`."""

    def run(*words, **options):
        options.setdefault("cwd", tmp_path)
        done = mitigauge("profile", "--json", *words, timeout=120, **options)
        done.found = json.loads(done.stdout) if done.stdout else None
        return done

    return run


@pytest.fixture(scope="session")
def refusal():
    """Why a way of counting cannot be used here, or ""."""
    known = {}

    def ask(method):
        if method not in known:
            command = [COMMAND, "profile", "--count", method, "true"]
            done = subprocess.run(command, capture_output=True, text=True)
            known[method] = done.stderr if "Nothing was run" in done.stderr else ""
        return known[method]

    return ask


@pytest.fixture(params=["tracepoints", "strace"])
def method(request, refusal):
    if reason := refusal(request.param):
        pytest.skip(reason)
    return request.param


@pytest.fixture
def open_folder():
    """One that every user can reach, which pytest's own are not."""
    folder = Path(tempfile.mkdtemp(prefix="mitigauge-test-"))
    folder.chmod(0o777)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def as_nobody(open_folder):
    """Options for subprocess.run."""
    options = {"user": "nobody", "group": 65534, "extra_groups": [], "cwd": open_folder}
    if os.geteuid():
        pytest.skip("needs root, to become nobody")
    try:
        subprocess.run([COMMAND, "--version"], capture_output=True, check=True, **options)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this installation is closed to other users")
    return options
