from ipaddress import IPv6Address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from flowmoth.io.packets.messages import BUFFERS, MESSAGE_BYTES
from tests.io.packets.payloads import (
    crypto_frame,
    datagram,
    framed,
    hello,
    labels,
    query,
    quic_initial,
    request,
    response,
    segments,
    tls_records,
)
from tests.io.packets.traces import (
    CLIENT,
    SERVER,
    START,
    fragments,
    ip,
    meter_events,
    pcap,
    tcp,
    udp,
)

NAME = "www.example.com"
ADDRESS = 1, bytes([192, 0, 2, 80])
LOOKUP = ["query", "qtype_name", "rcode_name", "answers"]
HELLO = tls_records(hello(NAME, padding=1800))
SEEDED = settings(max_examples=20, deadline=None, derandomize=True, database=None)

pytestmark = pytest.mark.usefixtures("compiled_and_interpreted")


def events_of(packets, **options):
    return meter_events(pcap(packets, **options))[0]


def answers_in(*answers):
    return events_of([datagram(response(NAME, *answers), reply=True)]).dns["answers"].item()


def test_a_query_and_its_response_are_one_record_of_their_connection():
    asked, answered = query("WWW.Example.com"), response(NAME, (5, b"\3cdn\xc0\x10"), ADDRESS)
    events = events_of([datagram(asked), datagram(answered, reply=True)])
    ids = events.conn["ts", "uid", "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p", "proto"]
    assert events.dns.rows() == [(*ids.row(0), NAME, "A", "NOERROR", "cdn.example.com,192.0.2.80")]


def test_responses_find_their_queries_by_id_and_the_rest_stand_alone():
    asked = [datagram(query(f"{id}.test", qtype, id)) for id, qtype in ((1, 16), (2, 28), (3, 999))]
    answered = [datagram(response(f"{id}.test", rcode=3, id=id), reply=True) for id in (2, 1, 4)]
    assert events_of(asked + answered).dns[LOOKUP[:3]].rows() == [
        ("1.test", "TXT", "NXDOMAIN"),
        ("2.test", "AAAA", "NXDOMAIN"),
        ("3.test", "query-999", None),
        ("4.test", None, "NXDOMAIN"),
    ]


def test_a_mirror_that_doubles_packets_leaves_no_query_unanswered():
    asked, answered = datagram(query(NAME)), datagram(response(NAME), reply=True)
    dns = events_of([asked, asked, answered, answered]).dns
    assert dns["qtype_name", "rcode_name"].rows() == [("A", "NOERROR")] * 2


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        ((16, b"\3a,b\2\n\xff"), r"TXT 3 a\x2cb TXT 2 \x0a\xff"),
        ((15, b"\0\5" + labels("Mail.test")), "mail.test"),
        ((33, bytes(6) + labels("dc.test")), "dc.test"),
        ((46, b"\0\1" + bytes(16) + labels("test") + b"signature"), "RRSIG 1 test"),
        ((10, b"anything"), "<unknown type=10>"),
    ],
)
def test_answers_are_spelled_as_zeek_does(answer, text):
    assert answers_in(answer) == text


def test_ipv6_answers_are_in_their_short_form():
    addresses = [
        IPv6Address(sum((bits >> group & 1) * 0xA0 << 16 * group for group in range(8)))
        for bits in range(256)
    ]
    spelled = answers_in(*((28, address.packed) for address in addresses))
    assert spelled.split(",") == list(map(str, addresses))


def test_compressed_names_cannot_blow_a_response_up():
    long_name = ".".join(["\1" * 60] * 4)
    message = response(long_name, *[(5, b"\xc0\x0c")] * 90)
    [answers] = events_of([datagram(message, reply=True)]).dns["answers"]
    assert 0 < len(answers) < 8 * len(message)
    assert set(answers.split(",")) == {long_name.replace("\1", r"\x01")}


def test_a_fragmented_response_is_read_whole():
    message = udp(response(NAME, *[(16, b"\xfa" + b"x" * 250)] * 11, ADDRESS), 53, 40000)
    dns = events_of([datagram(query(NAME)), *fragments(17, message, 1200, SERVER, CLIENT)]).dns
    assert dns["answers"].item().endswith("x,192.0.2.80")


@pytest.mark.parametrize(
    ("packets", "counted"),
    [
        ([datagram(b"tiny")], "malformed DNS messages"),
        ([datagram(query(NAME)[:12] + b"\xc0\x0c\0\1\0\1")], "malformed DNS messages"),
        ([datagram(bytes(40))], "malformed DNS messages"),
        (segments(tls_records(hello(NAME).replace(b"\2id", b"\xffid"))), "malformed TLS hellos"),
        (segments(b"GET lost\r\n\r\n"), "malformed HTTP requests"),
        (segments(HELLO[:900]), "DNS, TLS and HTTP messages that never became whole"),
    ],
)
def test_a_malformed_message_is_counted_and_its_connection_stays(packets, counted):
    events, tally = meter_events(pcap(packets))
    assert len(events) == events.conn.height == 1
    assert tally.counts["skipped"] == {counted: 1}


def test_a_response_is_read_as_far_as_it_is_sound():
    message = response(NAME, ADDRESS, ADDRESS)[:-2]
    events, tally = meter_events(pcap([datagram(message, reply=True)]))
    assert events.dns["query", "answers"].rows() == [(NAME, "192.0.2.80")]
    assert tally.total("repaired") == 1


@SEEDED
@given(st.sets(st.integers(1, 1200), max_size=8))
def test_dns_over_tcp_in_any_segments(cuts):
    names = [f"{id:02}.{NAME}" for id in range(40)]
    asked = b"".join(framed(query(name, id=id)) for id, name in enumerate(names))
    answered = b"".join(framed(response(name, ADDRESS, id=id)) for id, name in enumerate(names))
    out, back = segments(asked, sorted(cuts), 53), segments(answered, sorted(cuts), 53, reply=True)
    dns = events_of([out[0], back[0], *out[1:], *back[1:]]).dns
    assert dns["query", "answers"].rows() == [(name, "192.0.2.80") for name in names]


def test_dns_over_tcp_goes_on_after_a_huge_message_and_after_a_lost_segment():
    huge = framed(response("huge.test", (10, bytes(2 * MESSAGE_BYTES))))
    small = [framed(response(f"{id}.test")) for id in range(3)]
    cuts = [*range(1400, len(huge), 1400), *(len(huge) + n * len(small[0]) for n in range(3))]
    packets = segments(huge + b"".join(small), cuts, 53, reply=True)
    del packets[-2]
    assert events_of(packets).dns["query"].to_list() == ["huge.test", "0.test", "2.test"]


@SEEDED
@given(
    st.sets(st.integers(1, len(HELLO) - 1), max_size=2), st.randoms(), st.sampled_from([443, 80])
)
def test_a_hello_in_any_segments_in_any_order_and_sent_twice(cuts, random, port):
    opening, *pieces = segments(HELLO, sorted(cuts), port)
    random.shuffle(pieces)
    events = events_of([opening, *pieces, *pieces])
    assert events.ssl["uid", "server_name"].rows() == [(events.conn["uid"].item(), NAME)]


@pytest.mark.parametrize(
    ("stream", "port", "name"),
    [
        (tls_records(hello(NAME), step=20), 443, NAME),
        (tls_records(hello(None)), 443, None),
        (HELLO, 53, NAME),
        (HELLO + HELLO, 443, NAME),
    ],
    ids=["in many records", "without a name", "on the port of DNS", "repeated"],
)
def test_one_ssl_record_for_a_hello(stream, port, name):
    packets = segments(stream, range(60, len(stream), 60), port)
    assert events_of(packets).ssl["server_name"].to_list() == [name]


def test_a_hello_whose_end_the_capture_lost_still_gives_its_name():
    stream = tls_records(hello(NAME))[:-1]
    longer = stream[:3] + b"\x08\0" + b"\1\0\x07\xfc" + stream[9:] + b"m"
    later = ip(6, tcp("A", 3000, 999, b"\x14\3\3\0\1\1", target=443))
    assert events_of([*segments(longer, port=443, initial=0), later]).ssl["server_name"][0] == NAME


@pytest.mark.parametrize("command", [b"STLS\r\n", b"EHLO example.com\r\nSTARTTLS\r\n"])
def test_a_hello_after_a_command_in_the_clear(command):
    events = events_of(segments(command + HELLO, [len(command), 1400], 110))
    assert events.ssl["server_name"].to_list() == [NAME]


def test_a_proxy_is_asked_for_a_host_and_then_greeted():
    connect = request(f"{NAME}:443", "CONNECT", f"Host: {NAME}:443\r\n")
    events = events_of(segments(connect + HELLO, [len(connect), 1400], 3128))
    assert events.http["method", "host", "uri"].rows() == [("CONNECT", *[f"{NAME}:443"] * 2)]
    assert events.ssl["server_name"].to_list() == [NAME]
    assert events.ssl["uid"].equals(events.http["uid"])


@pytest.mark.parametrize("version", [1, 2])
def test_a_quic_hello_in_shuffled_pieces_over_two_packets(version):
    body, acknowledgement = hello(NAME, padding=1500), b"\2\0\0\1\0\0\0"
    first = crypto_frame(1100, body[1100:]) + b"\1\0\0" + crypto_frame(0, body[:70])
    second = acknowledgement + crypto_frame(70, body[70:1100])
    initials = [quic_initial(frames, n, version) for n, frames in enumerate([first, second] * 2)]
    events = events_of([datagram(initial, 443) for initial in initials])
    assert events.ssl["proto", "server_name"].rows() == [("udp", NAME)]


@pytest.mark.parametrize("second", ["coalesced", "to the server's id", "after a retry"])
def test_the_rest_of_a_quic_hello_in_another_kind_of_packet(second):
    body = hello(NAME, padding=900)
    start, rest = crypto_frame(0, body[:500]), crypto_frame(500, body[500:])
    datagrams = {
        "coalesced": [quic_initial(start, size=600) + quic_initial(rest, 1, size=600)],
        "to the server's id": [
            quic_initial(start),
            quic_initial(rest, 1, named=b"server's", keyed_by=b"12345678"),
        ],
        "after a retry": [quic_initial(start), quic_initial(start + rest, 1, named=b"server's")],
    }
    [record] = events_of([datagram(one, 443) for one in datagrams[second]]).ssl.to_dicts()
    assert (record["server_name"], record["version"]) == (NAME, "TLSv13")
    assert record["ja4"].startswith("q12d010200_")


def test_each_request_of_a_connection_is_a_record():
    post = request("/in", "POST", "hOsT:\texample.com:81 \r\nContent-Length: 3000\r\n")
    bare = b"GET /caf\xc3\xa9 HTTP/1.0\nX-Host: no\n\n"
    stream = request("/a") + post + b"x" * 3000 + bare
    packets = segments(stream, [3, 30, 1400, 2800, len(stream) - len(bare)], 4444)
    assert events_of(packets).http["method", "host", "uri", "user_agent"].rows() == [
        ("GET", "example.com", "/a", "curl/8"),
        ("POST", "example.com:81", "/in", None),
        ("GET", None, r"/caf\xc3\xa9", None),
    ]


def test_a_head_longer_than_the_buffer_gives_its_start():
    stream = request(headers=f"Host: {NAME}\r\nCookie: {'c' * 2 * MESSAGE_BYTES}\r\n")
    packets = segments(stream, range(1400, len(stream), 1400))
    assert events_of(packets).http["host"].to_list() == [NAME]


def test_a_short_snap_length_gives_no_half_names_and_says_so():
    packets = [*segments(request()), *segments(HELLO, [1400], 443)]
    events, tally = meter_events(pcap(packets, snap=66))
    assert (events.http["uri", "host"].rows(), events.ssl.height) == ([("/", None)], 0)
    assert "TLS hellos were captured without their names" in tally.warnings[0]
    assert not tally.partial
    assert meter_events(pcap([datagram(query(NAME))], snap=44))[1].partial


def test_too_many_incomplete_messages_make_the_result_partial():
    stream = tls_records(hello(NAME))
    flows = [segments(stream, [20], 443, source) for source in range(BUFFERS + 1000)]
    capture = pcap([(0, flow[turn]) for turn in range(3) for flow in flows])
    events, tally = meter_events(capture, capacity=1 << 14)
    assert (events.conn.height, events.ssl.height) == (len(flows), BUFFERS)
    assert "incomplete at once" in tally.losses[0]


def test_more_messages_than_are_held_at_once(monkeypatch):
    monkeypatch.setattr("flowmoth.io.packets.names._HELD_BYTES", 99_000)
    packets = [
        datagram(make(f"{id}.{NAME}", id=id), reply=make is response)
        for id in range(60)
        for make in (query, response)
    ]
    assert events_of(packets).dns["qtype_name", "rcode_name"].rows() == [("A", "NOERROR")] * 60


PACKETS = st.sampled_from(
    [
        *(datagram(query(NAME, id=id)) for id in (1, 2)),
        *(datagram(response(NAME, ADDRESS, id=id), reply=True) for id in (1, 2)),
        *segments(HELLO, [900], 443),
        *segments(request() * 2, [10, 60]),
    ]
)


@SEEDED
@given(
    st.lists(st.tuples(st.sampled_from([0, 0.1, 0.1, 8, -2, 70, -70]), PACKETS), max_size=30),
    st.lists(st.floats(0, 1), max_size=12),
)
def test_any_chunking_gives_the_same_names(steps, shares):
    time, packets = 0, []
    for pause, packet in steps:
        time += pause + 1e-4  # the same packet at the same time would be a copy, with its uid
        packets.append((time, packet))
    capture = pcap(packets)
    whole, whole_tally = meter_events(capture)
    pieces, tally = meter_events(capture, sorted(int(share * len(capture)) for share in shares))
    for log in ("conn", "dns", "ssl", "http"):
        assert_frame_equal(getattr(pieces, log), getattr(whole, log), check_row_order=False)
    assert tally.counts == whole_tally.counts


def test_a_response_that_comes_very_late_is_a_record_of_its_own():
    filler = [(time, datagram(query("other.test", id=time))) for time in (8, 16, 24)]
    packets = [(0, datagram(query(NAME))), *filler, (25, datagram(response(NAME), reply=True))]
    dns = events_of(packets).dns.filter(query=NAME)
    assert dns["ts", "rcode_name"].rows() == [(START, None), (START + 25, "NOERROR")]
