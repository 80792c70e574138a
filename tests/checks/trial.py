"""Runs one benchmark at smoke size from a copy of its source, which a test may first spoil."""

import platform
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest
from reframe.utility import import_module_from_file

from mitigauge.campaign.staging import copy_program
from mitigauge.harness.catalogue import catalogue
from mitigauge.settings.protocols import size
from mitigauge.settings.site import Site

from .here import measure_here

_HUGE = Path("/sys/kernel/mm/transparent_hugepage/enabled")
huge_pages_on_offer = pytest.mark.skipif(
    not _HUGE.exists() or "[never]" in _HUGE.read_text(), reason="needs transparent huge pages"
)
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")


@cache
def declared(name):
    return next(check for check in catalogue(Site()) if check.name == name)


def defined(check, name):
    """Something from a check's file, outside its class."""
    return getattr(import_module_from_file(str(declared(check).file)), name)


class Trial:
    def __init__(self, check, folder):
        self.name, self.check = check, declared(check)
        # Every test also shows that awkward paths do no harm.
        self.scratch = folder / "scratch: é $x"
        self.scratch.mkdir()
        self.program = copy_program(declared(check), folder / "source é")
        self.source = self.program.parent

    def spoil(self, name, old, new):
        text = (self.source / name).read_text()
        assert text.count(old) == 1, f"{name} should hold {old!r} once"
        (self.source / name).write_text(text.replace(old, new))
        return self

    def wrap(self, impostor, program, script):
        """Puts a shell script in front of a program, with the real one in $REAL."""
        impostor(program, f"REAL='{shutil.which(program)}'\n{script}")
        return self

    def build(self, *words):
        if (self.source / "Makefile").exists():
            target = [self.check.make_target] if self.check.make_target else []
            subprocess.run(["make", "-s", *(words or target)], cwd=self.source, check=True)
        return self

    def disassembly(self, binary, function):
        command = ["objdump", f"--disassemble={function}", self.build().source / binary]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def measure(self, benchmark=None, runs=1, **sizes):
        benchmark = benchmark or self.name
        shipped = size(Site(), "smoke", self.name, benchmark).sizes
        parameters = self.check.variants[benchmark]
        inputs = {"scratch": str(self.scratch)}
        self.build()
        result = measure_here(
            str(self.program), benchmark, shipped | sizes, parameters, inputs, runs=runs
        )
        assert not list(self.scratch.iterdir())
        return result

    def passes(self, benchmark=None, **options):
        result = self.measure(benchmark, **options)
        assert result["status"] == "ok", result["reason"]
        for run in result["runs"]:
            assert run["seconds"] > 0
            assert run["user_seconds"] >= 0
            assert run["system_seconds"] >= 0
        return result

    def ends(self, status, reason, benchmark=None, **options):
        result = self.measure(benchmark, **options)
        assert (result["status"], result["runs"]) == (status, []), result["reason"]
        assert reason in result["reason"]
        return result

    def fails(self, reason, benchmark=None, **options):
        return self.ends("failed", reason, benchmark, **options)

    def skips(self, reason, benchmark=None, **options):
        return self.ends("skipped", reason, benchmark, **options)
