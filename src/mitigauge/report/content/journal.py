"""What the campaigns' journals say became of the nodes."""

from mitigauge.report import wording
from mitigauge.report.view import View


def _restoration(view: View) -> dict[str, bool]:
    """Each node's last word: a later `restored` cancels an earlier failure."""
    restored: dict[str, bool] = {}
    for event in view.study.events:
        if event["event"] in ("restored", "not_restored"):
            restored.update(dict.fromkeys(event["nodes"], event["event"] == "restored"))
    return restored


def not_restored(view: View) -> str:
    """An alarm that names every such node, or ""."""
    nodes = [node for node, restored in _restoration(view).items() if not restored]
    if not nodes:
        return ""
    return (
        f"Not restored to production: {wording.node_list(nodes, most=None)}. Mitigations may "
        "still be off there. Run: mitigauge restore"
    )


def left_out(view: View) -> list[str]:
    return [
        event["node"]
        for event in view.study.events
        if event["event"] == "left_out" and event["node"]
    ]


def history(view: View) -> list[str]:
    """One line for each thing that a reader of the results should know happened."""
    occasions: dict[str, list[str]] = {}
    lines = []
    for event in view.study.events:
        if event["event"] == "left_out" and event["node"]:
            when = f"round {event.get('round', '?')} of {event.get('configuration', '?')}"
            why = str(event["text"] or "").replace(event["node"], "the node")
            occasions.setdefault(f"{when}: {why}".rstrip(": "), []).append(event["node"])
        elif event["event"] in ("resumed", "stopped", "not_restored"):
            what = event["text"] or event["event"].replace("_", " ").capitalize()
            lines.append(f"{event.get('time', '')} {what}".strip())
    absent = [f"{wording.node_list(nodes)} left out in {why}" for why, nodes in occasions.items()]
    if len(absent) > 20:
        absent[20:] = [f"In all, these were left out: {wording.node_list(left_out(view), 100)}"]
    turns = [e for e in view.study.events if e["event"] in ("step", "restored", "not_restored")]
    if turns and turns[-1]["event"] == "step":
        lines.append(
            "The journal ends without a return to production, so the campaign was still running "
            "or was killed. To be sure of the nodes, run: mitigauge restore"
        )
    elif back := [node for node, restored in _restoration(view).items() if restored]:
        lines.append(f"Restored to production and verified: {wording.node_list(back)}.")
    return absent + lines
