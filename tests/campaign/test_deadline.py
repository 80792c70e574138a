"""A deadline is a span, a time of day, or a date with a time."""

from datetime import datetime

import pytest

from mitigauge.campaign.run import read_deadline
from mitigauge.errors import InputError


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("06:00", datetime(2027, 1, 9, 6)),
        ("23:30", datetime(2027, 1, 8, 23, 30)),
        ("90m", datetime(2027, 1, 8, 23, 30)),
        ("4h30m", datetime(2027, 1, 9, 2, 30)),
        ("2027-01-10 07:15", datetime(2027, 1, 10, 7, 15)),
    ],
)
def test_deadlines(text, moment):
    assert read_deadline(text, datetime(2027, 1, 8, 22)) == moment


@pytest.mark.parametrize("text", ["90", "soon", "25:00", "2020-01-01T00:00", "", "1.2.3h"])
def test_unclear_or_past_deadlines_are_refused(text):
    with pytest.raises(InputError, match="--deadline"):
        read_deadline(text, datetime(2027, 1, 8, 22))
