"""The base class of mitigauge's own checks."""

import reframe as rfm
from reframe.core.builtins import run_after, sanity_function, variable

from mitigauge.harness import context
from mitigauge.harness.case import Case
from mitigauge.node.schema import Values
from mitigauge.settings.protocols import Size, size


class Benchmark(rfm.RunOnlyRegressionTest, Case):  # type: ignore[misc]
    """A fixed amount of work, which a generator `runs(task)` times and proves on the nodes.

    docs/development.md says how to write one.
    """

    sourcesdir = None
    runs = variable(int)
    warmups = variable(int)
    #: By protocol, the values of the check's variables. It must be a literal.
    protocols: dict[str, Values] = {}

    @run_after("init")  # type: ignore[untyped-decorator]
    def set_variables(self) -> None:
        """The protocol and the site file set those that -S has not."""
        check, folder = self.as_check(), context.folder()
        values: Values = {}
        for benchmark in (*check.variants, ""):
            values |= size(folder.site, folder.plan.protocol, check.name, benchmark).variables
        self._protocols_own = {key: values[key] for key in values if not hasattr(self, key)}
        for key, value in self._protocols_own.items():
            setattr(self, key, value)
        self.declare_fastest(self.benchmarks_asked_for(), "s")

    def benchmark_sizes(self) -> dict[str, Size]:
        """A variable that -S or a hook has set holds for every benchmark of the check."""
        sizes, usual = Case.benchmark_sizes(self), self._protocols_own
        now = {key: getattr(self, key) for each in sizes.values() for key in each.variables}
        changed = {key: value for key, value in now.items() if usual.get(key) != value}
        return {name: each.but(**changed) for name, each in sizes.items()}

    @sanity_function  # type: ignore[untyped-decorator]
    def record_is_good(self) -> bool:
        return self.require_good_record()
