"""What a probe found, and how that stands to the kernel's word."""

from typing import NamedTuple, Optional


class ProbeResult(NamedTuple):
    #: "agrees", "disagrees" or "unavailable".
    result: str
    seen: Optional[bool]
    reason: str


class Evidence(NamedTuple):
    #: Whether the mitigation was seen at work; None where the probe could not tell.
    seen: Optional[bool]
    reason: str

    def against(self, said: Optional[bool]) -> ProbeResult:
        if self.seen is None:
            result, reason = "unavailable", self.reason
        elif said is None:
            result, reason = "unavailable", f"{self.reason} The kernel says nothing to compare."
        else:
            result, reason = "agrees" if self.seen is said else "disagrees", self.reason
        return ProbeResult(result, self.seen, reason)
