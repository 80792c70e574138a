"""What the campaigns' journals say became of the nodes."""

from mitigauge.report import wording
from mitigauge.report.view import View
from mitigauge.store.journal import breaks_off, ended_as

_TOLD = ("resumed", "stopped", "left_drained", "not_restored")
_MOST_LINES = 20


def _ended_as(view: View, ending: str) -> str:
    return wording.node_list(ended_as(view.study.events, ending), most=None)


def alarms(view: View) -> list[str]:
    """Names every node that is not verified back in production."""
    found = []
    if nodes := _ended_as(view, "not_restored"):
        found.append(
            f"Not restored to production: {nodes}. Mitigations may still be off there. "
            "Run: mitigauge restore"
        )
    if breaks_off(view.study.events):
        nodes = wording.node_list((n for plan in view.study.plans for n in plan.nodes), None)
        found.append(
            f"Not verified back in production: {nodes or 'its nodes'}. The journal ends in a test "
            "boot, so the campaign is still running or was killed. If it has ended, run: "
            "mitigauge restore"
        )
    return found


def left_drained(view: View) -> str:
    nodes = _ended_as(view, "left_drained")
    return nodes and (
        f"Rebooted into production, but left drained and not verified: {nodes}. The drain is "
        "someone else's. Once it is lifted, run: mitigauge restore"
    )


def left_out(view: View) -> list[str]:
    return [e["node"] for e in view.study.events if e["event"] == "left_out" and e["node"]]


def history(view: View) -> list[str]:
    """One line for each thing that a reader of the results should know happened."""
    occasions: dict[str, list[str]] = {}
    lines = []
    for event in view.study.events:
        if event["event"] == "left_out" and event["node"]:
            when = f"round {event['round'] or '?'} of {event['configuration'] or '?'}"
            why = event["text"].replace(event["node"], "the node")
            occasions.setdefault(f"{when}: {why}".rstrip(": "), []).append(event["node"])
        elif event["event"] in _TOLD:
            what = event["text"] or event["event"].replace("_", " ").capitalize()
            lines.append(f"{event['time']} {what}".strip())
    absent = [f"{wording.node_list(nodes)} left out in {why}" for why, nodes in occasions.items()]
    if absent[_MOST_LINES:]:
        everyone = wording.node_list(left_out(view), 100)
        absent[_MOST_LINES:] = [f"In all, these were left out: {everyone}"]
    if (back := _ended_as(view, "restored")) and not breaks_off(view.study.events):
        lines.append(f"Restored to production and verified: {back}.")
    return absent + lines
