from dataclasses import replace

import reframe as rfm
from reframe.core.builtins import parameter

from mitigauge.harness import Benchmark, context
from mitigauge.harness.internals import is_reframe
from mitigauge.node.schema import Values
from mitigauge.plan.checks import Check
from mitigauge.settings.site import Site

NAMES = list(context.folder().site.application) if is_reframe() else []


class application(Benchmark):
    """A command from the site file. Every run must exit 0 and print its success pattern."""

    suite = "applications"
    sources = "command"
    program = "command_runs.py"
    application_name = parameter(NAMES)

    @classmethod
    def offered(cls, site: Site) -> list[Check]:
        (usual,) = super().offered(site)
        return [
            replace(usual, name=name, description=" ".join(each.command), variants={name: {}})
            for name, each in site.application.items()
        ]

    def as_check(self) -> Check:
        return self.offered(context.folder().site)[NAMES.index(self.application_name)]

    def inputs_of_case(self) -> Values:
        return context.folder().site.application[self.application_name].model_dump(exclude={"runs"})


if NAMES:
    rfm.simple_test(application)
