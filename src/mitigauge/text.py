"""Decodes other people's text, and makes it safe to print. No other module decodes users' bytes."""

import json
import re

# Control characters but the line feed, marks that reorder text, and what XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile(
    "[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def decode(data: bytes) -> str:
    """Decode UTF-8 or UTF-16, with or without a byte order mark, and otherwise Windows-1252.

    Latin-1 takes any byte, so that names in other code pages at least stay distinct.
    """
    # Imported late: it is slow to load, and a large CSV file in UTF-8 does without it.
    from bs4.dammit import UnicodeDammit

    encodings = [json.detect_encoding(data), "windows-1252", "latin-1"]
    return (UnicodeDammit(data, user_encodings=encodings).unicode_markup or "") if data else ""


def printable(text: object) -> str:
    """Spell out the characters that a terminal or a parser would act on. Line breaks stay."""
    lines = str(text).replace("\r\n", "\n").replace("\t", " ")
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], lines)
