"""The one place where the bytes of a user's file become text."""

import json


def decode(data: bytes) -> str:
    """UTF-8 or UTF-16, with or without a byte order mark; otherwise Windows-1252.

    Latin-1 takes any byte, so that names in other code pages at least stay distinct.
    """
    # Imported late: it is slow to load, and a large CSV file in UTF-8 does without it.
    from bs4.dammit import UnicodeDammit

    encodings = [json.detect_encoding(data), "windows-1252", "latin-1"]
    return (UnicodeDammit(data, user_encodings=encodings).unicode_markup or "") if data else ""
