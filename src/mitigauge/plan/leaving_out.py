"""Leaves out of a plan what a configuration cannot affect, so that it never counts as ok.

This is what can be told beforehand. A job skips what only a node or a first trial can show.
"""

from collections.abc import Sequence

from mitigauge.node import protection
from mitigauge.node.job.changed import changes_only_builds
from mitigauge.node.job.turns import NOT_BUILT
from mitigauge.node.schema import Process
from mitigauge.plan.checks import Check
from mitigauge.plan.plan import LeftOut, Plan
from mitigauge.settings.site import Site


def without_unaffected(site: Site, plan: Plan, checks: Sequence[Check]) -> Plan:
    found = [
        LeftOut(configuration=each.name, kernel=each.kernel, benchmark=name, reason=why)
        for each in plan.configurations
        if each.beside and each.process
        for check in checks
        if (why := _why_unaffected(site, plan, each.process, check))
        for name in check.variants
        if name in plan.benchmarks
    ]
    plan = plan.model_copy(update={"left_out": (*plan.left_out, *found)})
    compared = [b for b in plan.benchmarks if sum(plan.has(c, b) for c in plan.labels) > 1]
    # With nothing at all to compare, the baseline is still measured, and the verdict says why.
    return plan.model_copy(update={"benchmarks": tuple(compared)}) if found and compared else plan


def _why_unaffected(site: Site, plan: Plan, process: Process, check: Check) -> str | None:
    if changes_only_builds(process) and not check.is_built_from_source:
        return NOT_BUILT
    # Only here is this process in the boot that will be measured.
    if not (site.is_local and plan.only_takes_turns):
        return None
    status = protection.status_of()
    reasons = (protection.why_not_switchable(name, status[name]) for name in process["protect"])
    return next(filter(None, reasons), None)
