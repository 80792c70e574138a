import hashlib
import io
import os
import shutil
import sys
import tarfile
from pathlib import Path
from typing import Dict, Iterator

import reframe as rfm
from reframe.core.builtins import variable

from mitigauge.harness import Benchmark
from mitigauge.node.job.timed import expect
from mitigauge.node.job.workload import Run, Task


@rfm.simple_test
class everyday(Benchmark):
    """Unpack an archive, compile, search files, start interpreters, and fill an SQLite database.

    Real tar, cc, grep, Python, awk, sh and sqlite3. What each leaves behind is read back.
    """

    suite = "cpu"
    sources = "everyday"
    variants = {
        f"everyday_{kind}": {"kind": kind}
        for kind in ("unpack", "compile", "search", "interpreters", "sqlite")
    }

    # Files are about 8 KiB. `starts` is for each of three interpreters.
    files = variable(int)
    units = variable(int)
    searches = variable(int)
    starts = variable(int)
    transactions = variable(int)
    protocols = {
        "smoke": {
            "runs": 2,
            "estimate_seconds": 0.2,
            "everyday_unpack": {"files": 100},
            "everyday_compile": {"units": 2},
            "everyday_search": {"files": 100, "searches": 2},
            "everyday_interpreters": {"starts": 2},
            "everyday_sqlite": {"transactions": 100},
        },
        "quick": {
            "estimate_seconds": 1,
            "everyday_unpack": {"files": 5000},
            "everyday_compile": {"units": 20},
            "everyday_search": {"files": 5000, "searches": 10},
            "everyday_interpreters": {"starts": 40},
            "everyday_sqlite": {"transactions": 5000},
        },
        "paper": {
            "estimate_seconds": 4,
            "everyday_unpack": {"files": 20_000},
            "everyday_compile": {"units": 80},
            "everyday_search": {"files": 20_000, "searches": 10},
            "everyday_interpreters": {"starts": 160},
            "everyday_sqlite": {"transactions": 20_000},
        },
    }


# The rest runs on the nodes.

#: Settings that users keep in their environment, and that would change the work.
PLAIN = {"TAR_OPTIONS": "", "GREP_OPTIONS": ""}


def _identify_version(task: Task, program: str) -> None:
    said = task.output([task.require(program), "--version"])
    task.identify(**{program: said.partition("\n")[0]})


def _fresh_folders(task: Task) -> Iterator[Path]:
    folder = Path(task.scratch, "run")
    while True:
        folder.mkdir()
        yield folder
        shutil.rmtree(str(folder))


def _sum_of_squares(last: int) -> int:
    return last * (last + 1) * (2 * last + 1) // 6


def _unpack(task: Task) -> Iterator[Run]:
    _identify_version(task, "tar")
    task.require("gzip")
    tree, archive = _tree(task.sizes["files"]), Path(task.scratch, "tree.tar.gz")
    with tarfile.open(str(archive), "w:gz", compresslevel=1) as packed:
        for name, text in tree.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            packed.addfile(member, io.BytesIO(text))
    for folder in _fresh_folders(task):
        # On standard input, because tar takes a colon in an archive's name for a remote host.
        run = task.time(["tar", "-xzf", "-"], stdin=str(archive), cwd=str(folder), env=PLAIN)
        expect("the count of intact files", _count_intact(folder, tree), len(tree))
        yield run


def _search(task: Task) -> Iterator[Run]:
    _identify_version(task, "grep")
    files, searches = task.sizes["files"], task.sizes["searches"]
    _write_tree(Path(task.scratch, "tree"), _tree(files))
    matches = Path(task.scratch, "matches")
    command = ["grep", "-rh", NEEDLE, *["tree"] * searches]
    while True:
        run = task.time(command, stdout=str(matches), cwd=task.scratch, env=PLAIN)
        lines = matches.read_text().splitlines()
        expect("the count of matches", len(lines), files * searches)
        expect("the count of files that matched", len(set(lines)), files)
        yield run


def _compile(task: Task) -> Iterator[Run]:
    _identify_version(task, "cc")
    units = task.sizes["units"]
    # The sources are copied, so that a slow shared file system is not what gets timed.
    for name in ("compile.sh", "unit.c", "total.c"):
        shutil.copy(os.path.join(task.source, name), task.scratch)
    for folder in _fresh_folders(task):
        env = {"TMPDIR": str(folder), "CCACHE_DISABLE": "1"}
        run = task.time(["sh", "../compile.sh", "..", str(units)], cwd=str(folder), env=env)
        answer = task.output([str(folder / "program")]).strip()
        expect("the compiled program's answer", answer, str(_sum_of_squares(units)))
        yield run


def _interpreters(task: Task) -> Iterator[Run]:
    task.require("awk")
    task.identify(python=sys.version.split()[0])
    rounds, count = task.sizes["starts"], Path(task.scratch, "count")
    script = shutil.copy(os.path.join(task.source, "interpreters.sh"), task.scratch)
    while True:
        run = task.time(["sh", script, sys.executable, str(rounds)], stdout=str(count))
        expect("the count of interpreters that ran", count.read_text().strip(), str(3 * rounds))
        yield run


def _sqlite(task: Task) -> Iterator[Run]:
    _identify_version(task, "sqlite3")
    schema, transaction, proof = (
        Path(task.source, f"{name}.sql").read_text() for name in ("schema", "transaction", "proof")
    )
    transactions, script = task.sizes["transactions"], Path(task.scratch, "script.sql")
    script.write_text(schema + transaction * transactions)
    # An empty start-up file stands in for the user's ~/.sqliterc.
    command = ["sqlite3", "-batch", "-bail", "-init", os.devnull, "entries.db"]
    for folder in _fresh_folders(task):
        run = task.time(command, stdin=str(script), cwd=str(folder))
        answers = task.output([*command, proof], cwd=str(folder)).split()
        expect("what the database holds", answers, ["ok", str(_sum_of_squares(transactions))])
        yield run


def runs(task: Task) -> Iterator[Run]:
    kinds = {
        "unpack": _unpack,
        "compile": _compile,
        "search": _search,
        "interpreters": _interpreters,
        "sqlite": _sqlite,
    }
    task.identify(file_system=task.facts["file_system"])
    return kinds[task.parameters["kind"]](task)


LINES = 128
NEEDLE = "needle"


def _text(index: int) -> bytes:
    """Return about 8 KiB of text, with the needle and the file's number on its last line."""
    digits = hashlib.shake_128(str(index).encode()).hexdigest(LINES * 8)
    lines = (
        f"{digits[at : at + 16]} = some ordinary text, of the kind in any source\n"
        for at in range(0, len(digits), 16)
    )
    return f"{''.join(lines)}{NEEDLE} {index}\n".encode()


def _tree(files: int) -> Dict[str, bytes]:
    return {f"d{index // 50}/f{index}.txt": _text(index) for index in range(files)}


def _write_tree(folder: Path, tree: Dict[str, bytes]) -> None:
    for name, text in tree.items():
        os.makedirs(str((folder / name).parent), exist_ok=True)
        (folder / name).write_bytes(text)


def _count_intact(folder: Path, tree: Dict[str, bytes]) -> int:
    paths = ((folder / name, text) for name, text in tree.items())
    return sum(path.is_file() and path.read_bytes() == text for path, text in paths)
