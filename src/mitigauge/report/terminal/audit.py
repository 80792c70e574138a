"""Prints the groups of nodes that `mitigauge audit` found."""

from rich.console import Console

from mitigauge.audit.facts import facts_of, model_of
from mitigauge.audit.groups import Audit, Group
from mitigauge.node.schema import State
from mitigauge.node.state.lines import says_vulnerable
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
    state = group.state
    lines = [f"CPU: {model_of(state) or 'not shown'}"]
    if kind := ", ".join(filter(None, [group.node_type, group.board])):
        lines.append(f"type: {kind}")
    if group.differences:
        lines.append("Unlike the largest group of its type:")
        for each in group.differences:
            lines += [f"  {each.what}: {each.here or 'not shown'}"]
            lines += [f"    largest group: {each.usual or 'not shown'}"]
    else:
        facts = facts_of(state)
        main = ("kernel", "microcode", "BIOS", "CPUs")
        lines += [f"{name}: {facts[name]}" for name in main if name in facts]
        lines.append(f"mitigations on: {', '.join(_protecting(state)) or 'none shown'}")
    differing = [each.what for each in group.differences]
    for name, text in state["vulnerabilities"].items():
        if "vulnerable" in text.lower() and name not in differing:
            lines.append(f"{name}: {text}")
    findings = (*group.faults, *group.site_lacks, *group.unverified)
    return lines + [line for text in findings for line in text.split("\n")]


def _protecting(state: State) -> list[str]:
    """Return the mitigations that are on, without those that the kernel says are in vain."""
    lines = state["vulnerabilities"]
    on = [
        name for name, is_on in (("PTI", state["pti"]), ("retpolines", state["retpoline"])) if is_on
    ]
    return on + [name for name in state["mitigations_on"] if not says_vulnerable(lines[name])]


def _answer(audit: Audit) -> str:
    read = wording.count(sum(group.count for group in audit.groups), "node")
    sentences, groups = [f"{read} read."], audit.groups
    if not audit.exit_code:
        also = f", and in configuration {audit.expected}" if audit.expected else ""
        sentences.append(f"Those of each type are alike{also}.")
    exposed = (g for g in groups if any(map(says_vulnerable, g.state["vulnerabilities"].values())))
    counts = {
        "Unlike the largest group of their type": sum(g.count for g in groups if g.differences),
        "With faults": sum(g.count for g in groups if g.faults),
        "Not verified": sum(g.count for g in groups if g.unverified or g.site_lacks),
        "Not read": sum(each.count for each in audit.unread_reasons),
        "Vulnerable, as their kernel says": sum(g.count for g in exposed),
    }
    sentences += [f"{what}: {count:,}." for what, count in counts.items() if count]
    return " ".join(sentences)
