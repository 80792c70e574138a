"""Keeps the values of an application's arguments and variables out of what people pass on.

A record gets their names and one digest. The node does this before it writes a record, and the
reader does it to records and exports that still hold the values, so the two agree.
"""

import functools
import hashlib
import json
import re
from typing import Any, Iterator, List, Optional, Sequence

from mitigauge.node.files import readable
from mitigauge.node.schema import Record, Values

HIDDEN = "..."
DIGEST = "values_digest"
_COMMANDS = ("command", "prepare")
#: A plain checksum of a ReFrame check's variables, against which guesses are quick to test.
_CHECKSUM = "prerun_sha256"
#: A long option up to its value, or the first letter of a short one, as in -pPASSWORD.
_OPTION = re.compile(r"--[A-Za-z][\w-]*(?:=|\Z)|-[A-Za-z]", re.ASCII)
#: Within a value such as a script or a URL: what is assigned, follows an option, or precedes an @.
_INNER = re.compile(r"""(?:=|:(?=[^\s/:]+@)|\s--?\w[\w-]*\s+)["']?([^\s"';,&@]+)""")
#: Shorter values are not looked for in messages, and these only as whole words up to the second.
_SHORTEST, _SHORTEST_WITHIN_A_WORD = 4, 8


def digest(*values: object) -> str:
    """Return a digest that tells different values apart, and is of little use for guessing them.

    It covers all the values at once, so a guess must get them all right. It is slow to compute, and
    so short that one wrong guess in 17 million matches too. It can have no secret salt, because
    campaigns of different users and years must agree.
    """
    return _slow_digest(readable(json.dumps(values, sort_keys=True, ensure_ascii=False)))


@functools.lru_cache(maxsize=None)
def _slow_digest(text: str) -> str:
    data = text.encode("utf-8", "surrogateescape")
    return hashlib.pbkdf2_hmac("sha256", data, b"mitigauge", 50000, 3).hex()


def named(command: Sequence[str]) -> List[str]:
    """Return the program and the names of its options, with HIDDEN for each value."""
    words = list(command[:1])
    for word in command[1:]:
        name = _name_of(word)
        words.append(word if word == name else name + HIDDEN)
    return words


def sealed(work: Values) -> Values:
    """Return a measurement's `work` with no value of an argument or variable in it."""
    own = _private_part(work)
    if not own:
        return work
    public = {key: value for key, value in work.items() if key not in own}
    public.update({key: named(own[key]) for key in _COMMANDS if key in own})
    if "environment" in own:
        public["environment"] = sorted(own["environment"])
    return {**public, DIGEST: digest(own)}


def withhold(record: Record) -> None:
    """Seal the work of an earlier release's record, and hide its values in its messages."""
    for each in record["measurements"]:
        own = _private_part(each["work"])
        if own:
            each["work"] = sealed(each["work"])
            if each["reason"]:
                values = set(_values(own)) - {each["benchmark"], *each["nodes"]}
                each["reason"] = _without(list(values), each["reason"])
                record["reason"] = _without(list(values), record["reason"])


def hidden_in(text: str, work: Values) -> str:
    """Return the text without the work's values. It is for a program's words, not for ours."""
    return _without(list(_values(_private_part(work))), text) or ""


def _name_of(word: str) -> str:
    option = _OPTION.match(word)
    return option.group() if option else ""


def _are_words(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(word, str) for word in value)


def _private_part(work: Values) -> Values:
    if DIGEST in work or not _are_words(work.get("command")):
        return {}
    own = {key: work[key] for key in _COMMANDS if _are_words(work.get(key))}
    # For a ReFrame check, `environment` is only the name of its programming environment.
    if isinstance(work.get("environment"), dict):
        own["environment"] = work["environment"]
    if _CHECKSUM in work:
        own[_CHECKSUM] = work[_CHECKSUM]
    return own


def _values(own: Values) -> Iterator[str]:
    words = [word for key in _COMMANDS for word in own.get(key, [])[1:]]
    values = [word[len(_name_of(word)) :] for word in words]
    for value in map(readable, [*values, *map(str, own.get("environment", {}).values())]):
        yield from [value, *value.splitlines(), *_INNER.findall(value)]


def _without(values: List[str], text: Optional[str]) -> Optional[str]:
    for value in sorted(values, key=lambda value: (-len(value), value)):
        if text and len(value.strip()) >= _SHORTEST:
            pattern = re.escape(value)
            if len(value) < _SHORTEST_WITHIN_A_WORD or value.startswith("/"):
                # Otherwise "work" or "/shared/me" would spoil the path to the run's output.
                pattern = rf"(?<![\w/]){pattern}(?![\w/])"
            text = re.sub(pattern, HIDDEN, readable(text))
    return text
