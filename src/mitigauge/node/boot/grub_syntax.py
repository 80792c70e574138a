"""Parses GRUB's script language, in which grub.cfg is written."""

import re
from typing import Iterator, List, NamedTuple, Optional, Tuple, Union

_VARIABLE = r"\$\{[^}]*\}|\$(?:[A-Za-z_]\w*|\d+|[?#@*])"
_PIECE = r"""'[^']*'|\$?"(?:[^"\\]|\\.)*"|\\.|""" + _VARIABLE + r"""|[^\s;{}'"\\$|&<>]"""
_TOKEN = re.compile(r"(?:[ \t\r]|\\\n)+|#[^\n]*|([\n;{}]|(?:" + _PIECE + ")+)", re.DOTALL)
_ENDS = ("\n", ";")


class Unsure(Exception):
    """The files do not show for certain what GRUB will do. The text says why."""


class Statement(NamedTuple):
    #: Each word is as it was written, with its quotes and variables.
    words: List[str]
    #: The commands between the braces of a menu entry, a submenu or a function.
    body: "Script"


class Choice:
    """An `if`. A loop is a choice with no condition, since its body may or may not run."""

    def __init__(self, condition: "Script", then: "Script", otherwise: "Script") -> None:
        self.condition, self.then, self.otherwise = condition, then, otherwise


Script = List[Union[Statement, Choice]]


def parse(text: str) -> Script:
    """Return the commands of a script, or raise Unsure if its syntax is not understood."""
    tokens, offset = [], 0
    while offset < len(text):
        found = _TOKEN.match(text, offset)
        if not found:
            raise Unsure("line {} is not understood".format(text.count("\n", 0, offset) + 1))
        if found.group(1):
            tokens.append(found.group(1))
        offset = found.end()
    return _until([*tokens, "\n", ""][::-1], "")[0]


def _until(stack: List[str], *closers: str) -> Tuple[Script, str]:
    """Take commands off a stack of tokens up to one of `closers`, and return them with it."""
    script: Script = []
    while True:
        token = stack.pop()
        if token in closers:
            return script, token
        if token in ("", "{", "}", "then", "elif", "else", "fi", "do", "done"):
            raise Unsure("it has {} out of place".format(repr(token) if token else "its end"))
        if token == "if":
            script.append(_choice(stack))
        elif token in ("for", "while", "until"):
            head = _until(stack, "do")[0]
            if token == "for" and head and isinstance(head[0], Statement):
                head = [Statement(["read", head[0].words[0]], [])]
            script.append(Choice([], head + _until(stack, "done")[0], []))
        elif token not in _ENDS:
            script.append(_command(token, stack))


def _choice(stack: List[str]) -> Choice:
    condition = _until(stack, "then")[0]
    then, closer = _until(stack, "elif", "else", "fi")
    if closer == "elif":
        return Choice(condition, then, [_choice(stack)])
    return Choice(condition, then, _until(stack, "fi")[0] if closer == "else" else [])


def _command(name: str, stack: List[str]) -> Statement:
    words = [name]
    while stack[-1] not in (*_ENDS, "{", "}"):
        words.append(stack.pop())
    while name == "function" and stack[-1] == "\n":
        stack.pop()
    if stack[-1] != "{":
        return Statement(words, [])
    stack.pop()
    return Statement(words, _until(stack, "}")[0])


def pieces(word: str) -> Iterator[Tuple[str, Optional[str], bool]]:
    """Yield each part of a word: its literal text, or a variable's name, and if it is quoted."""
    for piece in re.findall(_PIECE, word, re.DOTALL):
        if piece.startswith("'"):
            yield piece[1:-1], None, True
        elif piece.startswith(('"', '$"')):
            yield "", None, True
            inside = piece[piece.index('"') + 1 : -1]
            for part in re.findall(r'\\[$"\\\n]|' + _VARIABLE + "|.", inside, re.DOTALL):
                yield _plain(part, True)
        else:
            yield _plain(piece, False)


def _plain(part: str, is_quoted: bool) -> Tuple[str, Optional[str], bool]:
    if len(part) == 1:
        return part, None, is_quoted
    if part.startswith("$"):
        return "", part.strip("${}"), is_quoted
    return part[1:].strip("\n"), None, is_quoted
