from dataclasses import replace

import reframe as rfm
from reframe.core.builtins import parameter, run_before

from mitigauge.campaign.checks import Check
from mitigauge.campaign.staging import build_name
from mitigauge.harness import Benchmark, Measured, context
from mitigauge.node.private import named
from mitigauge.node.schema import Values
from mitigauge.settings.applications import Application
from mitigauge.settings.protocols import Size
from mitigauge.settings.site import Site

APPLICATIONS = context.folder().site.applications if context.has_campaign() else {}


@rfm.simple_test
class application(Benchmark):
    """A table of the site file or of config/applications.toml: a command, its proof and metrics."""

    sources = "application"
    program = "application_runs.py"
    application_name = parameter(APPLICATIONS)

    @classmethod
    def offered(cls, site: Site) -> list[Check]:
        (usual,) = super().offered(site)
        return [_declared(usual, name, each) for name, each in site.applications.items()]

    def as_check(self) -> Check:
        offered = self.offered(context.folder().site)
        return next(check for check in offered if check.name == self.application_name)

    def benchmark_sizes(self) -> dict[str, Size]:
        """Return the sizes from the application's table, with this case's numbers of runs.

        They are not ReFrame variables, because a size may have the name of one of ReFrame's own.
        """
        sizes = self.planned_sizes().items()
        return {name: each.but(runs=self.runs, warmups=self.warmups) for name, each in sizes}

    def inputs_of_case(self, label: str) -> Values:
        name, step, work = self.application_name, self.job.case.step, context.folder().work
        inputs = APPLICATIONS[name].model_dump()
        # Its prepare step may be a build. In a folder of the site's there is room for only one.
        process = context.folder().plan.configuration(label).process
        own = "" if inputs["directory"] else build_name(process)
        inputs["prepared"] = str(work / "inputs" / f"{name}-prepared{own}")
        inputs["notes"], inputs["configuration"] = str(work / "inputs" / f"{name}-notes"), label
        inputs["failed"] = str(work / "failed" / name / label / f"round-{step.round}")
        if inputs["nodes"] > 1 and not inputs["scratch"]:  # Every rank must see the run's folder.
            inputs["scratch"] = str(work)
        return inputs

    @run_before("setup")  # type: ignore[untyped-decorator]
    def yield_to_a_check_of_the_same_name(self) -> None:
        kinds, name = Measured.__subclasses__(), self.application_name
        for kind in kinds:
            kinds += kind.__subclasses__()
        self.skip_if(name in {kind.__name__ for kind in kinds}, f"{name} is a check of your own")

    @run_before("run")  # type: ignore[untyped-decorator]
    def ask_for_gpus(self) -> None:
        gpus = APPLICATIONS[self.application_name].gpus_per_node
        if gpus:
            self.job.options.append(f"--gres=gpu:{gpus}")


def _declared(usual: Check, name: str, table: Application) -> Check:
    # Side by side in one folder, a run could be judged by another's file.
    shares_output = table.output and (table.directory or table.output.startswith("/"))
    return replace(
        usual,
        name=name,
        suite=table.suite,
        description=table.description or " ".join(named(table.command)),
        variants={name: {}},
        placement="turns" if table.take_turns or shares_output else "node",
        nodes=table.nodes,
        metrics=tuple(table.metric),
        wall_time=table.wall_time,
        is_built_from_source=bool(table.prepare),
    )
