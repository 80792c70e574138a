"""Takes off what terminals, mail and Markdown put round a node's output."""

import re
import unicodedata

from mitigauge.errors import InputError

_ESCAPES = re.compile(
    r"\x1b\[[0-9;?]*[A-Za-z]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b\(B|\^\[\[[0-9;]*[mK]"
    r"|[\x00\ufeff\u200b]|</?(?:pre|code|br|p|b)\s?/?>|\*\*|\\(?=_)"
)
_MARGIN = re.compile(
    r"^(?:\d{4}-\d\d-\d\dT[0-9:.]+Z ?"  # a CI log's clock
    r"| *\d+\t|\d+:(?=[^\s\d])"  # cat -n, grep -n
    r"|(?: {0,3}(?:>|&gt;))+ ?| *(?:#|//)(?: |$))?(?:/proc/cpuinfo:)?",
    re.M,
)
_PROMPT = re.compile(r"\s*([$#%➜❯λ└┌]|\[?[\w.-]+@[\w.-]|\S*[$#%>] |\(\w+\) |~~~)")
# Quoted-printable breaks a line near column 76 with =. It writes a tab as =09 and = as =3D.
_QUOTED_PRINTABLE = re.compile(
    r"^(?:.{70,75}[^=<\n]|.*\w )=\r?$|[a-z](?:=09)+:|\b(?:BOOT_IMAGE|root|console)=3D", re.M
)


def loose(word: str) -> str:
    """A pattern for `word` that a line end may break anywhere."""
    return r"\s*".join(re.escape(letter) for letter in word if letter != " ")


def squash(text: str) -> str:
    return "".join(text.split())


def is_prompt(line: str) -> bool:
    return bool(_PROMPT.match(line))


def require_decoded(text: str) -> None:
    """Refuse the source of a mail, in which a line can break and an argument change anywhere."""
    if "=" in text and _QUOTED_PRINTABLE.search(text):
        raise InputError(
            "it is a mail's source, in quoted-printable.\n"
            "  Copy the text from the mail program, or decode it with: python3 -m quopri -d FILE"
        )


def clean(text: str) -> str:
    text = re.sub(r"\r*\n|\r", "\n", text)
    # NFKC turns no-break spaces, full-width colons and the ellipsis into their plain forms.
    text = _MARGIN.sub("", unicodedata.normalize("NFKC", _ESCAPES.sub("", text)))
    text = re.sub(r"`{3,}\w*$|`", "", text, flags=re.M)
    double_spaced = not re.search(r"\S[ \t]*\n[ \t]*\S", text)
    return re.sub(r"\n[ \t]*\n", "\n", text) if double_spaced else text
