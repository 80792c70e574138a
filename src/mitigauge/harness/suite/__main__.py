"""What `mitigauge run` starts to prepare or measure a site's checks on one architecture."""

import contextlib
import os
import secrets
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path

from mitigauge.campaign.architectures import Prepared, alike, architectures, prepared, prepared_file
from mitigauge.campaign.checks import Check
from mitigauge.campaign.launch import end_with_parent
from mitigauge.campaign.staging import build_name
from mitigauge.campaign.step import BootStep, steps_beside
from mitigauge.errors import MitigaugeError
from mitigauge.harness import context
from mitigauge.harness.suite.boot import Boot, one_by_one
from mitigauge.harness.suite.launch import Launch, case_job, run_together
from mitigauge.harness.suite.loading import load
from mitigauge.harness.suite.once import Once
from mitigauge.harness.suite.pipeline import Pipeline, outcome_of
from mitigauge.harness.suite.reading import declared
from mitigauge.harness.suite.settings import start_reframe
from mitigauge.node.files import write_json
from mitigauge.node.job.changed import changes_only_builds
from mitigauge.node.job.workload import Skipped


class _Builds:
    """The site's cases as one set of builds has them. Its fixtures are its own too."""

    def __init__(self, once: Once):
        self.suite = load(once.folder.site, once.folder.plan.check_files)
        self.once, self.pipeline = once, Pipeline(once)

    def stage_to_prepare(self, name: str) -> Path:
        """A case that others depend on has the usual folder for that part."""
        needed = {each for case in self.suite.cases.values() for each in case.deps}
        return self.pipeline.stage / ("measured" if self.suite.cases.get(name) in needed else "")


class _OnArchitecture:
    def __init__(self, architecture: str, is_preparing: bool):
        self.folder = folder = context.folder()
        self._file, self._earlier = (
            prepared_file(folder, architecture),
            prepared(folder, architecture),
        )
        self._nodes = architectures(folder)[architecture]
        start_reframe(folder.site, self._nodes)
        self._usual = Once(folder, architecture, may_run=is_preparing)
        #: By the name of the builds.
        self._builds: dict[str, _Builds] = {}
        #: A check finds its dependencies only while its case lives.
        self._cases: list[object] = []

    def prepare(self, benchmarks: list[str]) -> None:
        """Runs the builds and fixtures, and learns each job's shape."""
        first, *others = every = dict.fromkeys(map(self._builds_of, self.folder.plan.labels))
        for builds in every:
            builds.once.forget_failures()
        found = Prepared()
        for name in benchmarks:
            found.nodes[name] = self._earlier.nodes.get(name, 1)
            for builds in others:
                with contextlib.suppress(Exception):  # The configuration's record will tell of it.
                    self._launch(builds, name, builds.stage_to_prepare(name))
            try:
                launch = self._launch(first, name, first.stage_to_prepare(name))
            except Exception as error:
                found.obstacles[name] = outcome_of(error)[1]
                continue
            found.nodes[name] = span = launch.shape.nodes
            if span > self._most_nodes:
                found.obstacles[name] = str(launch.why_not_on(()))
            elif not hasattr(launch.test, "takes_turns"):  # Measured joins whatever it reports.
                variables = declared(launch.test, self.folder.site)
                if unclear := [key for key, each in variables.items() if not each.better]:
                    earlier = found.unclear.get(launch.check.name, [])
                    found.unclear[launch.check.name] = list(dict.fromkeys(earlier + unclear))
        self._file.parent.mkdir(parents=True, exist_ok=True)
        write_json(str(self._file), found.model_dump())

    def measure(self, step: BootStep) -> None:
        boot = Boot(self.folder, step)
        boot.bring_up()
        for name in step.units:
            check = self._check_of(step.label, name)
            if check.placement == "turns" or self.folder.site.reframe.of(check.name).take_turns:
                for part in one_by_one(step, name):
                    self._measure(boot, name, boot.parts_of(part))
            else:
                self._measure(boot, name, boot.parts_of(step))
            print("A job has ended.", flush=True)  # Any output wakes mitigauge.

    def _measure(self, boot: Boot, name: str, step: BootStep) -> None:
        parts, stages, builds = [], [], self._builds_of(step.label)
        for part in one_by_one(step, name):
            stage = self._usual.place("runs") / secrets.token_hex(4)
            try:
                launch = self._launch(builds, name, stage)
            except Exception as error:
                check = self._check_of(step.label, name)
                case_job(self.folder, check, part).give_up(*outcome_of(error))
                continue
            for number, other in enumerate(steps_beside(self.folder.plan, part)):
                if self._builds_of(other.label) is not builds:
                    own = stage / f"beside-{number}"
                    launch.others[other.label] = self._launch_beside(other.label, name, own)
            parts.append((launch, part))
            stages.append(stage)
        run_together(boot.queue, parts)
        for (launch, _), stage in zip(parts, stages, strict=True):
            if not launch.has_failed:
                shutil.rmtree(stage, ignore_errors=True)
        self._cases.clear()

    @property
    def _most_nodes(self) -> int:
        return max(map(len, alike(self.folder, self._nodes)))

    def _builds_of(self, label: str) -> _Builds:
        process = self.folder.plan.configuration(label).process
        if (name := build_name(process)) not in self._builds:
            self._builds[name] = _Builds(replace(self._usual, process=process if name else None))
        return self._builds[name]

    def _check_of(self, label: str, name: str) -> Check:
        checks = self._builds_of(label).suite.checks.values()
        found = (check for check in checks if name in check.variants)
        return next(found, None) or Check(name.partition("%")[0], "site", "", "node", {name: {}})

    def _launch_beside(self, label: str, name: str, stage: Path) -> Launch | tuple[str, str]:
        try:
            return self._launch(self._builds_of(label), name, stage)
        except Exception as error:
            status, reason = outcome_of(error)
            # The usual build has worked, so this compiler or CPU lacks what the flags ask for.
            process = self.folder.plan.configuration(label).process
            return "skipped" if process and changes_only_builds(process) else status, reason

    def _launch(self, builds: _Builds, name: str, stage: Path) -> Launch:
        if name not in builds.suite.cases:
            raise Skipped("ReFrame has no such case for the processor of these nodes.")
        # num_tasks = 0 asks for every node. Their number must not change in a campaign.
        is_known = name in self._earlier.nodes and name not in self._earlier.obstacles
        flexible = self._earlier.nodes[name] if is_known else self._most_nodes
        case = builds.pipeline.written(builds.suite.cases[name], stage, flexible)
        self._cases.append(case)
        check = next(each for each in builds.suite.checks.values() if name in each.variants)
        return Launch(self.folder, check, name, case.check)


def main(action: str, architecture: str) -> int:
    end_with_parent(context.folder().site)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    step = context.given_step()
    assert step
    try:
        suite = _OnArchitecture(architecture, action == "prepare")
        if action == "prepare":
            suite.prepare(list(step.units))
        else:
            suite.measure(step)
    except (MitigaugeError, OSError) as error:
        return context.complain(error)
    return 0


if __name__ == "__main__":
    sys.exit(main(os.environ["MITIGAUGE_ACTION"], os.environ["MITIGAUGE_ARCHITECTURE"]))
