"""Lets Python 3.6 use non-ASCII paths where the node's locale is C, or is not installed.

Its file names are then ASCII, and any other byte must be spelled as a surrogate (PEP 383).
"""

import json
import sys
from typing import Any


def for_this_python(value: Any) -> Any:
    if sys.getfilesystemencoding() != "ascii":
        return value
    return json.loads(
        _utf8(json.dumps(value, ensure_ascii=False)).decode("ascii", "surrogateescape")
    )


def readable(text: str) -> str:
    """The reverse, for text that came from either kind of Python."""
    return _utf8(text).decode("utf-8", "surrogateescape")


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
