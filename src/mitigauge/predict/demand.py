"""Takes the counting out of a profile's times, or refuses where that cannot be done."""

import math
from dataclasses import dataclass, replace

from mitigauge.errors import InputError
from mitigauge.node.schema import RankUsage
from mitigauge.predict.profile.document import Profile

#: The largest share of a run under strace that is taken out, rather than asking for true times.
MOST_DISTURBED = 0.1
#: Whatever the trial said, no more of a run than this is put down to counting.
_MOST_COUNTING = 0.75


@dataclass(frozen=True)
class Demand:
    """This holds what a process tree did, with its times as in the baseline, uncounted."""

    seconds: float
    user_seconds: float
    system_seconds: float
    syscalls: float
    page_faults: float
    context_switches: float
    resident_bytes: float

    @property
    def entries(self) -> float:
        return self.syscalls + self.page_faults

    @property
    def busy_seconds(self) -> float:
        """Return the time over which a cost is spread: CPU time, or elapsed time if longer."""
        return max(self.seconds, self.user_seconds + self.system_seconds)

    @property
    def is_parallel(self) -> bool:
        return self.busy_seconds > 1.2 * self.seconds

    def scaled(self, factor: float) -> "Demand":
        times = ("seconds", "user_seconds", "system_seconds")
        return replace(self, **{name: getattr(self, name) * factor for name in times})


@dataclass(frozen=True)
class Demands:
    """This holds each rank's likely Demand, and its shortest and longest."""

    likely: list[Demand]
    #: With counting at twice its cost in the trial, and at none.
    shortest: list[Demand]
    longest: list[Demand]
    #: The largest share of a rank's time that was taken out.
    counting_share: float = 0.0
    #: strace's own switches are mixed in with the application's.
    switches_in_doubt: bool = False
    #: The times are the user's, shared out as they were in a disturbed run.
    split_in_doubt: bool = False


def demands(path: str, profile: Profile, timing: Profile | None, seconds: float | None) -> Demands:
    if profile["syscalls"] is None:
        raise InputError(
            f"{path} has no count of system calls: {profile['syscalls_reason']}. Profile the "
            "command again where tracepoints are allowed or strace is installed."
        )
    ranks = _timed_by(profile, timing) if timing else profile["ranks"]
    disturbed = any(rank["timings_disturbed"] for rank in ranks)
    if seconds:
        factor = seconds / max(rank["seconds"] for rank in ranks)
        given = [_demand(rank, 0).scaled(factor) for rank in ranks]
        return Demands(given, given, given, 0.0, disturbed, disturbed)
    share = max(rank["counting_seconds"] / _demand(rank, 0).busy_seconds for rank in ranks)
    if disturbed and share > MOST_DISTURBED:
        raise InputError(
            f"{path} was counted by strace, which took about {min(share, 1):.0%} of the run, so "
            "its times are not the application's. Run `mitigauge profile --count none --output "
            "timing.json -- COMMAND` and give --timing timing.json. For a rough figure with no "
            "interval, give the true elapsed time with --seconds S."
        )
    likely, shortest, longest = ([_demand(rank, times) for rank in ranks] for times in (1, 2, 0))
    return Demands(likely, shortest, longest, min(share, _MOST_COUNTING), disturbed)


def _timed_by(profile: Profile, timing: Profile) -> list[RankUsage]:
    if timing["timings_disturbed"]:
        raise InputError("The --timing profile was disturbed too. Make it with --count none.")
    if len(timing["ranks"]) != len(profile["ranks"]):
        raise InputError(
            f"The profile has {len(profile['ranks']):,} ranks and the --timing one has "
            f"{len(timing['ranks']):,}. Make both from the same job."
        )
    pairs = zip(timing["ranks"], profile["ranks"], strict=True)
    return [{**timed, "syscalls": counted["syscalls"]} for timed, counted in pairs]


def _demand(rank: RankUsage, times: float) -> Demand:
    """Return a rank's demand, less `times` the estimated cost of counting.

    Counting is the kernel's work, so it comes out of the system time.
    """
    cpu = rank["user_seconds"] + rank["system_seconds"]
    busy = max(rank["seconds"], cpu)
    counting = min(times * rank["counting_seconds"], _MOST_COUNTING * busy)
    calls, switches = rank["syscalls"] or 0, rank["context_switches"]
    if rank["timings_disturbed"]:
        # strace stops a call on its way in and out. The call itself blocks once, if at all.
        switches = min(calls, max(0, switches - 2 * calls))
    system = max(0.0, rank["system_seconds"] - counting)
    return Demand(
        seconds=rank["seconds"] * (1 - counting / busy),
        user_seconds=min(rank["user_seconds"], busy - counting),
        system_seconds=system,
        syscalls=calls,
        page_faults=rank["page_faults"],
        context_switches=switches,
        resident_bytes=rank["resident_bytes"] or math.inf,
    )
