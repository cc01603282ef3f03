import json

import pytest

from flowmoth.io.logs import pairing
from tests.io.logs.samples import NFDUMP, NFDUMP_HEADER, json_lines, netflow

CLIENT, SERVER = "10.0.0.1:40000", "10.0.0.2:443"
NO_FLAGS = "........"


def outline(rows):
    return sorted(rows.select("id.orig_h", "id.orig_p", "id.resp_p", "conn_state").rows())


def test_directions_are_paired_whichever_comes_first(parse, tally):
    rows = parse(NFDUMP).sort("id.orig_p")
    assert outline(rows) == [("10.0.0.1", 40000, 443, "SF"), ("10.0.0.1", 40001, 23, "REJ")]
    assert rows.select("ts", "orig_bytes", "resp_bytes", "orig_pkts", "resp_pkts").rows() == [
        (1700000010.0, 100, 2000, 6, 5),
        (1700000010.0, 0, 0, 1, 1),
    ]
    assert not tally.warnings


def test_a_reused_port_pairs_by_time(parse):
    syn, reset = (CLIENT, SERVER, "......S."), (SERVER, CLIENT, "...A.R..")
    rows = parse(NFDUMP_HEADER + netflow(*syn, 10) + netflow(*syn, 40) + netflow(*reset, 41))
    assert rows.sort("ts").select("conn_state", "duration").rows() == [("S0", 0.0), ("REJ", 1.0)]


def test_a_lone_answer_does_not_make_the_server_a_caller(parse):
    rows = parse(NFDUMP_HEADER + netflow(SERVER, CLIENT, "...A.R.."))
    assert outline(rows) == [("10.0.0.1", 40000, 443, "RSTRH")]


def test_a_scan_from_a_system_port_keeps_its_direction(parse):
    flows = netflow(CLIENT, SERVER, "...A.R..") + netflow(SERVER, CLIENT, "......S.")
    assert outline(parse(NFDUMP_HEADER + flows)) == [("10.0.0.2", 443, 40000, "REJ")]


def test_an_echo_reply_joins_its_request(parse):
    reply = netflow("10.0.0.2:0", "10.0.0.1:0.0", "........", proto="ICMP")
    request = netflow("10.0.0.1:0", "10.0.0.2:2048", "........", proto="ICMP")
    unreachable = netflow("10.0.0.2:0", "10.0.0.1:3.13", "........", proto="ICMP")
    rows = parse(NFDUMP_HEADER + reply + unreachable + request)
    assert outline(rows) == [("10.0.0.1", 8, 0, "OTH"), ("10.0.0.2", 3, 13, "OTH")]
    assert rows.sort("id.orig_h")["resp_pkts"].to_list() == [1, 0]


def test_rows_that_have_both_directions(parse):
    refused = netflow(CLIENT, SERVER, "...A.RS.").replace(",0,0\n", ",1,40\n")
    whole = netflow("10.0.0.1:40001", SERVER, "...AP.SF").replace(",0,0\n", ",5,900\n")
    assert [row[-1] for row in outline(parse(NFDUMP_HEADER + refused + whole))] == ["REJ", "SF"]


def test_the_layout_of_version_1_7_has_no_flags(parse):
    rows = parse(
        "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes,flows\n"
        "2023-11-14 22:13:30.250,1.500,6,10.0.0.1,40000,10.0.0.2,443,6,940,1\n"
        "2023-11-14 22:13:30.260,1.400,6,10.0.0.2,443,10.0.0.1,40000,5,2200,1\n"
        "2023-11-14 22:13:31.000,0.000,6,10.0.0.1,40001,10.0.0.2,23,1,60,1\n"
    )
    assert outline(rows) == [("10.0.0.1", 40000, 443, "SF"), ("10.0.0.1", 40001, 23, "S0")]


def test_directions_too_far_apart_stay_apart(parse, monkeypatch):
    monkeypatch.setattr(pairing, "HORIZON_ROWS", 1)
    assert parse(NFDUMP).height == 4


def test_without_flags_a_bare_reset_is_a_refusal_and_a_keep_alive_is_not(parse):
    exchanges = {1: (1, 60, 40), 2: (3, 156, 120), 3: (1, 52, 52), 4: (2, 128, 80)}
    text = NFDUMP_HEADER
    for port, (packets, out, back) in exchanges.items():
        ends = f"10.0.0.1:4000{port}", SERVER
        text += netflow(*ends, NO_FLAGS, packets=packets, size=out)
        text += netflow(*ends[::-1], NO_FLAGS, packets=packets, size=back)
    assert [row[-1] for row in outline(parse(text))] == ["REJ", "REJ", "OTH", "REJ"]


def test_without_flags_many_syns_are_bare_and_a_reply_among_many_acks_is_not(parse):
    text = NFDUMP_HEADER + netflow(CLIENT, SERVER, NO_FLAGS, packets=4000, size=6_000_000)
    text += netflow(SERVER, CLIENT, NO_FLAGS, packets=1000, size=46_000 + 100)
    text += netflow("10.0.0.1:40001", SERVER, NO_FLAGS, packets=100, size=6000)
    rows = parse(text).sort("id.orig_p")
    assert rows.select("conn_state", "resp_bytes").rows() == [("SF", 6100), ("S0", 0)]


def test_without_flags_lone_data_from_a_server_is_no_probe(parse):
    rows = parse(NFDUMP_HEADER + netflow(SERVER, CLIENT, NO_FLAGS, packets=9, size=9000))
    assert outline(rows) == [("10.0.0.1", 40000, 443, "OTH")]


@pytest.mark.parametrize(
    ("ends", "flags", "sizes", "state"),
    [
        ((CLIENT, SERVER), "...A.R..", (40, 40), "REJ"),  # -B has turned the row
        ((SERVER, CLIENT), "...A.R..", (40, 40), "REJ"),  # -b has not
        (("10.0.0.2:50000", CLIENT), "...A.R..", (40, 60), "REJ"),
        (("10.0.0.2:8080", CLIENT), "...AP.SF", (900, 500), "SF"),
    ],
)
def test_a_row_of_both_directions_may_start_with_the_responder(parse, ends, flags, sizes, state):
    row = netflow(*ends, flags, size=sizes[0]).replace(",0,0\n", f",1,{sizes[1]}\n")
    ((source, port, _, found),) = outline(parse(NFDUMP_HEADER + row))
    assert (source, port, found) == ("10.0.0.1", 40000, state)


def test_a_firewalls_events_are_one_connection_with_its_payload(parse):
    def event(port, lasted, out, back, second=30):
        ends = f"10.0.0.1,10.0.0.2,{port},443"
        return f"2023-11-14 22:13:{second},,{lasted},{ends},TCP,{NO_FLAGS},0,{out},0,{back}\n"

    set_ups = "".join(event(port, 0, 0, 0) for port in (40001, 40002, 40003, 40004))
    updated = event(40003, 60, 100, 200) + event(40003, 900, 10, 20)
    later = event(40004, 0, 5, 6, second=50)  # older models give the time of the event
    text = set_ups + event(40001, 0.5, 601, 1500) + event(40002, 0, 0, 0) + updated + later
    rows = parse(NFDUMP_HEADER + text).sort("id.orig_p")
    assert rows.select(
        "duration", "orig_bytes", "resp_bytes", "orig_pkts", "conn_state"
    ).rows() == [
        (0.5, 601, 1500, None, "SF"),
        (0, 0, 0, None, "S0"),
        (900, 110, 220, None, "SF"),
        (20, 5, 6, None, "SF"),
    ]


def test_the_fast_layout_has_milliseconds(parse):
    rows = parse(
        "cnt,af,firstSeen,lastSeen,proto,srcAddr,srcPort,dstAddr,dstPort,flags,packets,bytes\n"
        "1,2,1700000000123,1700000000456,6,10.0.0.1,1234,10.0.0.2,80,0xc2,1,40\n"
    )
    assert rows.select("ts", "duration", "conn_state").rows() == [(1700000000.123, 0.333, "S0")]


@pytest.mark.parametrize("write", [json_lines, lambda flows: json.dumps(flows, indent="\t")])
def test_json(parse, tally, write):
    when = {"first": "2023-11-14T22:13:30.250", "last": "2023-11-14T22:13:31.750"}
    common = {"type": "FLOW", **when, "in_packets": 1, "label": "<none>"}
    ping = {"src6_addr": "2001:db8::1", "dst6_addr": "2001:db8::2", "proto": 58, "in_bytes": 104}
    syn = {"src4_addr": "10.0.0.1", "dst4_addr": "10.0.0.2", "src_port": 40000, "dst_port": 23}
    syn |= {"proto": 6, "tcp_flags": "......S.", "in_bytes": 60}
    untimed = dict.fromkeys(when, "1970-01-01T01:00:00.000") | {"received": when["last"]}
    flows = [common | ping | {"icmp_type": 128, "icmp_code": 0}, common | syn | untimed, common]
    rows = parse(write(flows)).sort("ts")
    assert rows.select("ts", "duration", "id.orig_p", "orig_bytes", "conn_state").rows() == [
        (1700000010.25, 1.5, 128, 56, "OTH"),
        (1700000011.75, 0, 40000, 0, "S0"),
    ]
    assert rows["label"].count() == 0
