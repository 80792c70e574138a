"""The nodes' code must keep to Python 3.6, and this holds it to that with no 3.6 installed."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import mitigauge
from mitigauge.campaign.staging import copy_program
from mitigauge.harness.catalogue import catalogue
from mitigauge.paths import DATA
from mitigauge.settings.site import Site

PACKAGE = Path(mitigauge.__file__).parent
#: These run under the Python that has TensorFlow, which is far newer.
UNDER_TENSORFLOW = {"mnist_download.py", "mnist_train.py"}
#: vermin knows a method only where it sees the object made. These names are newer on any object.
NEWER_METHODS = {
    *("isascii", "removeprefix", "removesuffix", "bit_count", "add_note", "fromisoformat"),
    *("is_relative_to", "with_stem", "hardlink_to", "is_mount"),
}


def missed_by_vermin(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and node.attr in NEWER_METHODS:
            yield node.lineno, f"{node.attr} is newer than 3.6"
        annotation = getattr(node, "annotation", None) or getattr(node, "returns", None)
        if annotation and any(isinstance(part, ast.BitOr) for part in ast.walk(annotation)):
            yield node.lineno, "| between types needs 3.10"


def too_new(files):
    """Return a report of all in these files that needs a newer Python, or "" if nothing does."""
    found = []
    for path in files:
        try:
            tree = ast.parse(path.read_bytes(), feature_version=(3, 6))
        except SyntaxError as error:
            found.append(f"{path}: {error}")
            continue
        found += [f"{path}:{line}: {what}" for line, what in missed_by_vermin(tree)]
    options = ["--target=3.6-", "--violations", "--eval-annotations", "--no-tips", "--processes=1"]
    command = [sys.executable, "-c", "import vermin; vermin.main()", "--no-config-file", *options]
    done = subprocess.run([*command, *files], capture_output=True, text=True)
    if done.returncode:
        found.append(done.stdout + done.stderr)
    return "\n".join(found)


def test_the_nodes_code_needs_nothing_newer(tmp_path):
    sources = (DATA / "checks/src").rglob("*.py")
    files = [PACKAGE / "__init__.py", PACKAGE / "errors.py", *(PACKAGE / "node").rglob("*.py")]
    files += [path for path in sources if path.name not in UNDER_TENSORFLOW]
    # The nodes get a check's own file without its class.
    files += [copy_program(check, tmp_path) for check in catalogue(Site()) if not check.program]
    for name in ("worker", "fio_runs", "dd_local"):
        assert any(name in path.name for path in files)
    assert too_new(files) == ""


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("import subprocess\nsubprocess.run([], capture_output=True)", "capture_output"),
        ("import time\ntime.time_ns()", "time_ns"),
        ("import dataclasses", "dataclasses"),
        ("def f(text):\n    return text.isascii()", "isascii"),
        ("def f(words: list[str]):\n    pass", "3.9"),
        ("def f(word: str | None):\n    pass", "3.10"),
        ("print(n := 1)", "3.8"),
    ],
)
def test_what_is_newer_is_found(tmp_path, code, named):
    (tmp_path / "new.py").write_text(code)
    assert named in too_new([tmp_path / "new.py"])
