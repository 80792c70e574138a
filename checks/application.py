from typing import Any

import reframe as rfm
from reframe.core.builtins import parameter

from mitigauge.harness import Benchmark
from mitigauge.harness.assignment import assignment
from mitigauge.harness.internals import is_reframe
from mitigauge.plan.checks import Check
from mitigauge.settings.site import Site

NAMES = list(assignment().site.application) if is_reframe() else []


class application(Benchmark):
    """A command from the site file. Every run must exit 0 and print its success pattern."""

    suite = "applications"
    sources = "command"
    program = "command_runs.py"
    application_name = parameter(NAMES)

    @classmethod
    def offered(cls, site: Site) -> list[Check]:
        return [
            Check(name, cls.suite, " ".join(each.command), cls.placement, {name: {}})
            for name, each in site.application.items()
        ]

    def as_check(self) -> Check:
        return self.offered(assignment().site)[NAMES.index(self.application_name)]

    def amend_job(self, job: dict[str, Any]) -> None:
        wanted = assignment().site.application[self.application_name]
        job["benchmarks"][0]["inputs"] = wanted.model_dump(exclude={"runs"})


if NAMES:
    rfm.simple_test(application)
