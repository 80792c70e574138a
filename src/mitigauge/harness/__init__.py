"""Turns ReFrame's checks into jobs, and the jobs' answers into records.

A check comes in by deriving from `Benchmark` or by mixing in `Measured`; a site's unedited checks
come in through `suite`. Their cases are set up by `__main__` for `mitigauge run`, or by the user's
own `reframe` command through `bare`. Either way `dispatch.Dispatcher` runs the jobs. The other
commands need only `catalogue`, which lists the checks.

This is the only package that imports ReFrame. It may import every package but `cli` and `lab`.
"""

from mitigauge.harness.benchmark import Benchmark
from mitigauge.harness.measured import Measured
from mitigauge.node.job.workload import Skipped

__all__ = ["Benchmark", "Measured", "Skipped"]
