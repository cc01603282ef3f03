import pytest

from tests.io.packets.traces import (
    CLIENT,
    SERVER,
    dialogue,
    icmp,
    ip,
    meter,
    meter_events,
    pcap,
    tcp,
    udp,
)

OUTCOME = ["conn_state", "orig_bytes", "resp_bytes", "orig_pkts", "resp_pkts"]


def connections_of(packets):
    return meter(pcap(packets))[0]


@pytest.mark.parametrize(
    ("script", "outcome"),
    [
        ("S", ("S0", None, None, 1, 0)),
        ("S S", ("S0", 0, 0, 2, 0)),
        ("S ra", ("REJ", 0, 0, 1, 1)),
        ("S sa A A10", ("S1", 10, 0, 3, 1)),
        ("S sa A A10 a20 FA fa A", ("SF", 10, 20, 5, 3)),
        ("S sa A FA a", ("S2", 0, 0, 3, 2)),
        ("S sa A fa A", ("S3", 0, 0, 3, 2)),
        ("S sa R", ("RSTO", 0, 0, 2, 1)),
        ("S sa A10 ra", ("RSTR", 10, 0, 2, 2)),
        ("S R", ("RSTOS0", 0, 0, 2, 0)),
        ("S A R", ("OTH", 0, 0, 3, 0)),
        ("S A A7 FA", ("SH", 7, 0, 4, 0)),
        ("S? sa ra", ("RSTRH", 0, 0, 0, 2)),
        ("S? sa a9 fa", ("SHR", 0, 9, 0, 3)),
        ("A10 a20", ("OTH", 10, 20, 1, 1)),
        ("S a sa A", ("S1", 0, 0, 2, 2)),
        ("S sa A FA fa R", ("SF", 0, 0, 4, 2)),
        ("S sa A FA R fa", ("SF", 0, 0, 4, 2)),
        ("S sa A100! a FA fa", ("SF", 100, 0, 4, 3)),
        ("S sa A A100? a", ("S1", 100, 0, 2, 2)),
        ("S sa A10 RA50", ("RSTO", 10, 0, 3, 1)),
        ("S30 sa A", ("S1", 30, 0, 2, 1)),
    ],
)
@pytest.mark.parametrize("initial", [(1000, 5000), (2**32 - 5, 2**32 - 1)])
def test_tcp_states_and_sizes(script, outcome, initial):
    connections = connections_of(dialogue(script, 80, initial))
    assert connections[["id.orig_h", *OUTCOME]].rows() == [(CLIENT, *outcome)]


def test_a_stream_longer_than_its_sequence_numbers():
    steps = [ip(6, tcp("A", 1001 + step * 10**9, 5001, b"x")) for step in range(10)]
    packets = [packet for _, packet in dialogue("S sa")] + steps
    assert connections_of(packets)["orig_bytes"].to_list() == [9 * 10**9 + 1]


def test_a_reset_with_a_wild_number_adds_no_bytes():
    packets = [*dialogue("S sa A10"), (1, ip(6, tcp("R", 10**9)))]
    assert connections_of(packets)["conn_state", "orig_bytes"].rows() == [("RSTO", 10)]


def test_the_duration_stops_at_the_second_fin():
    assert connections_of(dialogue("S sa A FA fa +2 A"))["duration"].to_list() == [0.04]


@pytest.mark.parametrize(
    ("script", "port", "states"),
    [
        ("S ra S ra", 80, ["REJ", "REJ"]),
        ("S sa A FA fa A S sa", 80, ["SF", "S1"]),
        ("S +3 S +3 S", 80, ["S0", "S0"]),
        ("S sa A FA fa +6 A", 80, ["SF", "OTH"]),
        ("S sa A FA +200 fa", 80, ["SF"]),
        ("S sa A FA R +20 fa", 80, ["RSTO", "SHR"]),
        ("S sa A FA +301 fa", 80, ["S2", "SHR"]),
        ("S sa A +7200 A1 a +7200 A1 a", 80, ["S1"]),
        ("S sa A +301 S sa A", 80, ["S1", "S1"]),
        ("A a +7200 A a", 80, ["OTH"]),
        ("S sa A +7501 A1 a", 80, ["S1", "OTH"]),
        ("A1 +301 A1", 80, ["OTH", "OTH"]),
    ],
)
def test_when_the_same_ports_make_a_new_connection(script, port, states):
    assert connections_of(dialogue(script, port))["conn_state"].to_list() == states


def test_the_client_stays_the_originator_when_the_server_breaks_a_silence():
    connections = connections_of(dialogue("S sa A50 +700 a80 A", 9000))
    assert connections["id.orig_h", "orig_bytes", "resp_bytes"].rows() == [(CLIENT, 50, 80)]


def test_ports_that_are_used_again_unseen_after_a_silence_add_no_bytes():
    again = [(time + 900, packet) for time, packet in dialogue("A7 a9", initial=(10**9, 10**8))]
    assert connections_of(dialogue("S sa A50") + again)["orig_bytes"].to_list() == [50, 7]


def test_a_long_connection_is_reported_every_five_minutes_while_it_is_open():
    brief = [(time + 5, packet) for time, packet in dialogue("S sa A +500 FA fa", 81)]
    packets = sorted(dialogue("S sa A" + " +100 A10 a" * 16 + " FA fa A") + brief)
    events, _ = meter_events(pcap(packets))
    reports, final = events.open_conn, events.conn[0]
    assert reports["duration"].round().to_list() == [600, 900, 1200, 1500]
    assert reports["orig_bytes"].to_list() == [60, 90, 120, 150]
    assert reports["ts", "uid", "conn_state"].unique().rows() == [
        (*final["ts", "uid"].row(0), "S1")
    ]
    assert final["orig_bytes", "conn_state"].rows() == [(160, "SF")]


def test_each_connection_has_a_uid_of_its_own_that_no_run_changes():
    capture = pcap([ip(6, tcp("S", seq, source=port)) for port in range(99) for seq in (1, 2)])
    uids = meter(capture)[0]["uid"]
    assert uids.n_unique() == 198
    assert uids.equals(meter(capture, [999], capacity=1 << 12)[0]["uid"])


def test_a_syn_with_another_number_is_another_attempt():
    assert connections_of([ip(6, tcp("S", 1)), ip(6, tcp("S", 2))]).height == 2


@pytest.mark.parametrize(
    ("script", "port", "originator", "state"),
    [
        ("a10 A", 443, CLIENT, "OTH"),
        ("a10 A", 9999, SERVER, "OTH"),
        ("S? sa", 9999, SERVER, "OTH"),
        ("S? sa R", 9999, SERVER, "REJ"),
        ("S? sa A A5 FA fa", 9999, CLIENT, "SF"),
        ("S? sa S A", 9999, CLIENT, "S1"),
    ],
)
def test_the_originator_when_the_syn_was_missed(script, port, originator, state):
    connections = connections_of(dialogue(script, port))
    assert connections["id.orig_h", "conn_state"].rows() == [(originator, state)]


@pytest.mark.parametrize(
    ("datagram", "target", "originator", "state"),
    [
        (udp(), SERVER, CLIENT, "S0"),
        (udp(source=53), SERVER, SERVER, "SHR"),
        (udp(source=67, target=68), "255.255.255.255", CLIENT, "S0"),
        (udp(b"id\x80\0", 53, 53), SERVER, SERVER, "SHR"),
        (udp(b"id\x80\0", 5353, 5353), "224.0.0.251", CLIENT, "S0"),
        (udp(b"\x24", 123, 123), SERVER, SERVER, "SHR"),
        (udp(b"\x23", 123, 123), SERVER, CLIENT, "S0"),
    ],
)
def test_the_originator_of_a_lone_datagram(datagram, target, originator, state):
    connections = connections_of([ip(17, datagram, target=target)])
    assert connections["id.orig_h", "conn_state"].rows() == [(originator, state)]


@pytest.mark.parametrize(
    ("port", "pause", "count"), [(9999, 59, 1), (9999, 61, 2), (53, 9, 1), (53, 11, 2)]
)
def test_udp_time_outs(port, pause, count):
    packet = ip(17, udp(target=port))
    assert connections_of([(0, packet), (pause, packet)]).height == count


def test_an_echo_shares_a_connection_with_its_reply_and_errors_go_one_way():
    back = SERVER, CLIENT
    packets = [ip(1, icmp(8)), ip(1, icmp(0), *back), ip(1, icmp(3, 3)), ip(1, icmp(3, 3), *back)]
    assert connections_of(packets)[["id.orig_h", "id.orig_p", "id.resp_p", *OUTCOME]].rows() == [
        (CLIENT, 8, 0, "OTH", 4, 4, 1, 1),
        (CLIENT, 3, 3, "OTH", None, None, 1, 0),
        (SERVER, 3, 3, "OTH", None, None, 1, 0),
    ]


HELLO = b"\x16\3\1\2\0\1\0\0"


@pytest.mark.parametrize(
    ("port", "sent", "received", "service"),
    [
        (4444, [b"GET / HTTP/1.1"], b"HTTP/1.1 200", "http"),
        (443, [b"SSH-2.0-x"], b"", "ssh"),
        (8443, [HELLO], b"", "ssl"),
        (443, [HELLO, HELLO], b"", "ssl"),
        (25, [b"EHLO x", b"STARTTLS", HELLO], b"220 x", "smtp,ssl"),
        (2121, [b"USER x"], b"220 x", "ftp"),
        (80, [b"\1\2\3"], b"\4\5", None),
        (53, [b""], b"", None),
    ],
)
def test_a_service_is_named_by_what_is_said(port, sent, received, service):
    packets = [ip(6, tcp("A", payload=payload, target=port)) for payload in sent]
    packets.append(ip(6, tcp("A", payload=received, source=port, target=40000), SERVER, CLIENT))
    assert connections_of(packets)["service"].to_list() == [service]
