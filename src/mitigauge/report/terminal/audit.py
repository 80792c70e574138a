"""What `mitigauge audit` prints."""

from rich.console import Console

from mitigauge.audit.groups import Audit, Group, facts_of, model_of
from mitigauge.report import wording
from mitigauge.report.terminal.console import print_paragraphs, say

_MOST_GROUPS = 50


def print_audit(audit: Audit) -> None:
    console = Console()
    for group in audit.groups[:_MOST_GROUPS]:
        say(console, f"{group.nodes}: {wording.count(group.count, 'node')}", style="bold")
        for line in _lines(group):
            say(console, f"  {line}", hanging="      ")
        console.print()
    if rest := audit.groups[_MOST_GROUPS:]:
        print_paragraphs(console, [f"--json has {wording.count(len(rest), 'more group')}."])
    for unread in audit.unread_reasons[:_MOST_GROUPS]:
        say(console, f"{unread.nodes}: not read", style="bold")
        say(console, f"  {unread.reason}")
        console.print()
    print_paragraphs(console, audit.notes)
    say(console, _answer(audit), style="bold", hanging="")


def _lines(group: Group) -> list[str]:
    facts = facts_of(group.state)
    lines = [f"CPU: {model_of(group.state) or 'not shown'}"]
    if group.differences:
        lines.append("Unlike the largest group of its CPU model:")
        for each in group.differences:
            lines += [f"  {each.what}: {each.here or 'not shown'}"]
            lines += [f"    largest group: {each.usual or 'not shown'}"]
    else:
        lines += [
            f"{name}: {facts[name]}" for name in ("kernel", "microcode", "BIOS") if name in facts
        ]
        state = group.state
        on = ["PTI"] * bool(state["pti"]) + ["retpolines"] * bool(state["retpoline"])
        lines.append(f"mitigations on: {', '.join(on + state['mitigations_on']) or 'none shown'}")
    return lines + [line for fault in group.faults for line in fault.split("\n")]


def _answer(audit: Audit) -> str:
    read = sum(group.count for group in audit.groups)
    if not audit.exit_code:
        also = f", and in configuration {audit.expected}" if audit.expected else ""
        return f"{wording.count(read, 'node')} read. Those of each CPU model are alike{also}."
    counts = {
        "Unlike the largest group of their CPU model": sum(
            g.count for g in audit.groups if g.differences
        ),
        "With faults": sum(group.count for group in audit.groups if group.faults),
        "Not read": sum(each.count for each in audit.unread_reasons),
    }
    found = " ".join(f"{what}: {count:,}." for what, count in counts.items() if count)
    return f"{wording.count(read, 'node')} read. {found}"
