"""Why a state may be wrong, and what to do."""

import re
from typing import List, Optional

from mitigauge.node.arguments import name_of
from mitigauge.node.schema import State

_THEN_CHECK = "then run: mitigauge site check"
_BUILD_OPTIONS = {"pti": "PAGE_TABLE_ISOLATION", "retpoline": "RETPOLINE"}
_ASKS_FOR_ON = r".*pti=(on|1)|.*=retpoline(,generic)?"
_ASKS_FOR_OFF = r"[^=]*|.*=(off|0)"


def _arguments(state: State, pattern: str) -> List[str]:
    return [word for word in (state.get("cmdline") or "").split() if re.fullmatch(pattern, word)]


def for_switch(state: State, key: str, wanted: bool, names: List[str]) -> List[str]:
    """`key` is pti or retpoline, and it is not as wanted. `names` spell its switch."""
    argument = "pti=" if key == "pti" else "spectre_v2="
    if wanted and _arguments(state, "mitigations=off"):
        return [
            f"The command line has mitigations=off, which this kernel lets override {argument}.",
            f"Remove it from the site's base arguments, {_THEN_CHECK}",
        ]
    given = [w for w in _arguments(state, ".*") if name_of(w) in (argument[:-1], *names)]
    against = [w for w in given if not re.fullmatch(_ASKS_FOR_ON if wanted else _ASKS_FOR_OFF, w)]
    if against:
        return [
            f"The command line has {' '.join(against)}.",
            "Boot the node into this configuration. If it was, look for that in the site's base "
            f"arguments, {_THEN_CHECK}",
        ]
    if given and wanted:
        return [
            f"The command line has {' '.join(given)}, but the kernel did not follow it.",
            f"Use a kernel built with {_BUILD_OPTIONS[key]}; see: mitigauge kernel build --help",
        ]
    seen = [f"The command line has no {argument}."] if state.get("cmdline") and not given else []
    return [*seen, f"Boot the node into this configuration. If it was, {_THEN_CHECK}"]


def for_unknown(state: State) -> List[str]:
    if state.get("boot_id"):
        return ["Use an x86 kernel that lets this user read its lines in sysfs (Linux 4.15 on)."]
    return ["Save more from the node: grep . /sys/devices/system/cpu/vulnerabilities/*; lscpu"]


def for_others(state: State, names: List[str]) -> List[str]:
    locked = [name for name in names if "(locked)" in state["vulnerabilities"][name]]
    hints = []
    if locked:
        hints.append(
            f"The firmware locks {', '.join(locked)} on. To measure with that, name it in "
            "boot.locked in the site file."
        )
    if len(locked) < len(names):
        hints.append(
            "Boot the node into this configuration. If it was, this kernel needs one more "
            "switch for each: add it to the configuration's arguments."
        )
    return hints


def for_microcode(state: State, role: Optional[str], too_new: bool) -> List[str]:
    if too_new and role == "old":
        return [
            "Linux cannot lower a revision. Reboot through the firmware, not by kexec, with "
            "dis_ucode_ldr. If the BIOS itself is newer, correct [[microcode]] in the site file."
        ]
    if role == "new" and _arguments(state, "dis_ucode_ldr"):
        return [
            "The command line has dis_ucode_ldr, which stops Linux loading microcode.",
            f"Boot the node into this configuration, without that argument, {_THEN_CHECK}",
        ]
    if role == "new" and state["cpu"]["vendor"] == "AuthenticAMD":
        return [
            "See what dmesg says of microcode. On Zen, Linux may refuse a patch whose SHA256 sum "
            "it does not know: use a newer kernel, or price the update with --flash."
        ]
    if role == "new":
        return [
            "See that boot.microcode_image holds the new revision for this CPU, "
            f"and what dmesg says of microcode, {_THEN_CHECK}"
        ]
    return ["Correct [[microcode]] in the site file, or give the node the same BIOS as the rest."]
