import gzip
import os
import struct
import threading
from urllib.parse import unquote

import polars as pl
import pytest

from benchmarks import agreement
from flowmoth.core.schema import CONNECTION_SCHEMA
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.io.packets.frames import MAX_PACKET_BYTES
from flowmoth.io.packets.pcapng import MAX_BLOCK_BYTES, MAX_INTERFACES
from flowmoth.io.packets.reader import read_capture
from flowmoth.io.sources import Source
from tests.io.packets import traces
from tests.io.packets.traces import START, assert_accounted, ip, pcap, pcapng, udp

DATAGRAMS = [ip(17, udp(source=port)) for port in range(1, 4)]


@pytest.fixture
def read(tmp_path):
    def read(capture):
        path, tally = tmp_path / "trace", Tally()
        path.write_bytes(capture)
        connections = pl.concat(step.conn for step in read_capture(Source(path), tally))
        assert connections.schema == CONNECTION_SCHEMA
        assert_accounted(connections, tally)
        return connections, tally

    return read


@pytest.mark.parametrize("write", [pcap, pcapng])
@pytest.mark.parametrize("missing", [1, 40])
def test_a_capture_cut_short_gives_what_came_before_and_a_warning(read, write, missing):
    connections, tally = read(write(DATAGRAMS)[:-missing])
    assert connections["id.orig_p"].to_list() == [1, 2]
    assert "cut short after packet 2" in tally.warnings[0]
    assert not tally.partial


def test_a_length_that_swallows_the_rest_makes_the_result_partial(read):
    wrong = struct.pack("<4I", START, 0, 1 << 20, 1 << 20)
    _, tally = read(pcap(DATAGRAMS) + wrong + pcap(DATAGRAMS * 500)[24:])
    assert "cut short after packet 3" in tally.losses[0]


@pytest.mark.parametrize(("whole", "partial"), [(20, True), (200, False)])
def test_many_packets_that_cannot_be_decoded_make_the_result_partial(read, whole, partial):
    _, tally = read(pcap(DATAGRAMS[:1] * whole) + pcap(DATAGRAMS * 5, snap=22))
    assert tally.partial == partial


def test_a_compressed_capture_cut_short_is_partial(read):
    connections, tally = read(gzip.compress(pcap(DATAGRAMS), compresslevel=0)[:-20])
    assert connections.height == 2
    assert "cut short" in tally.losses[0]


@pytest.mark.parametrize(
    ("write", "damage", "cause"),
    [
        (pcap, struct.pack("<4I", START, 0, MAX_PACKET_BYTES + 1, 0), "over 1,048,576 bytes"),
        (pcap, b"", "no length"),
        (pcapng, struct.pack("<2I", 6, MAX_BLOCK_BYTES + 4), "the limit is 16,777,216"),
        (pcapng, b"", "claims 0 bytes"),
        (pcapng, traces.packet_block(0, DATAGRAMS[0], number=1), "unknown interface"),
        (pcapng, traces.packet_block(0, DATAGRAMS[0])[:-4], "lengths disagree"),
        (pcapng, b"\n\r\r\n", "byte-order mark"),
        (pcapng, traces.interface(options=[(9, b"\x7f")]), "time resolution"),
        (pcapng, traces.interface() * MAX_INTERFACES, "over 4,096 interfaces"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_makes_the_result_partial_or_is_an_error(read, write, damage, cause):
    connections, tally = read(write(DATAGRAMS) + damage + bytes(64))
    assert connections.height == 3
    assert "damaged after packet 3" in tally.unreadable[0]
    with pytest.raises(InputError, match=cause):
        read(write([]) + damage + bytes(64))


def test_the_largest_packet_and_block_are_read(read):
    packet = DATAGRAMS[0].ljust(MAX_PACKET_BYTES, b"\0")
    assert read(pcap([packet], snap=MAX_PACKET_BYTES))[0].height == 1
    filler = traces.block(0xBAD, bytes(MAX_BLOCK_BYTES - 12))
    assert read(pcapng([]) + filler + traces.packet_block(1, packet))[0].height == 1


@pytest.mark.parametrize("write", [pcap, pcapng])
@pytest.mark.parametrize(("link", "name"), [(127, r"127 \(802\.11 with radiotap"), (4242, "4242")])
def test_an_unknown_link_type_is_named(read, write, link, name):
    with pytest.raises(InputError, match=f"link type {name}"):
        read(write(DATAGRAMS, link))


def test_one_unknown_interface_among_others_is_a_warning(read):
    usb = traces.interface(220) + traces.packet_block(START * 10**6, bytes(64), number=1)
    connections, tally = read(pcapng(DATAGRAMS) + usb)
    assert connections.height == 3
    assert tally.counts["skipped"] == {"packets of a link type that is not decoded": 1}
    assert "220 (USB)" in tally.warnings[0]


@pytest.fixture
def pipe(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    with path.open("r+b", buffering=0) as writer:
        yield Source(path), writer


def test_one_ping_then_silence_still_expires(pipe, monkeypatch):
    source, writer = pipe
    seconds = iter(range(0, 10**6, 25))
    monkeypatch.setattr("flowmoth.io.packets.reader.monotonic", lambda: next(seconds))
    monkeypatch.setattr("flowmoth.io.pipe._PATIENCE_SECONDS", 0.01)
    writer.write(pcap([ip(1, traces.icmp(8))]))
    stream = read_capture(source, Tally())
    for _, step in zip(range(1000), stream, strict=False):
        assert step.conn.height == (step.clock >= START + 60)
        if step.conn.height:
            break
    stream.close()
    assert step.conn["proto", "ts"].rows() == [("icmp", START)]


def test_a_stop_ends_what_is_open_without_a_warning(pipe):
    source, writer = pipe
    writer.write(pcap(DATAGRAMS)[:-1])
    tally, stop, frames = Tally(), threading.Event(), []
    for step in read_capture(source, tally, stop):
        frames.append(step.conn)
        if step.clock:
            stop.set()
    assert pl.concat(frames).height == 2
    assert not tally.warnings


@pytest.mark.parametrize(("pack", "end"), [(bytes, None), (gzip.compress, -4)])
def test_a_pipe_gives_what_a_file_gives(tmp_path, read, pack, end):
    capture = pcap([(port / 100, ip(17, udp(source=port % 900))) for port in range(9000)])
    path = tmp_path / "pipe"
    os.mkfifo(path)
    writer = threading.Thread(target=path.write_bytes, args=[pack(capture)[:end]])
    writer.start()
    connections = pl.concat(step.conn for step in read_capture(Source(path), Tally()))
    writer.join()
    assert connections.sort("ts").equals(read(capture)[0].sort("ts"))


def test_connections_agree_with_zeeks(public_data):
    found = [agreement.agreement(*pair) for pair in agreement.pairs(public_data)]
    assert len(found) > 15
    assert min(agreement.shares(found)) >= 0.98


def test_names_are_zeeks_but_for_the_differences_in_the_manual(public_data):
    logs = sorted((public_data / "captures/names").glob("*.log.gz"))
    assert len(logs) > 15
    differing = {}
    for log in logs:
        _, only_zeek, only_ours = agreement.name_differences(log)
        for theirs, ours in zip(only_zeek, only_ours, strict=True):
            [pair] = [pair for pair in zip(theirs, ours, strict=True) if pair[0] != pair[1]]
            differing[log.name.split(".")[0]] = pair
    decoded, as_sent = differing.pop("http-filename")
    assert decoded == unquote(as_sent)
    assert differing == {"dns-spf": ("-", "SPF"), "dns_notify2": ("-", "aei.mpg.de")}


def test_every_packet_of_the_public_captures_is_accounted_for(public_data, read):
    captures = sorted((public_data / "captures").rglob("*.pcap*"))
    assert captures
    for path in captures:
        connections, tally = read(path.read_bytes())
        assert connections.height, path
        assert not tally.warnings + tally.losses + tally.unreadable, path
