from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Set

import reframe as rfm
from reframe.core.builtins import variable

from mitigauge.harness import Benchmark
from mitigauge.node.job.timed import (
    built,
    chosen_cpu,
    expect,
    expect_at_least,
    printed,
    timed_runs,
    with_rate,
)
from mitigauge.node.job.workload import Run, Skipped, Task


@rfm.simple_test
class tlb_flush(Benchmark):
    """Walks over 50 pages, with a flush of one other page, the whole TLB or nothing in between.

    The flushes are also timed alone, for the net time. The kernel's count of faults must show
    every flush. tlb_flush_page_huge also says whether the node shows page fracturing.
    """

    suite = "kernel"
    sources = "micro"
    make_target = "tlb_flush"
    variants = {
        f"tlb_flush_{flush}_{pages}": {"flush": flush, "pages": pages}
        for pages in ("4k", "huge")
        for flush in ("none", "page", "full")
    }

    # trial_blocks sets the length of each of the five trials that look for fracturing.
    walked_pages = variable(int)
    passes = variable(int)
    trial_blocks = variable(int)
    protocols = {
        "smoke": {
            "walked_pages": 50,
            "passes": 1000,
            "trial_blocks": 20,
            "runs": 2,
            "warmups": 0,
            "estimate_seconds": 0.1,
        },
        "quick": {
            "walked_pages": 50,
            "passes": 100_000,
            "trial_blocks": 200,
            "estimate_seconds": 1,
        },
        "paper": {
            "walked_pages": 50,
            "passes": 500_000,
            "trial_blocks": 500,
            "estimate_seconds": 4,
        },
    }


# The rest runs on the nodes.

#: The pages that flushes.h maps and unmaps to cause each kind of flush.
FAULTS_PER_FLUSH = {"none": 0, "page": 1, "full": 2}
TRIALS = 5
#: As in flushes.h.
SPAN_PAGES = 128
CEILING = "/sys/kernel/debug/x86/tlb_single_page_flush_ceiling"


def runs(task: Task) -> Iterator[Run]:
    flush, pages = task.parameters["flush"], task.parameters["pages"]
    walked, passes = task.sizes["walked_pages"], task.sizes["passes"]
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
    """Record whether the node fractures pages, from trials that interleave all six variants.

    The variants themselves run one after another, which is too noisy for this.
    """
    if task.state["emulated"]:
        task.note(fracturing=None, fracturing_reason="An emulator has no real TLB.")
        return
    task.note(fracturing=None, fracturing_reason="The trials could not run.")
    program, sizes = built(task, "tlb_flush_trials"), task.sizes
    trials = printed(
        task, [program, chosen_cpu(task), sizes["walked_pages"], TRIALS, sizes["trial_blocks"]]
    )
    finding = find_fracturing(trials)
    task.note(
        fracturing=finding.fracturing, fracturing_reason=finding.reason, fracturing_trials=trials
    )


#: Nanoseconds for one walk, net of the flush before it: {"pages", "none", "page", "full"}.
WalkTimes = Dict[str, Any]

#: A full flush must slow the walk by this fraction, or there is nothing to compare with.
LEAST_REFILL = 0.25
#: What a one-page flush may cost, as a share of the full one, to count as harmless or as full.
HARMLESS_SHARE, FULL_SHARE = 0.3, 0.7


class Fracturing(NamedTuple):
    fracturing: Optional[bool]
    reason: str


def _effect(trial: WalkTimes) -> str:
    refill = trial["full"] - trial["none"]
    if trial["none"] <= 0 or refill < LEAST_REFILL * trial["none"]:
        return "no refill"
    share = (trial["page"] - trial["none"]) / refill
    if abs(share) <= HARMLESS_SHARE:
        return "harmless"
    return "full" if share >= FULL_SHARE else "unclear"


def _effects(trials: List[WalkTimes], pages: str) -> Set[str]:
    return {_effect(trial) for trial in trials if trial["pages"] == pages}


def find_fracturing(trials: List[WalkTimes]) -> Fracturing:
    """Say whether flushing one page also drops the TLB entries of unrelated huge pages.

    It answers only when every trial agrees. 4 KiB pages are the control.
    """
    huge, small = _effects(trials, "huge"), _effects(trials, "4k")
    if huge == {"harmless"}:
        return Fracturing(False, "A one-page flush left the huge pages in the TLB.")
    if huge == {"full"} and small == {"harmless"}:
        return Fracturing(True, "A one-page flush cost huge pages, and only those, a full refill.")
    if huge == small == {"full"}:
        return Fracturing(
            None,
            "A one-page flush cost both page sizes a full refill, as it does under PTI without "
            "INVPCID, so fracturing cannot be told apart.",
        )
    if huge == {"no refill"}:
        return Fracturing(
            None,
            "A full flush cost little more than none, as when every system call empties the TLB "
            "(PTI without PCID).",
        )
    return Fracturing(None, "The trials disagreed, or fell between the two answers.")
