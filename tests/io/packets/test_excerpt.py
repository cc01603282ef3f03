import io

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.io.packets.excerpt import write_packets
from flowmoth.io.sources import Source
from tests.io.packets.traces import (
    CLIENT,
    LAYERINGS,
    dialogue,
    ethernet,
    fragments,
    icmp,
    ip,
    meter,
    pcap,
    pcapng,
    udp,
)

SESSION = dialogue("S sa A A10 a20 FA fa +2 A")


def later(packets, seconds):
    return [(time + seconds, packet) for time, packet in packets]


@pytest.fixture
def excerpt(tmp_path):
    def excerpt(connections, *files):
        for number, content in enumerate(files):
            (tmp_path / str(number)).write_bytes(content)
        file, tally = io.BytesIO(), Tally()
        sources = [Source(tmp_path / str(number)) for number in range(len(files))]
        return write_packets(sources, connections, file, tally), file.getvalue(), tally

    return excerpt


@pytest.mark.parametrize("write", [pcap, pcapng])
def test_all_packets_of_the_connection_and_no_others_are_written(excerpt, write):
    wanted = later(SESSION, 10)
    others = [*SESSION, *later(SESSION, 20), *later(dialogue("S sa A", 81), 10.005)]
    capture = write(sorted(wanted + others))
    count, written, tally = excerpt(meter(capture)[0][1], capture)
    assert (count, written) == (len(wanted), pcap(wanted))
    assert not tally.warnings


def test_fragments_and_wrapped_packets_are_written_as_they_were_captured(excerpt):
    inner = fragments(17, udp(bytes(2000)), 1400)
    nested = [part for piece in inner for part in fragments(4, piece, 800, "1.1.1.1", "2.2.2.2")]
    wanted = [*nested, LAYERINGS["TZSP"][1], *reversed(inner)]
    capture = pcap([*wanted, *fragments(1, icmp(8, payload=bytes(99)), 48)])
    assert excerpt(meter(capture)[0].filter(proto="udp"), capture)[1] == pcap(wanted)


def test_a_connection_over_files_of_two_link_types_gives_pcapng(excerpt):
    framed = [(time, ethernet(0x0800, packet)) for time, packet in SESSION[4:]]
    connections = meter(pcap(SESSION))[0]
    count, written, _ = excerpt(connections, pcapng(framed, link=1), b"text\n", pcap(SESSION[:4]))
    assert (count, written[:4]) == (len(SESSION), b"\n\r\r\n")
    assert_frame_equal(meter(written)[0], connections)


def test_a_connection_from_a_file_that_was_metered_alone(excerpt):
    rest = pcap(SESSION[4:])
    assert excerpt(meter(rest)[0], pcap(SESSION[:4]), rest)[1] == pcap(SESSION)


def test_a_connection_that_the_captures_lack_is_told_of(excerpt):
    connections = meter(pcap([ip(17, udp(), target=CLIENT)]))[0]
    count, written, tally = excerpt(connections, pcap(SESSION))
    assert (count, written) == (0, pcap([], link=1))
    assert "hold 0 of the connections' 1 packets" in tally.warnings[0]
    with pytest.raises(InputError, match="only from a capture"):
        excerpt(connections, b"a,b\n1,2\n")


def test_the_excerpt_of_a_public_capture_holds_the_same_connections(excerpt, public_data):
    capture = (public_data / "captures/large/web-browsing.pcap").read_bytes()
    chosen = meter(capture)[0].filter(pl.col("id.orig_p") % 3 == 0)
    assert_frame_equal(meter(excerpt(chosen, capture)[1])[0], chosen)
