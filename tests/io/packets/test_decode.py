import numpy as np
import pytest

from flowmoth.io.packets.decode import PACKET, decode
from flowmoth.io.packets.frames import FRAME
from flowmoth.io.packets.links import FIRST_LAYERS
from tests.io.packets.traces import (
    CLIENT,
    CLIENT6,
    LAYERINGS,
    SERVER,
    SERVER6,
    ethernet,
    fragments,
    gre,
    icmp,
    ip,
    meter,
    pcap,
    tcp,
    udp,
)

ENDS = ["id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p", "proto"]
TUNNEL_PORTS = (4754, 4789, 4790, 6081, 6635, 8472, 37008, 65330)


@pytest.mark.parametrize("name", LAYERINGS)
def test_every_layering_leads_to_the_same_datagram(name):
    link, packet = LAYERINGS[name]
    connections, _ = meter(pcap([packet, packet], link))
    client, server = (CLIENT6, SERVER6) if "IPv6" in name else (CLIENT, SERVER)
    assert connections[[*ENDS, "orig_bytes"]].rows() == [(client, 40000, server, 9999, "udp", 10)]


@pytest.mark.parametrize("name", LAYERINGS)
def test_a_packet_cut_anywhere_is_counted_and_never_misread(name):
    link, packet = LAYERINGS[name]
    cuts = b"".join(pcap([packet], link, snap=size)[24:] for size in range(1, len(packet) + 1))
    connections, tally = meter(pcap([], link) + cuts)
    assert list(tally.counts["skipped"]) == ["packets captured without their whole headers"]
    assert {9999} <= set(connections["id.resp_p"]) <= {9999, *TUNNEL_PORTS}


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        (ethernet(0x0806, bytes(28)), "are not IP"),
        (ethernet(38, b"\x42\x42\3" + bytes(35)), "are not IP"),
        (ethernet(0x8864, b"\x11\0\0\1\0\x0a\xc0\x21" + bytes(8)), "are not IP"),
        (ethernet(0x0800, gre(0, 3, bytes(20))), "are not IP"),
        (ethernet(0x0800, b"\x43" + ip(17, udp())[1:]), "impossible"),
        (ethernet(0x0800, b"\x55" + ip(17, udp())[1:]), "impossible"),
        (ethernet(0x0800, ip(17, udp(), size=24)), "impossible"),
        (ethernet(0x0800, ip(6, tcp("S").replace(b"\x50\2", b"\x10\2"))), "impossible"),
        (ethernet(0x0800, gre(0x4000, 0x0800, ip(17, udp()))), "impossible"),
    ],
)
def test_what_is_no_connection_is_counted_by_reason(frame, reason):
    connections, tally = meter(pcap([frame], link=1))
    [counted] = tally.counts["skipped"]
    assert connections.is_empty()
    assert reason in counted


@pytest.mark.parametrize("port", sorted(set(TUNNEL_PORTS) - {6635}))
def test_other_traffic_on_a_tunnels_port_is_a_connection(port):
    connections, _ = meter(pcap([ip(17, udp(b"\x4f" * 60, target=port))]))
    assert connections["id.resp_p"].to_list() == [port]


def test_sizes_are_those_on_the_wire():
    offloaded = ip(6, tcp("A", 1, 1, bytes(70_000)), size=0)
    connections, _ = meter(pcap([offloaded, ip(6, tcp("A", 70_001, 1, bytes(900)))], snap=40))
    assert connections["orig_bytes"].to_list() == [70_900]


def test_other_protocols_are_kept_apart_by_number():
    connections, _ = meter(pcap([ip(50, bytes(30)), ip(89, bytes(30)), ip(50, bytes(30))]))
    assert connections["id.resp_p", "proto", "conn_state", "orig_pkts"].rows() == [
        (0, "unknown_transport", "OTH", 2),
        (0, "unknown_transport", "OTH", 1),
    ]


@pytest.mark.parametrize("hosts", [(CLIENT, SERVER), (CLIENT6, SERVER6)])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 1, 2, 0)])
def test_fragments_count_as_one_packet(hosts, order):
    protocol, request = (1, 8) if hosts[0] == CLIENT else (58, 128)
    pieces = fragments(protocol, icmp(request, payload=bytes(3000)), 1200, *hosts)
    connections, _ = meter(pcap([pieces[place] for place in order] + pieces, snap=96))
    assert connections["id.orig_p", "orig_pkts", "orig_bytes"].rows() == [(request, 2, 6000)]


def test_a_syn_split_inside_its_header_is_seen():
    connections, _ = meter(pcap(fragments(6, tcp("S", target=22), 8)))
    assert connections["id.resp_p", "conn_state", "orig_pkts"].rows() == [(22, "S0", 1)]


def test_fragments_inside_a_fragmented_tunnel():
    inner = fragments(17, udp(bytes(2000)), 1400)
    outer = [fragments(4, piece, 800, "1.1.1.1", "2.2.2.2") for piece in inner]
    connections, _ = meter(pcap([piece for pieces in outer for piece in pieces] * 2))
    assert connections["id.orig_h", "orig_pkts", "orig_bytes"].rows() == [(CLIENT, 2, 4000)]


def test_fragments_with_a_hole_or_a_minute_apart_make_no_packet():
    first, middle, last = fragments(17, udp(bytes(3000)), 1200)
    for packets in ([first, last], [(0, first), (40, middle), (80, last)]):
        connections, tally = meter(pcap(packets))
        assert connections.is_empty()
        assert tally.counts["skipped"] == {
            "fragments of packets that never became whole": len(packets)
        }


def test_the_oldest_unfinished_packet_makes_room(monkeypatch):
    monkeypatch.setattr("flowmoth.io.packets.fragments.MAX_UNFINISHED", 2)
    pairs = [fragments(17, udp(bytes(16), source=name), 16, name=name) for name in (1, 2, 3)]
    firsts, lasts = zip(*pairs, strict=True)
    connections, tally = meter(pcap([*firsts, *reversed(lasts)]))
    assert tally.partial
    assert connections["id.orig_p"].to_list() == [3, 2]


def test_the_compiled_decoder_checks_its_indexes():
    data, frames = np.frombuffer(bytes(64), np.uint8), np.zeros(2, FRAME)
    with pytest.raises(IndexError):
        decode(data, frames, FIRST_LAYERS, np.zeros(2, PACKET)[:1])
