import polars as pl
import pytest

from flowmoth.core.schema import CONNECTION_SCHEMA
from flowmoth.features import connection as rows
from flowmoth.logkinds.conn import FAILED

ORDINARY = {
    "id.orig_h": "10.0.0.1",
    "id.orig_p": 50000,
    "id.resp_h": "192.0.2.1",
    "id.resp_p": 443,
    "proto": "tcp",
    "conn_state": "SF",
    "orig_bytes": 500,
    "resp_bytes": 900,
    "orig_pkts": 6,
    "resp_pkts": 5,
}
BARE = {"orig_bytes": 0, "resp_bytes": 0}
SSDP_ANSWER = {"id.orig_p": 1900, "id.resp_p": 50001, "proto": "udp"}
UNKNOWN_SIZE = {"orig_bytes": None, "resp_bytes": None}


def value(expression, changes):
    frame = pl.DataFrame([ORDINARY | changes], CONNECTION_SCHEMA)
    return frame.with_columns(port_role=rows.PORT_ROLE, failed=FAILED).select(expression).item()


@pytest.mark.parametrize(
    ("changes", "failed", "empty"),
    [
        ({}, False, False),
        ({"conn_state": "REJ"} | BARE, True, True),
        ({"conn_state": "S1"} | BARE, False, True),
        ({"conn_state": "SH", "orig_pkts": 1, "resp_pkts": 0} | UNKNOWN_SIZE, True, True),
        ({"conn_state": "SH", "resp_bytes": 0, "id.resp_p": 25}, False, False),  # one side seen
        ({"conn_state": "OTH"} | BARE, False, False),  # a keep-alive
        ({"conn_state": "SHR"} | UNKNOWN_SIZE, False, False),
        ({"resp_bytes": 0}, False, True),
        ({"resp_bytes": 0, "id.resp_p": 9100}, False, False),
        ({"proto": "icmp", "conn_state": "OTH", "resp_pkts": 0}, True, True),
        ({"proto": "icmp", "conn_state": "OTH"} | BARE, False, False),
        ({"conn_state": None, "resp_pkts": None, "resp_bytes": 0}, True, True),
        ({"conn_state": None, "resp_pkts": None, "resp_bytes": None}, None, None),
    ],
)
def test_how_a_connection_went(changes, failed, empty):
    assert value(FAILED, changes) is failed
    assert value(rows.EMPTY, changes) is empty


@pytest.mark.parametrize(
    ("changes", "role"),
    [
        ({}, "web"),
        ({"id.resp_p": 2022, "service": "ssh"}, "encrypted login"),
        ({"id.resp_p": 514, "proto": "udp"}, "one way"),
        ({"id.resp_p": 4444}, "other"),
        ({"id.resp_p": 50001}, "ephemeral"),
        ({"id.resp_p": 33440, "proto": "udp"}, "traceroute"),
        ({"id.resp_p": 50001, "id.orig_p": 443, "conn_state": "OTH"}, "reply"),
        ({"id.resp_p": 4444, "id.orig_p": 53, "conn_state": "S0"}, "other"),  # a SYN is no reply
        ({"id.resp_h": "239.255.255.250", "proto": "udp"}, "broadcast"),
        ({"id.resp_h": "ff02::fb", "proto": "udp"}, "broadcast"),
        (SSDP_ANSWER | {"id.resp_h": "10.0.0.2"}, "broadcast"),
        (SSDP_ANSWER, "ephemeral"),  # from another network it may be a reflection
        ({"id.resp_h": "23.1.1.1", "proto": "udp"}, "web"),
        ({"proto": "icmp", "id.orig_p": 128}, "ping"),
        ({"proto": "icmp", "id.orig_p": 3}, "notice"),
        ({"id.resp_p": None}, "none"),
    ],
)
def test_what_a_port_is_for(changes, role):
    assert value(rows.PORT_ROLE, changes) == role


@pytest.mark.parametrize(
    ("source", "target", "same"),
    [
        ("10.1.2.3", "10.200.0.1", True),
        ("192.168.1.5", "192.168.7.1", True),
        ("192.168.1.5", "192.16.8.1", False),
        ("100.0.0.1", "10.0.0.1", False),
        ("2001:db8:1::1", "2001:db8:2::9", True),
        ("2001:db8::1", "2606:4700::1", False),
    ],
)
def test_which_ends_share_a_network(source, target, same):
    assert value(rows.SAME_NETWORK, {"id.orig_h": source, "id.resp_h": target}) is same
