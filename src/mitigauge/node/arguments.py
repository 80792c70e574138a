"""Finds given words on a kernel command line, however their names are spelled."""

from typing import Dict, Iterable, List, Optional

#: Opens the argument by which a boot that mitigauge asked for names itself.
LABEL = "mitigauge="

#: The names of the arguments that can weaken a boot, each with its safe values.
Rules = Dict[str, List[str]]


def spelled(word: str) -> str:
    """Return an argument as the kernel reads it: without quotes, and with _ for - in its name."""
    name, equals, value = word.replace('"', "").partition("=")
    return name.replace("-", "_") + equals + value


def name_of(word: str) -> str:
    return spelled(word).partition("=")[0]


def weakening(words: Iterable[str], rules: Rules) -> List[str]:
    """Return the words that may weaken a boot. `rules` is `settings.mitigations.rules()`.

    Words after `--` count too, because some of x86's early code reads the whole line.
    """
    return [
        word
        for word in words
        if name_of(word) in rules and spelled(word).partition("=")[2] not in rules[name_of(word)]
    ]


def among(cmdline: Optional[str], wanted: Iterable[str]) -> List[str]:
    known = set(map(spelled, wanted))
    return [word for word in (cmdline or "").split() if spelled(word) in known]


def labels(cmdline: Optional[str]) -> List[str]:
    return [word for word in (cmdline or "").split() if word.startswith(LABEL)]
