"""Writes the files that nodes share, so that a reader on any node sees all of one or none.

It also lets Python 3.6 use non-ASCII paths where the node's locale is C, or is not installed. Its
file names are then ASCII, and any other byte must be spelled as a surrogate (PEP 383).
"""

import contextlib
import json
import os
import sys
from typing import Any, Optional


def checksum(path: str) -> str:
    import hashlib  # Slow to import, and a job that reads states does without it.

    found = hashlib.sha256()
    with open(path, "rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            found.update(block)
    return found.hexdigest()


def open_private(path: str, flags: int) -> int:
    """Open a file that only its owner can read, if it is new. Give this to open() as `opener`."""
    return os.open(path, flags, 0o600)


def write_json(path: str, value: Any, private: bool = False) -> None:
    text = json.dumps(value, separators=(",", ":"))
    if "\\udc" in text:
        value = json.loads(readable(json.dumps(value, ensure_ascii=False)))
        text = json.dumps(value, separators=(",", ":"))
    write_whole(path, (text + "\n").encode(), private=private)


def write_whole(
    path: str, content: bytes, mode: Optional[int] = None, private: bool = False
) -> None:
    """Replace a file in one step, so that a reader sees the old file or all of the new one.

    The new file has `mode` whatever the umask is. Only its owner can read a `private` one.
    """
    folder, name = os.path.split(path)
    draft = os.path.join(folder, f".{name}.{os.urandom(4).hex()}.part")
    try:
        with open(draft, "wb", opener=open_private if private else None) as file:
            file.write(content)
            file.flush()
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            os.fsync(file.fileno())
        os.rename(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.remove(draft)
        raise


def for_this_python(value: Any) -> Any:
    if sys.getfilesystemencoding() != "ascii":
        return value
    return json.loads(
        _utf8(json.dumps(value, ensure_ascii=False)).decode("ascii", "surrogateescape")
    )


def readable(text: str) -> str:
    """Turn the surrogates that `for_this_python` made back into letters."""
    return _utf8(text).decode("utf-8", "surrogateescape")


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
