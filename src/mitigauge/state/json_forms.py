"""JSON in saved text: lscpu's, which becomes its plain lines, and mitigauge's own states."""

import json
import re
from contextlib import suppress
from re import Match
from typing import Any

from mitigauge.errors import InputError
from mitigauge.node.schema import State
from mitigauge.node.state.live import make_state, revisions
from mitigauge.state.paste import clean, loose
from mitigauge.state.value import respell

_STRING = r'\s*"((?:[^"\\]|\\.){0,8000})"'
_FIELD, _DATA = loose('"field":') + _STRING, loose('"data":') + _STRING
# A pattern reads these where a parser would not: nested or flat, wrapped, or only in part.
_LSCPU_PAIR = re.compile(rf"{_FIELD}\s*,\s*{_DATA}|{_DATA}\s*,\s*{_FIELD}", re.S)
_OWN = re.compile(r'\{\s*"(?:pti|architecture)"\s*:')
# A program that passes the JSON on may put any key first.
_REORDERED = re.compile(r'\{{\s*"(?:{})"\s*:'.format("|".join(make_state({}, [], []))))
_CURE = "Save it again with: mitigauge state --json"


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


def _typed(saved: dict[str, Any], key: str, kinds: Any, inner: Any = None) -> Any:
    value = saved.get(key)
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    if not isinstance(value, kinds) or not all(isinstance(item, inner) for item in items):
        raise InputError(f'its JSON has a missing or wrong "{key}". {_CURE}')
    return value


def _state(saved: dict[str, Any], wrapped: bool) -> State:
    """Draws the conclusions again, so that an edited file cannot pass for what it is not."""
    nothing = type(None)
    lines = _typed(saved, "vulnerabilities", dict, str)
    state = make_state(
        {name: respell(text) for name, text in lines.items()} if wrapped else lines,
        _typed(saved, "flags", list, str),
        revisions(_typed(saved, "microcodes", list, str)),
    )
    for text in ("kernel", "cmdline", "boot_id", "hostname", "architecture"):
        state[text] = _typed(saved, text, (str, nothing))
    for flag in ("virtual", "emulated"):
        state[flag] = _typed(saved, flag, (bool, nothing))
    for part in ("cpu", "bios", "settings"):
        state[part].update(_typed(saved, part, dict, (str, int, nothing)))
    _typed(dict(state["cpu"]), "count", (int, nothing))
    # An old CPU may have none of the flags that are kept, though its whole list was seen.
    if state["pti"] is None and not state["flags"] and saved.get("pti") is False:
        state["pti"] = False
    for key in ("pti", "retpoline", "microcode"):
        if saved.get(key) != state[key]:
            said, shown = json.dumps(saved.get(key)), json.dumps(state[key])
            raise InputError(f'its JSON has "{key}": {said}, but the rest shows {shown}. {_CURE}')
    return state


def _objects(text: str) -> tuple[list[dict[str, Any]], str]:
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
    raise InputError(f"its JSON is broken or cut short. {_CURE}")
