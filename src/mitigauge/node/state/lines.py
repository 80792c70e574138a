"""Interprets the lines in /sys/devices/system/cpu/vulnerabilities/.

The wordings are those of arch/x86/kernel/cpu/bugs.c, its arm64 and powerpc counterparts, and
Red Hat's kernels. "On" means that the kernel does work which a switch could spare it. That is
not the same as "safe", and the word Mitigation alone proves neither.
"""

import re
from typing import Dict, List, Optional, Sequence

#: Every kernel that has the folder has these lines.
ALWAYS = ("meltdown", "spectre_v1", "spectre_v2")
#: Stands for a line that exists but is closed to this user.
UNREADABLE = "Unknown: not readable"
#: Ends a line of saved text that was cut short.
CUT = "..."

# Lines that say Mitigation whatever the switches are, and the words that show real work.
_ON_ONLY_WITH = {
    "l1tf": "cache flushes",
    "itlb_multihit": "split huge pages",
    "spectre_v1": "swapgs barriers and|ori31 speculation barrier enabled",
}
# Safe by the state of the hardware, or plainly not mitigated, under the word Mitigation.
_NO_WORK = r"mitigation\W+(none|vulnerable|tsx disabled|smt disabled|csv2(\W+but not bhb)?$)"
# The kernel pays for these although they do not make it safe.
_WORK_IN_VAIN = r"attempted|(?<!no )safe ret|untrained return thunk|ibrs|lfence|amd asm"
_SPECTRE_V2_EXTRAS = r"\b(ibpb|stibp):? (conditional|always-on|forced)|sw loop|bhi_dis_s"
# These come and go while a node runs, as modules load and guests start.
_PASSING = r" - vulnerable module loaded|; VMX: (conditional cache flushes|flush not necessary).*"


def _first_clause(text: str) -> str:
    """Return the clause after Mitigation or Vulnerable. lscpu prints that colon as a semicolon."""
    rest = re.sub(r"^(mitigation\W*|vulnerable: *)", "", text.lower())
    return re.split(r"[,;]| - ", rest)[0]


def pti_of(meltdown: Optional[str], flags: Sequence[str]) -> Optional[bool]:
    """Say whether PTI is on, or return None if that cannot be told.

    `flags` is the whole list of an x86 CPU, or empty where it is not known to be whole.
    """
    said = (meltdown or "").lower()
    if re.match(r"mitigation\W+k?pti\b", said) or "pti" in flags or "kaiser" in flags:
        return True
    # PTI can be forced on a CPU that is not affected, and then only the flag shows it.
    if said.startswith("vulnerable") or (said.startswith("not affected") and flags):
        return False
    return None


def retpoline_of(spectre_v2: Optional[str]) -> Optional[bool]:
    if not spectre_v2 or spectre_v2 == UNREADABLE:
        return None
    clause = _first_clause(spectre_v2)
    if clause.endswith(CUT) and "retpoline" not in clause:
        return None
    # AMD's "retpoline" is an LFENCE, and a minimal one covers assembly code only.
    return "retpoline" in clause and not re.search(r"\b(amd|minimal|asm|bhi)\b", clause)


def is_whole(text: str) -> bool:
    return text != UNREADABLE and not text.endswith(CUT)


def _is_working(text: str) -> bool:
    if text.startswith(("not affected", "unknown", "processor vulnerable")):
        return False
    if text.startswith("vulnerable"):
        return bool(re.search(_WORK_IN_VAIN, text))
    # A wording never seen before counts as on, so that it is reported and not overlooked.
    return not re.match(_NO_WORK, text)


def _more_than_retpolines(text: str) -> bool:
    if re.search(_SPECTRE_V2_EXTRAS, text):
        return True
    clause = _first_clause(text)
    if retpoline_of(text):
        # RSB filling, IBRS_FW, PBRSB's sequence, "BHI: Retpoline" and the bare IBPB of kernels
        # from before spectre_v2_user= all come with retpolines, and have no switch of their own.
        return "ibrs" in clause
    if re.search(r"[,;] (ibpb|stibp)( \(|[,;]|$)", text):
        return True
    return _is_working(text.split(",")[0].split(";")[0] if text.startswith("vuln") else text)


def is_on(name: str, text: str) -> bool:
    """Say whether a line shows a mitigation at work, other than PTI and retpolines."""
    text = text.lower()
    if name in _ON_ONLY_WITH:
        return bool(re.search(_ON_ONLY_WITH[name], text))
    if name == "spectre_v2":
        return _more_than_retpolines(text)
    if name == "meltdown" and pti_of(text, ()):
        return False
    return _is_working(text)


def mitigations_on(vulnerabilities: Dict[str, str]) -> List[str]:
    return sorted(name for name, text in vulnerabilities.items() if is_on(name, text))


def says_vulnerable(text: str) -> bool:
    """Tell whether the kernel's verdict on the whole line is Vulnerable, whatever work it does."""
    return bool(re.match(r"(kvm\W+|processor |mitigation\W+)?vulnerable", text.lower()))


def _is_safe(text: str) -> bool:
    return bool(re.match(r"not affected|(kvm\W+)?mitigation\W+(?!none|vulnerable)\w", text))


def _open_parts(text: str) -> Dict[str, bool]:
    """Return whether each part that a line names, such as STIBP, is left open."""
    parts = re.findall(r"\b(ibpb|stibp|pbrsb-eibrs|bhi|vmx|smt):? ([\w-]+)", text)
    return {
        part: word == "vulnerable" or (word == "disabled" and part in ("ibpb", "stibp"))
        for part, word in parts
    }


def is_weaker(now: str, before: str) -> bool:
    """Say whether something that `before` had closed is open, or not known, in `now`."""
    now, before = now.lower(), before.lower()
    if _is_safe(before) and not _is_safe(now):
        return True
    was_open = _open_parts(before)
    return any(
        is_open and was_open.get(part) is False for part, is_open in _open_parts(now).items()
    )


def lasting(text: str) -> str:
    """Return a line without the parts that can change by themselves while a node runs."""
    return re.sub(_PASSING, "", text).replace("Split huge pages", "VMX disabled")
