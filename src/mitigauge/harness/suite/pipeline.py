"""Takes a site's cases through ReFrame's pipeline, on the nodes of one architecture."""

from pathlib import Path
from typing import Any

from reframe.core.exceptions import (
    ExpectedFailureError,
    PerformanceError,
    SkipTestError,
    UnexpectedSuccessError,
)

from mitigauge.errors import MeasurementError
from mitigauge.harness import internals
from mitigauge.harness.suite.once import Once
from mitigauge.harness.suite.settings import stage_under
from mitigauge.node.job.workload import Skipped


def outcome_of(error: Exception) -> tuple[str, str]:
    """The status and reason for a case that raised it."""
    if isinstance(error, Skipped | SkipTestError | ExpectedFailureError):
        return "skipped", str(error) or "The check skipped itself."
    is_plain = type(error).__module__.startswith(("reframe", "mitigauge"))
    return "failed", str(error) if is_plain else f"The check's code failed: {error!r}"


class Pipeline:
    def __init__(self, once: Once):
        self._once = once
        #: Always the same, since what is built there can hold its own path.
        self.stage = once.place("stage")
        #: The dependencies that are finished, each with its error.
        self._finished: dict[Any, Exception | None] = {}

    def written(self, case: Any, stage: Path, flexible_nodes: int) -> Any:
        """A copy of the case, as far as the writing of its job's script."""
        for dependency in case.deps:
            self.finish(dependency, flexible_nodes)
        copy = internals.copy_of(case)
        stage_under(stage)
        self._build(copy, flexible_nodes)
        internals.take_over(copy.check.job, lambda: None)
        copy.check.run()
        return copy

    def finish(self, case: Any, flexible_nodes: int) -> None:
        """A fixture, or a check that another depends on."""
        if case not in self._finished:
            for dependency in case.deps:
                self.finish(dependency, flexible_nodes)
            try:
                self._finished[case] = None
                self._run(case, flexible_nodes)
            except Exception as error:
                status, reason = outcome_of(error)
                kind = Skipped if status == "skipped" else MeasurementError
                where = f"\nIts files are in {case.check.stagedir}." * ("files are" not in reason)
                self._finished[case] = kind(f"It needs {case.check.name}: {reason}{where}")
        if failure := self._finished[case]:
            raise failure

    def _run(self, case: Any, flexible_nodes: int) -> None:
        case.prepare()
        stage_under(self.stage)
        self._build(case, flexible_nodes)
        test = case.check
        if test.job:
            self._once.take_over(test, test.job)
        for stage in (test.run, test.run_wait, test.sanity):
            stage()
        try:
            test.performance()
        except (PerformanceError, ExpectedFailureError, UnexpectedSuccessError):
            return  # Its references are not what is asked here.

    def _build(self, case: Any, flexible_nodes: int) -> None:
        test = case.check
        test.setup(case.partition, case.environ, sched_flex_alloc_nodes=flexible_nodes)
        if test.build_job:
            self._once.take_over(test, test.build_job)
        test.compile()
        test.compile_wait()
