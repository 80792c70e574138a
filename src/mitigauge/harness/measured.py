"""The mixin by which a ReFrame check joins the bare command's campaign, on any system."""

import reframe as rfm
import reframe.utility.sanity as sn
from reframe.core.backends import getlauncher
from reframe.core.builtins import run_after, run_before
from reframe.core.runtime import valid_sysenv_comb

from mitigauge.harness import context, internals, launcher
from mitigauge.harness.bare import bare_command
from mitigauge.harness.joined import Joined
from mitigauge.harness.suite.loading import as_check, benchmark_name


class Measured(rfm.RegressionTestPlugin):  # type: ignore[misc]
    """`mitigauge run --check` measures a check in the same way with or without it."""

    takes_turns = True
    valid_prog_environs: list[str]
    _joined: Joined | None = None

    @run_after("init", always_last=True)  # type: ignore[untyped-decorator]
    def choose_partitions(self) -> None:
        internals.restore_search_path()
        self.valid_systems, self.local = ["*"], False
        self.tags.add("site")
        own = getattr(self, "valid_prog_environs", [])
        if not any(valid_sysenv_comb(["*"], own).values()):
            self.valid_prog_environs = ["*"]
        if internals.is_reframe():
            context.require_own_settings()
            self.local = context.folder().site.is_local
            check = as_check(self, benchmark_name(self))
            self.descr = check.description
            if context.given_step() or not bare_command().benchmarks(check):
                self.valid_systems = []

    @run_after("setup")  # type: ignore[untyped-decorator]
    def join_campaign(self) -> None:
        if internals.is_reframe():
            if self.local:  # That takes the partition's launcher away.
                self.job.launcher = getlauncher(launcher.NAME)()
            if not self.is_dry_run():
                self._joined = Joined(self)

    @run_after("run")  # type: ignore[untyped-decorator]
    def require_good_records(self) -> None:
        if self._joined:
            self._joined.require_good_records()

    @run_before("performance", always_last=True)  # type: ignore[untyped-decorator]
    def report_fastest(self) -> None:
        """Not beside perf_patterns, which exclude it, nor where each figure needs a reference."""
        if not self._joined or hasattr(self, "perf_patterns") or self.require_reference:
            return
        name, records = self._joined.benchmark, self._joined.records.values()
        own = (m for record in records for m in record["measurements"] if m["benchmark"] == name)
        fastest = min(run["seconds"] for each in own for run in each["runs"])
        unit = "s (emulated)" if any(record["emulated"] for record in records) else "s"
        self.perf_variables[name] = sn.make_performance_function(lambda: fastest, unit)
