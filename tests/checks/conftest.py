import os
import shutil
import subprocess
from pathlib import Path

import pytest

from mitigauge.campaign.staging import copy_program

from .trial import declared


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    """compiled("blur") is a copy of that check's sources in which make has run."""
    folders = {}

    def get(name):
        if name not in folders:
            # Paths with spaces and accents must work.
            folder = copy_program(declared(name), tmp_path_factory.mktemp("built") / "où ça").parent
            if (folder / "Makefile").exists():
                subprocess.run(["make", "-s"], cwd=folder, check=True)
            folders[name] = folder
        return folders[name]

    return get


@pytest.fixture
def altered(compiled, tmp_path):
    """A copy of a compiled folder with one piece of one file replaced."""

    def alter(path, old, new):
        name, file = path.split("/")
        folder = Path(shutil.copytree(compiled(name), tmp_path / name))
        text = (folder / file).read_text()
        assert text.count(old) == 1
        (folder / file).write_text(text.replace(old, new))
        return folder

    return alter


@pytest.fixture
def impostor(tmp_path, monkeypatch):
    """Puts a shell script first on PATH, under a program's name."""
    folder = tmp_path / "impostors"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def install(name, script):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)

    return install
