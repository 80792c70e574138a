"""Walks over a few pages, with a TLB flush between them."""

from typing import Iterator

import fracturing
from timed_program import (
    built,
    chosen_cpu,
    expect,
    expect_at_least,
    printed,
    refuse_empty_work,
    timed_runs,
    with_rate,
)

from mitigauge.node.job.workload import Run, Skipped, Task

#: The pages that flushes.h maps and unmaps to cause each kind of flush.
FAULTS_PER_FLUSH = {"none": 0, "page": 1, "full": 2}
TRIALS = 5
#: As in flushes.h.
SPAN_PAGES = 128
CEILING = "/sys/kernel/debug/x86/tlb_single_page_flush_ceiling"


def runs(task: Task) -> Iterator[Run]:
    flush, pages = task.parameters["flush"], task.parameters["pages"]
    walked, passes = task.sizes["walked_pages"], task.sizes["passes"]
    refuse_empty_work(task)
    if flush == "full":
        _require_full_flush(task)
    if (flush, pages) == ("page", "huge"):
        _note_fracturing(task)
    faults = passes * FAULTS_PER_FLUSH[flush]
    for run in timed_runs(task, "tlb_flush_timed", flush, pages, walked, passes):
        expect(f"the count of pages touched {passes} times", run.pop("pages_walked"), walked)
        for found in (run["page_faults"], run.pop("flush_faults")):
            expect_at_least("the kernel's count of faults on flushed pages", found, faults)
        if pages == "huge":
            task.note(huge_pages_granted=True)
        run["net_seconds"] = run["seconds"] - run["flush_seconds"]
        run["net_ns_per_pass"] = run["net_seconds"] / passes * 1e9
        yield with_rate(run, "pass", passes)


def _require_full_flush(task: Task) -> None:
    try:
        with open(CEILING) as file:
            ceiling = int(file.read())
    except OSError:
        task.note(flush_ceiling=None)  # Only root may read it.
        return
    task.note(flush_ceiling=ceiling)
    if ceiling >= SPAN_PAGES:
        raise Skipped(f"{CEILING} is {ceiling}, so dropping {SPAN_PAGES} pages is no full flush.")


def _note_fracturing(task: Task) -> None:
    """Variants run one after another, which is too coarse; these trials interleave all six."""
    if task.state["emulated"]:
        task.note(fracturing=None, fracturing_reason="An emulator has no real TLB.")
        return
    task.note(fracturing=None, fracturing_reason="The trials could not run.")
    program, sizes = built(task, "tlb_flush_trials"), task.sizes
    trials = printed(
        task, [program, chosen_cpu(task), sizes["walked_pages"], TRIALS, sizes["trial_blocks"]]
    )
    finding = fracturing.find(trials)
    task.note(
        fracturing=finding.fracturing, fracturing_reason=finding.reason, fracturing_trials=trials
    )
