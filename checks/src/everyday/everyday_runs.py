"""Everyday commands, timed whole, on files made here."""

import io
import os
import shutil
import sys
import tarfile
from pathlib import Path
from typing import Any, Iterator

import text_tree

from mitigauge.node.job.workload import Run, Task, WorkFailed

#: Settings that users keep in their environment, and that would change the work.
PLAIN = {"TAR_OPTIONS": "", "GREP_OPTIONS": ""}


def _expect(what: str, found: Any, expected: Any) -> None:
    if found != expected:
        raise WorkFailed(f"The work was not done: {what} is {found!r}, and should be {expected!r}.")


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
    tree, archive = text_tree.contents(task.sizes["files"]), Path(task.scratch, "tree.tar.gz")
    with tarfile.open(str(archive), "w:gz", compresslevel=1) as packed:
        for name, text in tree.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            packed.addfile(member, io.BytesIO(text))
    for folder in _fresh_folders(task):
        # On standard input, because tar takes a colon in an archive's name for a remote host.
        run = task.time(["tar", "-xzf", "-"], stdin=str(archive), cwd=str(folder), env=PLAIN)
        _expect("the count of intact files", text_tree.count_intact(folder, tree), len(tree))
        yield run


def _search(task: Task) -> Iterator[Run]:
    _identify_version(task, "grep")
    files, searches = task.sizes["files"], task.sizes["searches"]
    text_tree.write(Path(task.scratch, "tree"), text_tree.contents(files))
    matches = Path(task.scratch, "matches")
    command = ["grep", "-rh", text_tree.NEEDLE, *["tree"] * searches]
    while True:
        run = task.time(command, stdout=str(matches), cwd=task.scratch, env=PLAIN)
        lines = matches.read_text().splitlines()
        _expect("the count of matches", len(lines), files * searches)
        _expect("the count of files that matched", len(set(lines)), files)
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
        _expect("the compiled program's answer", answer, str(_sum_of_squares(units)))
        yield run


def _interpreters(task: Task) -> Iterator[Run]:
    task.require("awk")
    task.identify(python=sys.version.split()[0])
    rounds, count = task.sizes["starts"], Path(task.scratch, "count")
    script = shutil.copy(os.path.join(task.source, "interpreters.sh"), task.scratch)
    while True:
        run = task.time(["sh", script, sys.executable, str(rounds)], stdout=str(count))
        _expect("the count of interpreters that ran", count.read_text().strip(), str(3 * rounds))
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
        _expect("what the database holds", answers, ["ok", str(_sum_of_squares(transactions))])
        yield run


def runs(task: Task) -> Iterator[Run]:
    kinds = {
        "unpack": _unpack,
        "compile": _compile,
        "search": _search,
        "interpreters": _interpreters,
        "sqlite": _sqlite,
    }
    if min(task.sizes.values()) < 1:
        raise WorkFailed(f"Nothing to do with {task.sizes}. Set positive [sizes.everyday].")
    task.identify(file_system=task.facts["file_system"])
    return kinds[task.parameters["kind"]](task)
