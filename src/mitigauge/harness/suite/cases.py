"""Prepares a site's checks on one architecture, and asks for their jobs in each boot."""

import contextlib
import secrets
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

from mitigauge.campaign.architectures import Prepared, alike, architectures, prepared, prepared_file
from mitigauge.campaign.checks import Check
from mitigauge.campaign.staging import build_name
from mitigauge.campaign.step import BootStep, steps_beside
from mitigauge.harness.dispatch import JobRequest
from mitigauge.harness.suite.judging import declared
from mitigauge.harness.suite.loading import load, start_reframe
from mitigauge.harness.suite.pipeline import Pipeline, SavedJobs, outcome_of
from mitigauge.harness.suite.script import CheckScript, ScriptRequest, one_by_one
from mitigauge.node.files import write_json
from mitigauge.node.job.changed import changes_only_builds
from mitigauge.node.job.workload import Skipped
from mitigauge.settings.layout import Cell
from mitigauge.store.folder import Folder


class _Builds:
    """Holds one copy of the site's cases, with builds and fixtures of its own."""

    def __init__(self, saved: SavedJobs):
        self.suite = load(saved.folder.site, saved.folder.plan.check_files)
        self.saved, self.pipeline = saved, Pipeline(saved)

    def stage_to_prepare(self, name: str) -> Path:
        """Return a case's folder. If others depend on the case, that run has the usual one."""
        needed = {each for case in self.suite.cases.values() for each in case.deps}
        return self.pipeline.stage / ("measured" if self.suite.cases.get(name) in needed else "")


class SiteCases:
    """The cases of a site's checks, under the site's own ReFrame settings."""

    def __init__(self, folder: Folder, architecture: str, is_preparing: bool):
        self.folder, self._file = folder, prepared_file(folder, architecture)
        self._earlier = prepared(folder, architecture)
        self._nodes = architectures(folder)[architecture]
        start_reframe(folder.site, self._nodes)
        self._usual = SavedJobs(folder, architecture, may_run=is_preparing)
        #: By the name of the builds.
        self._builds: dict[str, _Builds] = {}
        #: The folder of each job that has not been concluded, by its benchmark and unit.
        self._stages: dict[Cell, Path] = {}

    def prepare(self, benchmarks: list[str]) -> None:
        """Run the builds and fixtures, and learn each job's shape."""
        first, *others = every = dict.fromkeys(map(self._builds_of, self.folder.plan.labels))
        for builds in every:
            builds.saved.forget_failures()
        found = Prepared()
        for name in benchmarks:
            found.nodes[name] = self._earlier.nodes.get(name, 1)
            for builds in others:
                with contextlib.suppress(Exception):  # The configuration's record will tell of it.
                    self._script(builds, name, builds.stage_to_prepare(name))
            try:
                script = self._script(first, name, first.stage_to_prepare(name))
            except Exception as error:
                found.obstacles[name] = outcome_of(error)[1]
                continue
            found.nodes[name] = span = script.shape.nodes
            if span > self._most_nodes:
                found.obstacles[name] = str(script.why_not_on(()))
            elif not hasattr(script.test, "takes_turns"):  # Measured joins whatever it reports.
                variables = declared(script.test, self.folder.site)
                if unclear := [key for key, each in variables.items() if not each.better]:
                    earlier = found.unclear.get(script.check.name, [])
                    found.unclear[script.check.name] = list(dict.fromkeys(earlier + unclear))
        self._file.parent.mkdir(parents=True, exist_ok=True)
        write_json(str(self._file), found.model_dump())

    def requests(self, step: BootStep) -> list[JobRequest]:
        """Return a request for each benchmark on each of its units."""
        requests: list[JobRequest] = []
        for name in step.units:
            check = self._check_of(step.label, name)
            for part in one_by_one(step, name):
                write = partial(self._script_with_others, name, part)
                requests.append(ScriptRequest(self.folder, check, part, write))
        return requests

    def conclude(self, request: JobRequest) -> None:
        """Remove an ended job's folder, unless a run has failed."""
        assert isinstance(request, ScriptRequest)
        (cell,) = request.step.cells
        stage, script, request.script = self._stages.pop(cell), request.script, None
        if script and not script.has_failed:
            shutil.rmtree(stage, ignore_errors=True)

    def _script_with_others(self, name: str, part: BootStep) -> CheckScript:
        """Write a job's script, and those of the configurations with own builds that share it."""
        (cell,), builds = part.cells, self._builds_of(part.label)
        self._stages[cell] = stage = self._usual.place("runs") / secrets.token_hex(4)
        script = self._script(builds, name, stage)
        for number, other in enumerate(steps_beside(self.folder.plan, part)):
            if self._builds_of(other.label) is not builds:
                own = stage / f"beside-{number}"
                script.others[other.label] = self._script_beside(other.label, name, own)
        return script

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

    def _script_beside(self, label: str, name: str, stage: Path) -> CheckScript | tuple[str, str]:
        try:
            return self._script(self._builds_of(label), name, stage)
        except Exception as error:
            status, reason = outcome_of(error)
            # The usual build has worked, so this compiler or CPU lacks what the flags ask for.
            process = self.folder.plan.configuration(label).process
            return "skipped" if process and changes_only_builds(process) else status, reason

    def _script(self, builds: _Builds, name: str, stage: Path) -> CheckScript:
        if name not in builds.suite.cases:
            raise Skipped("ReFrame has no such case for the processor of these nodes.")
        # num_tasks = 0 asks for every node. Their number must not change in a campaign.
        is_known = name in self._earlier.nodes and name not in self._earlier.obstacles
        flexible = self._earlier.nodes[name] if is_known else self._most_nodes
        case = builds.pipeline.written(builds.suite.cases[name], stage, flexible)
        check = next(each for each in builds.suite.checks.values() if name in each.variants)
        return CheckScript(self.folder, check, name, case.check, case)
