"""One thing that a check of a site, a node or a bundle found."""

from typing import NamedTuple


class Finding(NamedTuple):
    #: ok, warning or error
    level: str
    found: str
    cure: str = ""
