import json

import pytest

import flowmoth
from flowmoth.core.schema import ReadOptions
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.io.logs.reader import LogReader
from tests.io.logs.samples import (
    EVE_LOOKUPS,
    EVE_OTHERS,
    RECORDS,
    SIGNATURE,
    eve_event,
    flow_event,
    json_lines,
)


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


@pytest.mark.parametrize(
    ("proto", "flags", "state", "expected"),
    [
        ("UDP", ("00", "00"), "new", ("S0", 0)),
        ("UDP", ("00", "00"), "established", ("SF", 1)),
        ("TCP", ("02", "00"), "new", ("S0", 0)),
        ("TCP", ("02", "14"), "new", ("REJ", 1)),
    ],
)
def test_an_icmp_error_is_no_answer(parse, proto, flags, state, expected):
    event = flow_event(*flags, packets=(1, 1), sizes=(74, 70), proto=proto)
    event["flow"]["state"] = state
    assert parse(json_lines([event])).select("conn_state", "resp_pkts").row(0) == expected


ASKER = (1700000000.0, "7", "10.0.0.1", 40000, "10.0.0.2", 53)
LOOKUP = (*ASKER, "udp", "www.example.org", "A", "NOERROR", "cdn.example.net,192.0.2.1")


@pytest.mark.parametrize("version", EVE_LOOKUPS)
def test_a_query_and_its_answer_are_one_record(parse, version):
    query, *answer = EVE_LOOKUPS[version]
    assert parse(json_lines([query, *answer]), "dns").rows() == [LOOKUP]
    assert parse(json_lines([query]), "dns").rows() == [(*LOOKUP[:-2], None, None)]
    assert parse(json_lines(answer), "dns").drop("ts", "qtype_name").rows() == [
        (*LOOKUP[1:8], *LOOKUP[9:])
    ]


@pytest.mark.parametrize("version", EVE_LOOKUPS)
def test_a_query_waits_for_its_answer_but_not_for_ever(version):
    def fed(*events):
        return [reader.feed(json_lines([one]).encode()).dns.rows() for one in events]

    reader = LogReader("eve", "log", ReadOptions(), Tally())
    much_later = eve_event("tls", 30)
    assert [row for rows in fed(*EVE_LOOKUPS[version], much_later) for row in rows] == [LOOKUP]
    assert list(map(len, fed(EVE_LOOKUPS[version][0], eve_event("tls", 5), much_later))) == [
        0,
        0,
        1,
    ]


def test_queries_that_share_an_id_get_their_own_answers(parse):
    def message(second, name, **fields):
        return eve_event("dns", second, dns={"id": 0, "rrname": name, "rrtype": "A", **fields})

    events = [message(0, "a.org", type="query"), message(1, "b.org", type="query")]
    for name, rcode in (("a.org", "NXDOMAIN"), ("b.org", "NOERROR")):
        events.append(message(2, name, type="answer", version=2, rcode=rcode))
    rows = parse(json_lines(events), "dns").select("query", "rcode_name").rows()
    assert rows == [("a.org", "NXDOMAIN"), ("b.org", "NOERROR")]


@pytest.mark.parametrize(
    ("log", "values"),
    [
        ("ssl", ("example.org", "TLSv12", "t13", r"O=A\, Inc.,C=US", "CN=C", None, None)),
        ("http", ("GET", "a.org:81", "/", "curl", "/b", None, 200, "text/html")),
        ("ssh", (None, None)),
        ("alert", ("Test", 9, "Misc", 2)),
    ],
)
def test_other_events_in_zeeks_terms(parse, log, values):
    assert parse(json_lines(EVE_OTHERS), log).rows() == [(*ASKER, "tcp", *values)]


def test_a_quic_event_with_a_hello_is_an_ssl_record(parse):
    events = [eve_event("quic", quic={"version": "1"} | more) for more in ({"sni": "a.org"}, {})]
    assert parse(json_lines(events), "ssl")["server_name", "version"].rows() == [("a.org", None)]


@pytest.mark.parametrize(
    ("written", "meant"),
    [("TLSv1", "TLSv10"), ("TLS 1.3", "TLSv13"), ("SSLv3", "SSLv3"), ("UNDETERMINED", None)],
)
def test_tls_versions_in_zeeks_words(parse, written, meant):
    events = [eve_event("tls", tls={"version": written})]
    assert parse(json_lines(events), "ssl")["version"].to_list() == [meant]


@pytest.mark.parametrize(
    ("ports", "fields"),
    [
        ((40000, 8080), {"direction": "to_client"}),
        ((40000, 8080), {"flow": {"src_ip": "10.0.0.1"}}),
        ((40000, 80), {"flow": {"pkts_toclient": 3}}),
    ],
)
def test_an_alert_on_a_reply_has_the_ends_of_its_connection(parse, ports, fields):
    alert = eve_event("alert", backwards=True, ports=ports, alert=SIGNATURE, **fields)
    assert parse(json_lines([alert]), "alert").row(0)[2:6] == (*ASKER[2:5], ports[1])


def test_ipv6_answers_are_short_as_the_addresses_of_flows_are(tmp_path):
    answers = [{"rdata": "cdn.example"}, {"rdata": "2001:0db8:0000:0000:0000:0000:0000:0007"}]
    dns = {"version": 2, "type": "answer", "rrname": "a.example", "rrtype": "AAAA"}
    event = flow_event() | {"event_type": "dns", "dns": dns | {"answers": answers}}
    (path := tmp_path / "eve.json").write_text(json.dumps(event) + "\n")
    flowmoth.extract(path, output := tmp_path / "dns.csv", log="dns")
    assert '"cdn.example,2001:db8::7"' in output.read_text()
