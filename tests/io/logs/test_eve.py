import pytest

from flowmoth.errors import InputError
from tests.io.logs.samples import RECORDS, flow_event, json_lines


def test_a_flow_event_in_zeeks_terms(parse, tally):
    alert = {**flow_event(), "event_type": "alert"}
    rows = parse(json_lines([alert, flow_event(), {**flow_event(), "event_type": "netflow"}]))
    ts, _, *ends = RECORDS[0][:7]
    assert rows.rows() == [
        (ts, "1234567890123456", *ends, "ssl", 1.5, 100, 2000, "SF", 6, 5, None, None)
    ]
    assert tally.counts["skipped"] == {"other EVE events": 2}


def test_states_come_from_the_flags_of_each_side(parse):
    states = {
        ("02", "00"): "S0",
        ("02", "14"): "REJ",
        ("1a", "1a"): "S1",
        ("1b", "1a"): "S2",
        ("1a", "1b"): "S3",
        ("06", "12"): "RSTO",
        ("1a", "1e"): "RSTR",
        ("06", "00"): "RSTOS0",
        ("10", "04"): "RSTRH",
        ("01", "00"): "SH",
        ("00", "13"): "SHR",
        ("18", "18"): "OTH",
        ("00", "00"): "S0",
    }
    events = (flow_event(*flags, packets=(2, int(flags[1] != "00"))) for flags in states)
    assert parse(json_lines(events))["conn_state"].to_list() == list(states.values())


def test_options_and_padding_are_no_payload(parse):
    rows = parse(json_lines([flow_event("02", "14", packets=(1, 1), sizes=(74, 60))]))
    assert rows.select("orig_bytes", "resp_bytes").row(0) == (0, 0)


def test_icmp_over_ipv6(parse):
    event = flow_event(packets=(1, 1), sizes=(118, 118), proto="IPv6-ICMP", app_proto="failed")
    event |= {"src_ip": "2001:0db8:0000:0000:0000:0000:0000:0001", "icmp_type": 128, "icmp_code": 0}
    fields = "id.orig_h", "id.orig_p", "id.resp_p", "proto", "service", "orig_bytes", "conn_state"
    assert parse(json_lines([event])).select(fields).row(0) == (
        ("2001:db8::1", 128, 0, "icmp", None, 56, "OTH")
    )


def test_a_log_without_flows_says_how_to_get_them(parse):
    with pytest.raises(InputError, match="EVE log without flow events: add `flow`"):
        parse(json_lines([{"event_type": "alert"}]))
