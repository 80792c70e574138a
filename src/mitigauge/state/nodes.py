"""Splits the output of a parallel shell into each node's own text."""

import re

_PREFIX = re.compile(r" *(?!(?:grep|cat|tail|head):)([\w.,/\[\]-]{1,200}):(?: |$|(?=[/A-Za-z]))")
# Only output or an error follows a node's name; "meltdown: Mitigation: PTI" has none.
OUTPUT = re.compile(
    r"\s*(/sys/dev|==> |Vulnerabilit|\{?\"(lscpu|pti)\"|(grep|cat|tail|head|ssh|-?\w*sh): "
    r"|Permission denied|\S+: Permission denied \(|Host key verif|Connection (closed|timed)"
    r"|(Architecture|processor|microcode|[Ff]lags|meltdown|spectre_v2|(\w+ )?Meltdown)\s*:)"
)
# A line above the output of a node, or of several that printed the same.
HEADING = re.compile(
    r"^(?:-{15,16}\n(\S+)(?: \(\d+\))?\n-{15,16}"  # clush -b, dshbak
    r"|={36}\n(\S+)\n={36}"  # xcoll
    r"|(\S+) \| (?:CHANGED|SUCCESS|FAILED|UNREACHABLE)\b.*"  # ansible
    r"|\[\d+\] [\d:]{8} \[(?:SUCCESS|FAILURE)\] (\S+).*)$",  # pssh
    re.M,
)
_NO_ANSWER = re.compile(
    r"^(?:clush|pdsh@\S+): ([^\s:]+).*(?:code 255|time(?:d )?out|connect).*\n?", re.M
)
# A web page can lose the line ends of a paste.
_RUN_ON = re.compile(
    r"(?<=[a-zA-Z)]) (?=/sys/devices/system/cpu/vulnerabilities/\w+:"
    r"|Vulnerability [A-Z][\w ]{1,40}:)"
)


def by_node(text: str) -> dict[str, str]:
    """What no name claims is under "". A node that did not answer has no text."""
    nodes: dict[str, list[str]] = {"": []} | {name: [] for name in _NO_ANSWER.findall(text)}
    text = HEADING.sub(lambda found: "\0" + "".join(found.groups("")), _NO_ANSWER.sub("", text))
    lines = [(line, _PREFIX.match(line)) for line in text.split("\n")]
    names = {prefix[1] for line, prefix in lines if prefix and OUTPUT.match(line, prefix.end())}
    current = nodes[""]
    for line, prefix in lines:
        if line.startswith("\0"):
            current, line = nodes.setdefault(line[1:], []), ""
        elif prefix and prefix[1] in names:
            current, line = nodes.setdefault(prefix[1], []), line[prefix.end() :]
        # A line with no name belongs to the node named last.
        current.append(line)
    if len(nodes) == 2:
        nodes = {list(nodes)[1]: [*nodes[""], *nodes[list(nodes)[1]]]}
    return {name: _RUN_ON.sub("\n", "\n".join(own)) for name, own in nodes.items()}
