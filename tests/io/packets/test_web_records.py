import csv
from hashlib import sha256
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import flowmoth
from flowmoth.io.packets.certificates import read_certificate
from tests.io.packets.payloads import (
    certificate,
    certificate_message,
    conversation,
    cut,
    datagram,
    framed,
    hello,
    http_response,
    numbers,
    offer,
    query,
    request,
    server_hello,
    tls_records,
)
from tests.io.packets.traces import meter_events, pcap

SEEDED = settings(max_examples=20, deadline=None, derandomize=True, database=None)
HELLO = tls_records(hello("a.test"))
SUBJECT = r"CN=a.test,O=A\, Inc."
CHAIN = certificate(SUBJECT, names=["a.test", "b,c.test"]), certificate("CN=Authority")
PRINTS = [sha256(der).hexdigest() for der in CHAIN]
FLIGHT = server_hello() + certificate_message(*CHAIN) + b"\x0e\0\0\0"
YEAR_2020 = 1577836800.0, 1609459200.0
GREASE = range(0x0A0A, 0x10000, 0x1010)
WINDOWS, ELF = "application/x-dosexec", "application/x-executable"

pytestmark = pytest.mark.usefixtures("compiled_and_interpreted")


def events_of(packets, **options):
    return meter_events(pcap(packets, **options))[0]


def outcomes(packets):
    return events_of(packets).http["uri", "status_code", "resp_mime_types"].rows()


def plain_ja4(ciphers, kinds, algorithms, mark):
    def spelled(values):
        return ",".join(f"{value:04x}" for value in values if value not in GREASE)

    def digest(text):
        return sha256(text.encode()).hexdigest()[:12] if text else "0" * 12

    counts = (min(99, sum(one not in GREASE for one in some)) for some in (ciphers, kinds))
    rest = spelled(sorted(set(kinds) - {0, 16})) + f"_{spelled(algorithms)}".rstrip("_")
    return "t13i{:02}{:02}{}_{}_{}".format(
        *counts, mark, digest(spelled(sorted(ciphers))), digest(rest)
    )


NUMBERS = st.integers(44, 0xFFFF) | st.sampled_from(GREASE)
MARKS = {b"h2": "h2", b"http/1.1": "h1", b"x": "xx", b"": "00", b"0\xab": "3b", b"\n\n": "0a"}


@SEEDED
@given(
    st.lists(NUMBERS, max_size=120),
    st.sets(NUMBERS, max_size=20),
    st.lists(NUMBERS, max_size=8),
    st.randoms(),
)
def test_ja4_agrees_with_a_plain_version(ciphers, kinds, algorithms, random):
    packets, expected = [], []
    for source, (protocol, mark) in enumerate(MARKS.items()):
        extensions = [
            *((kind, b"any") for kind in kinds),
            (13, framed(numbers(algorithms))),
            (16, framed(bytes([len(protocol)]) + protocol + b"\2no")),
            (43, b"\6" + numbers([0xFAFA, 0x0303, 0x0304])),
        ]
        random.shuffle(extensions)
        packets += conversation(tls_records(offer(ciphers, extensions)), source=source)
        expected.append(plain_ja4(ciphers, [*kinds, 13, 16, 43], algorithms, mark))
    assert events_of(packets).ssl["ja4"].to_list() == expected


def test_half_a_hello_has_its_name_and_no_fingerprint():
    whole = offer([1], [(0, framed(b"\0" + framed(b"a.test"))), (21, bytes(300))])
    ssl = events_of(conversation(tls_records(whole)), snap=200).ssl
    assert ssl["server_name", "ja4"].rows() == [("a.test", None)]


@SEEDED
@given(st.sets(st.integers(1, len(FLIGHT)), max_size=2), st.integers(2, 900), st.randoms())
def test_certificates_in_any_records_and_segments_in_any_order(cuts, step, random):
    packets = conversation(HELLO, cut(tls_records(FLIGHT, step), cuts), port=443)
    answer = random.sample(packets[3:], len(packets) - 3)
    events = events_of(packets[:3] + answer * 2)
    assert events.ssl["version", "subject", "issuer", "cert_chain_fps"].rows() == [
        ("TLSv12", SUBJECT, "CN=Authority", ",".join(PRINTS))
    ]
    assert set(events.x509.drop("ts", "id").rows()) == {
        (PRINTS[0], SUBJECT, "CN=Authority", *YEAR_2020, r"a.test,b\x2cc.test"),
        (PRINTS[1], "CN=Authority", "CN=Authority", *YEAR_2020, None),
    }


@pytest.mark.parametrize(
    ("answer", "version"),
    [
        (tls_records(server_hello(extensions=b"\0\x2b\0\2\3\4")) + b"\x14\3\3\0\1\1", "TLSv13"),
        (tls_records(server_hello(b"\3\1")) + b"\x14\3\1\0\1\1", "TLSv10"),
        (b"\x15\3\3\0\2\2\x28 refused", None),
        (b"", None),
    ],
    ids=["TLS 1.3", "resumed", "an alert", "silence"],
)
@pytest.mark.parametrize("port", [443, 53])
def test_a_handshake_without_certificates(answer, version, port):
    events = events_of(conversation(HELLO, answer, port=port))
    assert events.ssl["server_name", "version", "subject"].rows() == [("a.test", version, None)]


def test_certificates_after_a_greeting_in_the_clear():
    turns = b"", b"220 ready\r\n", b"STARTTLS\r\n", b"220 go on\r\n", HELLO, tls_records(FLIGHT)
    assert events_of(conversation(*turns, port=25)).ssl["subject"].to_list() == [SUBJECT]


def test_a_certificate_is_listed_once_a_day():
    packets = [
        (time, packet)
        for source, time in enumerate([0, 3600, 90_000])
        for packet in conversation(HELLO, tls_records(FLIGHT), source=source)
    ]
    events = events_of(packets)
    assert (events.ssl["subject"].count(), events.x509.height) == (3, 4)


def test_a_malformed_certificate_keeps_its_fingerprint():
    flight = server_hello() + certificate_message(b"no certificate")
    events, tally = meter_events(pcap(conversation(HELLO, tls_records(flight))))
    assert events.ssl["subject", "cert_chain_fps"].rows() == [(None, events.x509["fingerprint"][0])]
    assert tally.total("repaired") == 1


@settings(SEEDED, max_examples=200)
@given(st.integers(0, len(CHAIN[0]) - 1), st.integers(0, 255))
def test_any_damage_to_a_certificate_leaves_printable_fields(at, byte):
    der = CHAIN[0][:at] + bytes([byte]) + CHAIN[0][at + 1 :]
    found = read_certificate(der)
    assert found.fingerprint == sha256(der).hexdigest()
    assert f"{found.subject}{found.issuer}{found.names}".isprintable()


@pytest.mark.parametrize(
    ("headers", "referrer", "length"),
    [
        ("Referer: http://me:pw@a.test/b@c;id=1?key=2#3\r\n", "http://a.test/b@c", 0),
        ("content-length: 12\r\nContent-Length: 13\r\n", None, 12),
        ("Transfer-Encoding: chunked\r\n", None, None),
        ("Content-Length: -1\r\n", None, None),
    ],
)
def test_a_requests_referrer_and_length(headers, referrer, length):
    http = events_of(conversation(request(headers=headers))).http
    assert http["referrer", "request_body_len", "status_code"].rows() == [(referrer, length, None)]


@SEEDED
@given(st.sets(st.integers(8, len(http_response())), max_size=3))
@pytest.mark.parametrize(
    ("body", "kind"),
    [(b"MZ\x90", WINDOWS), (b"1F4\r\nMZ", WINDOWS), (b"\x7fELF", ELF), (b"<p>MZ", "text/html")],
)
def test_a_program_is_known_whatever_it_is_called(body, kind, cuts):
    answer = cut(http_response(body=body), cuts)
    assert outcomes(conversation(request(), answer)) == [("/", 200, kind)]


def test_a_lost_or_repeated_message_shifts_no_other_pair():
    turns = [
        turn
        for status in (200, 404, 302)
        for turn in (request(f"/{status}") + b"body", http_response(status, "", b"body"))
    ]
    packets = conversation(*turns)
    del packets[3]
    assert outcomes([copy for packet in packets for copy in (packet, packet)]) == [
        ("/200", None, None),
        ("/404", 404, None),
        ("/302", 302, None),
    ]


def test_an_interim_response_gives_way_and_a_pipelined_request_gets_no_wrong_one():
    final = http_response(201, "Content-Type: Text/Plain; charset=x\r\n")
    waiting = conversation(request(), http_response(100, ""), b"body", final)
    assert outcomes(waiting) == [("/", 201, "text/plain")]
    pipelined = conversation([request("/a"), request("/b")], [final, http_response(404)])
    assert outcomes(pipelined) == [("/a", 201, "text/plain"), ("/b", None, None)]


EXCHANGES = [
    *conversation(HELLO, cut(tls_records(FLIGHT), [200]), port=443),
    *conversation(request("/a"), [http_response(), b"MZ"], request("/b"), http_response(404)),
]


@SEEDED
@given(
    st.lists(st.sampled_from([0, 0, 0, 12, 21, -2, 400]), min_size=12, max_size=12),
    st.lists(st.floats(0, 1), max_size=12),
)
def test_any_chunking_gives_the_same_answers(pauses, shares):
    time, packets = 0, []
    for pause, packet in zip(pauses, EXCHANGES, strict=True):
        time += pause + 1e-3
        packets += [(time, datagram(query("clock.test"))), (time, packet)]
    capture = pcap(packets)
    whole = meter_events(capture)[0]
    pieces = meter_events(capture, sorted(int(share * len(capture)) for share in shares))[0]
    assert (whole.ssl.height, whole.http.height) == (1, 2)
    for log in ("ssl", "x509", "http"):
        assert_frame_equal(pieces[log], whole[log])


def extracted(path, log, folder):
    flowmoth.extract(path, folder / "out.parquet", log=log)
    return pl.read_parquet(folder / "out.parquet")


def test_ja4_is_that_of_its_authors(public_data, tmp_path):
    rows = list(
        csv.DictReader((public_data / "ja4/ja4.tsv").read_text().splitlines(), delimiter="\t")
    )
    assert rows
    for row in rows:
        ssl = extracted(public_data / "ja4" / row["file"], "ssl", tmp_path)
        assert (int(row["sport"]), row["ja4"]) in ssl["id.orig_p", "ja4"].rows()


@pytest.mark.parametrize("name", ["1.2", "ecdhe", "ecdsa", "extensions"])
def test_certificates_are_those_that_zeek_logs(public_data, tmp_path, name):
    stem = f"{public_data}/protocols/tls-{name}"
    for log, fields in (("x509", pl.exclude("ts")), ("ssl", ["version", "cert_chain_fps"])):
        text = Path(f"{stem}.{log}.log").read_text().replace("XXXXXXXXXX.XXXXXX", "1500000000.5")
        (logged := tmp_path / f"{log}.log").write_text(text[text.index("#separator") :])
        ours, theirs = (extracted(path, log, tmp_path) for path in (f"{stem}.pcap", logged))
        assert_frame_equal(ours.select(fields), theirs.select(fields), check_row_order=False)
