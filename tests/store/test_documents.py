import pytest

from mitigauge.node.job.record import new_record
from mitigauge.node.schema import Heading, Record, State
from mitigauge.node.state import read_state
from mitigauge.store.documents import Misshapen, parse


def test_what_the_nodes_write_is_what_the_types_say():
    state = read_state()
    assert parse(State, state | {"cpu": state["cpu"] | {"note": "mine"}}) == state
    record = new_record(parse(Heading, {}, fill=True))
    assert parse(Record, record) == record


def test_filling_gives_each_missing_or_null_part_its_own_empty_value():
    one, two = (parse(State, {"flags": None, "new": 1}, fill=True) for _ in range(2))
    assert (one["flags"], one["pti"], one["cpu"]["name"], one["new"]) == ([], None, None, 1)
    assert one["flags"] is not two["flags"]


@pytest.mark.parametrize("fill", [False, True])
@pytest.mark.parametrize(
    ("change", "place"),
    [
        ({"pti": "yes"}, "pti"),
        ({"flags": [1]}, "flags.0"),
        ({"cpu": {"count": "4"}}, "cpu.count"),
        ({"vulnerabilities": {"mds": 1}}, "vulnerabilities.mds"),
    ],
)
def test_no_value_is_converted_and_the_wrong_one_is_named(change, place, fill):
    with pytest.raises(Misshapen, match=f"^{place}: "):
        parse(State, read_state() | change, fill=fill)
