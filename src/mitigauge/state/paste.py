"""Takes off what terminals, mail, Markdown and parallel shells put round a node's output."""

import re
import unicodedata

_ESCAPES = re.compile(
    r"\x1b\[[0-9;?]*[A-Za-z]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b\(B|\^\[\[[0-9;]*[mK]"
    r"|[\x00\ufeff\u200b]|</?(?:pre|code|br|p|b)\s?/?>|\*\*|\\(?=_)"
)
_MARGIN = re.compile(
    r"^(?:\d{4}-\d\d-\d\dT[0-9:.]+Z ?"  # a CI log's clock
    r"| *\d+\t|\d+:(?=[^\s\d])"  # cat -n, grep -n
    r"|(?: {0,3}(?:>|&gt;))+ ?| *(?:#|//)(?: |$))?(?:/proc/(?:cpuinfo|cmdline):)?",
    re.M,
)
_LABEL = re.compile(r" *([\w.,/\[\]-]{1,200}):(?: |$|(?=[/A-Za-z]))")
# Only output follows a node's name; "meltdown: Mitigation: PTI" has none.
_OUTPUT = re.compile(
    r"\s*(/sys/dev|==> |Vulnerabilit|\{?\"(lscpu|pti)\""
    r"|(Architecture|processor|microcode|[Ff]lags|meltdown|spectre_v2|(\w+ )?Meltdown)\s*:)"
)
# A web page can lose the line ends of a paste.
_RUN_ON = re.compile(
    r"(?<=[a-zA-Z)]) (?=/sys/devices/system/cpu/vulnerabilities/\w+:"
    r"|Vulnerability [A-Z][\w ]{1,40}:)"
)
_PROMPT = re.compile(r"\s*([$#%➜❯λ└┌]|\[?[\w.-]+@[\w.-]|\S*[$#%>] |\(\w+\) |~~~)")


def loose(word: str) -> str:
    """A pattern for `word` that a line end may break anywhere."""
    return r"\s*".join(re.escape(letter) for letter in word if letter != " ")


def squash(text: str) -> str:
    return "".join(text.split())


def is_prompt(line: str) -> bool:
    return bool(_PROMPT.match(line))


def clean(text: str) -> str:
    text = re.sub(r"\r*\n|\r", "\n", text)
    # NFKC turns no-break spaces, full-width colons and the ellipsis into their plain forms.
    text = _MARGIN.sub("", unicodedata.normalize("NFKC", _ESCAPES.sub("", text)))
    text = re.sub(r"`{3,}\w*$|`", "", text, flags=re.M)
    double_spaced = not re.search(r"\S[ \t]*\n[ \t]*\S", text)
    return re.sub(r"\n[ \t]*\n", "\n", text) if double_spaced else text


def by_node(text: str) -> dict[str, str]:
    """Each node's own lines, under the name that pdsh, clush or srun -l put before them."""
    lines = [(line, _LABEL.match(line)) for line in text.split("\n")]
    names = {label.group(1) for line, label in lines if label and _OUTPUT.match(line, label.end())}
    opening: list[str] = []
    nodes: dict[str, list[str]] = {}
    current = opening
    for line, label in lines:
        # A line with no name is the rest of the one before, wrapped.
        if label and label.group(1) in names:
            current, line = nodes.setdefault(label.group(1), []), line[label.end() :]
        current.append(line)
    if len(nodes) < 2:
        nodes = {"": opening + current if nodes else opening}
    return {name: _RUN_ON.sub("\n", "\n".join(own)) for name, own in nodes.items()}
