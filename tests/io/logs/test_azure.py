import pytest

from flowmoth.errors import InputError
from flowmoth.io import sources, text
from tests.io.logs.samples import AZURE_TUPLES, azure

OUTLINE = "ts", "duration", "conn_state", "orig_pkts", "orig_bytes", "resp_bytes"
NSG_TUPLES = (
    "1700000000,10.0.0.1,10.0.0.2,40000,443,T,O,A,B,,,,",
    "1700000001,203.0.113.9,10.0.0.1,40001,53,U,I,D,B,,,,",
    "1700000002,10.0.0.1,10.0.0.2,40001,23,T,O,A,B,,,,",
    "1700000015,10.0.0.1,10.0.0.2,40000,443,T,O,A,E,6,1324,5,2270",
    "1700000017,10.0.0.1,10.0.0.2,40001,23,T,O,A,E,1,74,1,54",
)


@pytest.mark.parametrize("indent", [None, 2])
def test_a_virtual_networks_tuples_are_joined(parse, indent):
    assert parse(azure(*AZURE_TUPLES, indent=indent)).sort("ts").select(OUTLINE).rows() == [
        (1700000000.25, 400, "SF", 6, 1000, 2000),
        (1700000001, None, "S0", None, None, 0),
        (1700000401, None, None, None, None, None),
    ]


def test_a_security_groups_tuples_are_joined(parse, tally):
    assert parse(azure(*NSG_TUPLES)).sort("ts").select(OUTLINE).rows() == [
        (1700000000, None, "SF", 6, 1000, 2000),
        (1700000001, None, "S0", None, None, 0),
        (1700000002, None, "REJ", 1, 0, 0),
    ]
    assert not tally.lacking


def test_version_1_shows_only_what_was_denied(parse, tally):
    rows = parse(azure(*(one.removesuffix(",B,,,,") for one in NSG_TUPLES[:3])))
    assert rows.sort("ts")["conn_state"].to_list() == [None, "S0", None]
    assert set(tally.lacking) == {"outcomes", "sizes"}


def test_a_file_on_one_line_may_pass_the_limit_on_a_line(parse, monkeypatch):
    monkeypatch.setattr(sources.Source.chunks, "__defaults__", (20_000,))
    monkeypatch.setattr(text, "MAX_LINE_BYTES", 70_000)
    denied = (f"1700000001,203.0.113.9,10.0.0.1,9,{port},T,I,D" for port in range(3000))
    content = azure(*denied, separators=",:")
    assert parse(content).height == 3000
    with pytest.raises(InputError, match="longer than the limit"):
        parse(content.replace('","', '", "'))


def test_damage_is_named(parse, tally):
    assert parse(azure(*NSG_TUPLES, "1700000018,10.0.0.1,10.0.0.2,4,5")).height == 3
    assert "has a damaged flow tuple" in tally.warnings[0]
    with pytest.raises(InputError, match="cut short"):
        parse(azure(*NSG_TUPLES)[:-40])


def test_published_samples(parse, public_data):
    for name, count, denied in (("azure-nsg-v2", 5061, 7), ("azure-vnet", 67, 62)):
        rows = parse((public_data / f"flows/{name}.json.gz").read_bytes())
        assert (rows.height, (rows["conn_state"] == "S0").sum()) == (count, denied)
