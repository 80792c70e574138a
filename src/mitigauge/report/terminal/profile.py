"""A profile in the terminal. It imports little, since its start counts against the command."""

from mitigauge.predict.profile.document import Profile
from mitigauge.text import printable

_DISTURBED = (
    "strace stopped the command at every call, so the times and context switches are disturbed. "
    "For the true ones, run it again with --count none."
)


def profile_lines(profile: Profile, figures: bool) -> list[str]:
    notes = list(profile["warnings"])
    if profile["timings_disturbed"]:
        notes.append(_DISTURBED)
    if profile["syscalls"] is None:
        notes.append(f"System calls were not counted: {profile['syscalls_reason']}.")
    if profile["emulated"]:
        notes.append("These times are emulated, and say nothing about a real CPU.")
    lines = _figures(profile) if figures else []
    lines += [f"mitigauge: warning: {note}" for note in notes]
    return [printable(line).replace("\n", "\\n") for line in lines]


def _figures(profile: Profile) -> list[str]:
    ranks, nodes = len(profile["ranks"]), len({rank["node"] for rank in profile["ranks"]})
    where = f", over {ranks:,} ranks on {nodes:,} node{'s' * (nodes > 1)}" if ranks > 1 else ""
    disturbed = "disturbed" if profile["timings_disturbed"] else ""
    timed = ", ".join(filter(None, [disturbed, "emulated" if profile["emulated"] else ""]))
    memory = profile["resident_bytes"]
    rows = [
        ("Elapsed time", profile["seconds"], "{:,.3f} s", timed),
        ("User time", profile["user_seconds"], "{:,.3f} s", timed),
        ("System time", profile["system_seconds"], "{:,.3f} s", timed),
        ("System calls", profile["syscalls"], "{:,}", f"by {profile['method']}"),
        ("Context switches", profile["context_switches"], "{:,}", disturbed),
        ("Page faults", profile["page_faults"], "{:,}", ""),
        ("Resident memory", memory and memory / 2**20, "{:,.1f} MiB", "the most seen"),
    ]
    lines = [f"Profile of {profile['command'][0]}{where} (exit code {profile['exit_code']})"]
    for name, value, form, note in rows:
        figure, note = ("unknown", "") if value is None else (form.format(value), note)
        lines.append(f"  {name:<17}{figure:>16}  {note}".rstrip())
    return lines
