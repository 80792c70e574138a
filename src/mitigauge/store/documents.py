"""Reads one JSON file of a campaign, or says why it cannot be used."""

import json
import os
import re
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from mitigauge.store.shapes import check_shape
from mitigauge.text import decode

FORMAT = 1
MAX_FILE_BYTES = 512 * 2**20


def read_document(path: str | Path, kind: str) -> dict[str, Any]:
    """Raises ValueError, saying why the file is not a plan or record that can be read."""
    document = parsed(read_bytes(path))
    if not isinstance(document, dict) or document.get("kind") != f"mitigauge-{kind}":
        raise ValueError(f"it is not a mitigauge {kind}")
    if document.get("format") != FORMAT:
        raise ValueError(
            f"it has format {document.get('format')!r} and this mitigauge reads format {FORMAT}; "
            "a newer mitigauge may read it"
        )
    check_shape(document, kind)
    return document


def read_bytes(path: str | Path) -> bytes:
    try:
        # Without O_NONBLOCK, a stray named pipe would be waited on for ever.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            size = os.fstat(descriptor).st_size
            if size > MAX_FILE_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
            return os.read(descriptor, size)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise ValueError(f"it cannot be read ({error.strerror})") from None


def parsed(data: bytes) -> Any:
    try:
        # Records repeat most of their text, and this parser keeps one copy of it.
        return from_json(data)
    except ValueError:
        return _parsed_leniently(data)


def _parsed_leniently(data: bytes) -> Any:
    """Also takes a BOM and UTF-16, and spells out bytes that a node could not decode."""
    try:
        text = json.dumps(json.loads(decode(data)), ensure_ascii=False)
        return json.loads(re.sub("[\ud800-\udfff]", lambda c: f"\\\\u{ord(c[0]):x}", text))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is truncated or not JSON ({error})") from None
