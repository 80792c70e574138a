"""JSON in saved text: lscpu's, which becomes its plain lines, and mitigauge's own states."""

import json
import re
from contextlib import suppress
from re import Match

from mitigauge.errors import InputError
from mitigauge.node.schema import State
from mitigauge.node.state.live import make_state, revisions
from mitigauge.parsing import Misshapen, parse
from mitigauge.state.paste import clean, loose
from mitigauge.state.value import respell

_STRING = r'\s*"((?:[^"\\]|\\.){0,8000})"'
_FIELD, _DATA = loose('"field":') + _STRING, loose('"data":') + _STRING
# A pattern reads these where a parser would not: nested or flat, wrapped, or only in part.
_LSCPU_PAIR = re.compile(rf"{_FIELD}\s*,\s*{_DATA}|{_DATA}\s*,\s*{_FIELD}", re.S)
_OWN = re.compile(r'\{\s*"(?:pti|architecture)"\s*:')
# A program that passes the JSON on may put any key first.
_REORDERED = re.compile(r'\{{\s*"(?:{})"\s*:'.format("|".join(make_state({}, [], []))))
_HINT = "Save it again with: mitigauge state --json"


def _plain_line(pair: Match[str]) -> str:
    field, data, sorted_data, sorted_field = pair.groups("")
    label = re.sub(r"\n *", "", re.sub(r"(?<=y)\n *(?=[A-Z])", " ", field or sorted_field))
    line = f"{label} {data or sorted_data}"
    # Wrapping may have cut an escape in two; the line is then read as it stands.
    with suppress(ValueError):
        line = json.loads(f'"{line}"', strict=False)
    return f"\n{clean(line)}\n"


def lscpu_as_lines(text: str) -> str:
    text, count = _LSCPU_PAIR.subn(_plain_line, text)
    return re.sub(r"\n[\s{},\[\]]*\n", "\n", text) if count else text


def _state(document: dict[str, object], wrapped: bool) -> State:
    """Draws the conclusions again, so that an edited file cannot pass for what it is not."""
    try:
        saved = parse(State, {"mitigations_on": [], **document})
    except Misshapen as error:
        raise InputError(f'its JSON has a missing or wrong "{error.place[-1]}". {_HINT}') from None
    state = make_state(
        {name: respell(t) if wrapped else t for name, t in saved["vulnerabilities"].items()},
        saved["flags"],
        revisions(saved["microcodes"]),
    )
    for text in ("kernel", "cmdline", "boot_id", "hostname", "architecture"):
        state[text] = saved[text]
    state["virtual"], state["emulated"] = saved["virtual"], saved["emulated"]
    state["cpu"], state["bios"], state["settings"] = saved["cpu"], saved["bios"], saved["settings"]
    # An old CPU may have none of the flags that are kept, though its whole list was seen.
    if state["pti"] is None and not state["flags"] and saved["pti"] is False:
        state["pti"] = False
    for key in ("pti", "retpoline", "microcode"):
        if saved[key] != state[key]:
            said, shown = json.dumps(saved[key]), json.dumps(state[key])
            raise InputError(f'its JSON has "{key}": {said}, but the rest shows {shown}. {_HINT}')
    return state


def _objects(text: str) -> tuple[list[dict[str, object]], str]:
    objects, outside, done = [], [], 0
    for found in (_REORDERED if '"microcodes"' in text else _OWN).finditer(text):
        if found.start() >= done:
            saved, end = json.JSONDecoder().raw_decode(text, found.start())
            if "microcodes" in saved or _OWN.match(text, found.start()):
                outside.append(text[done : found.start()])
                objects.append(saved)
                done = end
    return objects, "\n".join([*outside, text[done:]])


def own_states(text: str) -> tuple[list[State], str]:
    """The states that `mitigauge state --json` wrote, and the text round them."""
    # Wrapping puts line ends where JSON allows none.
    for wrapped in (False, True):
        try:
            objects, outside = _objects(text.replace("\n", "") if wrapped else text)
        except (ValueError, RecursionError):
            continue
        return [_state(saved, wrapped) for saved in objects], outside
    raise InputError(f"its JSON is broken or cut short. {_HINT}")
