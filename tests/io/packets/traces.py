"""Small captures built byte by byte from the specifications, and a way to meter them."""

import struct
from ipaddress import ip_address

import polars as pl

from flowmoth.core.events import LOG_SCHEMAS, Events
from flowmoth.core.tally import Tally
from flowmoth.io.packets.meter import Meter
from flowmoth.io.packets.pcap import PcapWalker
from flowmoth.io.packets.pcapng import PcapngWalker

CLIENT, SERVER, CLIENT6, SERVER6 = "10.0.0.1", "192.0.2.7", "2001:db8::1", "2001:db8::7"
START = 1_700_000_000
RAW = 101
_FLAGS = {"F": 1, "S": 2, "R": 4, "A": 16}


def ip(protocol, body, source=CLIENT, target=SERVER, *, fragment=0, name=1, options=b"", size=None):
    addresses = ip_address(source).packed + ip_address(target).packed
    if len(addresses) == 32:
        return struct.pack(">IHBB", 6 << 28, len(body), protocol, 64) + addresses + body
    header = 20 + len(options)
    size = header + len(body) if size is None else size
    fields = 0x40 | header // 4, 0, size, name, fragment, 64, protocol, 0
    return struct.pack(">BBHHHBBH", *fields) + addresses + options + body


def udp(payload=b"hello", source=40000, target=9999):
    return struct.pack(">HHHH", source, target, 8 + len(payload), 0) + payload


def tcp(flags, seq=0, ack=0, payload=b"", source=40000, target=9999):
    bits = sum(_FLAGS[letter] for letter in flags)
    fields = source, target, seq % 2**32, ack % 2**32, 0x50, bits, 65535, 0, 0
    return struct.pack(">HHIIBBHHH", *fields) + payload


def icmp(kind, code=0, payload=b"ping"):
    return bytes([kind, code, 0, 0, 0, 1, 0, 1]) + payload


def ethernet(ether_type, body):
    return b"\2\0\0\0\0\1\2\0\0\0\0\2" + struct.pack(">H", ether_type) + body


def gre(flags, carried, body):
    return ip(47, struct.pack(">HH", flags, carried) + body, "198.51.100.1", "198.51.100.2")


def fragments(protocol, body, step, source=CLIENT, target=SERVER, name=1):
    pieces = []
    for offset in range(0, len(body), step):
        piece, more = body[offset : offset + step], offset + step < len(body)
        if ":" in source:
            header = struct.pack(">BxHI", protocol, offset | more, name)
            pieces.append(ip(44, header + piece, source, target))
        else:
            place = more << 13 | offset // 8
            pieces.append(ip(protocol, piece, source, target, fragment=place, name=name))
    return pieces


def dialogue(script, port=9999, initial=(1000, 5000)):
    """Timed TCP packets from a script such as "S sa A100 +9 fa".

    Capitals are the client's flags, and a number is its payload size. `+9` waits nine seconds,
    `!` sends a packet twice, and `?` loses it. Packets are otherwise 10 ms apart.
    """
    numbers, time, packets = list(initial), 0.0, []
    for word in script.split():
        if word.startswith("+"):
            time += float(word)
            continue
        letters = word.rstrip("0123456789!?")
        size, side = int(word[len(letters) :].rstrip("!?") or 0), letters.islower()
        flags, way = letters.upper(), -1 if side else 1
        if "S" in flags:
            numbers[side] = initial[side]
        ack = numbers[not side] if "A" in flags else 0
        segment = tcp(flags, numbers[side], ack, b"x" * size, *(40000, port)[::way])
        numbers[side] += size + ("S" in flags) + ("F" in flags)
        for _ in range(1 + word.count("!") - word.count("?")):
            packets.append((time, ip(6, segment, *(CLIENT, SERVER)[::way])))
            time += 0.01
    return packets


def _timed(packets):
    """Packets that are given no time are 10 ms apart."""
    return [
        packet if isinstance(packet, tuple) else (0.01 * place, packet)
        for place, packet in enumerate(packets)
    ]


def pcap(packets, link=RAW, order="<", magic=0xA1B2C3D4, snap=1 << 18):
    fractions = 10**9 if magic == 0xA1B23C4D else 10**6
    patch = bytes(8) if magic == 0xA1B2CD34 else b""
    records = [struct.pack(f"{order}IHHiIII", magic, 2, 4, 0, 0, snap, link)]
    for time, packet in _timed(packets):
        seconds, part = divmod(START * fractions + round(time * fractions), fractions)
        header = struct.pack(f"{order}IIII", seconds, part, len(packet[:snap]), len(packet))
        records.append(header + patch + packet[:snap])
    return b"".join(records)


def _padded(body):
    return body + bytes(-len(body) % 4)


def block(kind, body, order="<"):
    size = struct.pack(f"{order}I", len(_padded(body)) + 12)
    return struct.pack(f"{order}I", kind) + size + _padded(body) + size


def section(order="<"):
    return block(0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1), order)


def interface(link=RAW, options=(), order="<"):
    listed = (struct.pack(f"{order}HH", code, len(v)) + _padded(v) for code, v in options)
    return block(1, struct.pack(f"{order}HHI", link, 0, 0) + b"".join(listed), order)


def packet_block(ticks, packet, number=0, order="<"):
    fields = number, *divmod(ticks, 1 << 32), len(packet), len(packet)
    return block(6, struct.pack(f"{order}5I", *fields) + packet, order)


def pcapng(packets, link=RAW, order="<"):
    blocks = (
        packet_block(START * 10**6 + round(time * 1e6), packet, order=order)
        for time, packet in _timed(packets)
    )
    return section(order) + interface(link, order=order) + b"".join(blocks)


def meter_events(capture, cuts=(), capacity=1 << 10):
    """Each log in order of time, and the tally, which must account for every packet."""
    tally = Tally()
    walker = PcapngWalker() if capture.startswith(b"\n\r\r\n") else PcapWalker()
    flow_meter, steps = Meter(walker, tally, capacity), []
    for first, after in zip([0, *cuts], [*cuts, len(capture)], strict=True):
        steps += flow_meter.feed(capture[first:after])
        steps += flow_meter.pause()
    steps += flow_meter.finish()
    ended = set()
    for step in steps:
        assert ended.isdisjoint([*step.ssl["uid"], *step.http["uid"], *step.open_conn["uid"]])
        assert all(frame.schema == LOG_SCHEMAS[log] for log, frame in step.logs())
        ended.update(step.conn["uid"])
    events = Events.concat(steps)
    assert_accounted(events.conn, tally)
    order = pl.exclude("uid"), pl.col("^uid$")
    return Events(**{log: frame.sort(*order) for log, frame in events.logs()}), tally


def meter(capture, cuts=(), capacity=1 << 10):
    events, tally = meter_events(capture, cuts, capacity)
    return events.conn, tally


def assert_accounted(connections, tally):
    metered = connections["orig_pkts"].sum() + connections["resp_pkts"].sum()
    skipped = tally.counts.get("skipped", {})
    left_out = sum(skipped[why] for why in skipped if why.startswith(("packets", "fragments")))
    assert tally.total("read") == metered + left_out


def _layerings():
    v4, v6 = ip(17, udp()), ip(17, udp(), CLIENT6, SERVER6)
    framed = ethernet(0x0800, v4)
    label, last_label, tag = b"\0\1\0\x40", b"\0\2\1\x40", b"\0\x64"
    pppoe = b"\x11\0\0\1" + struct.pack(">H", len(v4) + 2) + b"\0\x21" + v4
    snap = b"\xaa\xaa\3\0\0\0\x08\0" + v4
    pptp = struct.pack(">HHII", len(v4) + 4, 7, 1, 1) + b"\xff\3\0\x21" + v4
    options = b"\x2b\0\1\4\0\0\0\0" + b"\x3c\1\xfd\0" + bytes(12) + b"\x11\0\1\4\0\0\0\0"
    outside = "198.51.100.1", "198.51.100.2"
    vxlan = udp(b"\x08\0\0\0\0\0\1\0" + framed, target=4789)
    geneve = udp(b"\1\0\x65\x58\0\0\1\0" + b"\1\x08\1\0" + framed, target=6081)
    grouped = b"\x88\0\0\x10\0\0\1\0" + framed
    tzsp = b"\1\0\0\1" + b"\x0a\1\xc4" + b"\0" + b"\1" + framed

    def tunnel(port, payload):
        return RAW, ip(17, udp(payload, target=port), *outside)

    def nflog(order):
        prefix = struct.pack(f"{order}HH", 9, 10) + b"drop\0\0\0\0"
        return 239, b"\2\0\0\1" + prefix + struct.pack(f"{order}HH", 4 + len(v4), 9) + v4

    return {
        "ethernet": (1, framed),
        "ethernet with padding": (1, framed + bytes(13)),
        "ethernet with a declared checksum": (0x24000001, framed + b"\xde\xad\xbe\xef"),
        "ethernet IPv6": (1, ethernet(0x86DD, v6)),
        "802.3 SNAP": (1, ethernet(len(snap), snap)),
        "VLAN": (1, ethernet(0x8100, tag + b"\x08\0" + v4)),
        "802.1ad": (1, ethernet(0x88A8, tag + b"\x81\0" + tag + b"\x08\0" + v4)),
        "three VLANs": (1, ethernet(0x9100, (tag + b"\x81\0") * 2 + tag + b"\x08\0" + v4)),
        "MPLS": (1, ethernet(0x8847, label + last_label + v4)),
        "MPLS IPv6": (1, ethernet(0x8847, last_label + v6)),
        "MPLS pseudowire": (1, ethernet(0x8847, last_label + bytes(4) + framed)),
        "PPPoE": (1, ethernet(0x8864, pppoe)),
        "bare PPPoE": (51, pppoe),
        "PPP": (9, b"\0\x21" + v4),
        "PPP compressed": (9, b"\x21" + v4),
        "PPP HDLC IPv6": (50, b"\xff\3\0\x57" + v6),
        "PPP MPLS": (9, b"\xff\3\x02\x81" + last_label + v4),
        "Cisco HDLC": (104, b"\x0f\0\x08\0" + v4),
        "Cisco HDLC as PPP": (50, b"\x0f\0\x08\0" + v4),
        "SLL": (113, struct.pack(">HHH8xH", 0, 1, 6, 0x0800) + v4),
        "SLL2": (276, struct.pack(">H2xIHBB8x", 0x0800, 2, 1, 0, 6) + v4),
        "loopback": (0, b"\2\0\0\0" + v4),
        "loopback IPv6": (0, b"\x1e\0\0\0" + v6),
        "OpenBSD loopback": (108, b"\0\0\0\2" + v4),
        "raw": (RAW, v4),
        "raw IPv4": (228, v4),
        "raw IPv6": (229, v6),
        "IPv4 options": (RAW, ip(17, udp(), options=b"\1\1\1\0")),
        "authentication header": (RAW, ip(51, b"\x11\4" + bytes(22) + udp())),
        "IPv6 extension headers": (RAW, ip(0, options + udp(), CLIENT6, SERVER6)),
        "IPv6 atomic fragment": (RAW, ip(44, b"\x11" + bytes(7) + udp(), CLIENT6, SERVER6)),
        "IP in IP": (RAW, ip(4, v4, *outside)),
        "IPv6 in IP": (RAW, ip(41, v6, *outside)),
        "GRE": (RAW, gre(0, 0x0800, v4)),
        "GRE with every field": (RAW, gre(0xB000, 0x0800, bytes(12) + v4)),
        "GRE in GRE": (RAW, gre(0, 0x0800, gre(0, 0x0800, v4))),
        "GRE bridging": (RAW, gre(0x2000, 0x6558, bytes(4) + framed)),
        "PPTP": (RAW, gre(0x3081, 0x880B, pptp)),
        "ERSPAN I": (RAW, gre(0, 0x88BE, framed)),
        "ERSPAN II": (RAW, gre(0x1000, 0x88BE, bytes(4) + b"\x10" + bytes(7) + framed)),
        "ERSPAN III": (RAW, gre(0, 0x22EB, b"\x20" + bytes(10) + b"\1" + bytes(8) + framed)),
        "VXLAN": (RAW, ip(17, vxlan, *outside)),
        "Geneve": (RAW, ip(17, geneve, *outside)),
        "VXLAN with a group policy": tunnel(4789, grouped),
        "VXLAN on Linux's port": tunnel(8472, vxlan[8:]),
        "VXLAN on Azure's port": tunnel(65330, vxlan[8:]),
        "VXLAN-GPE": tunnel(4790, b"\x0c\0\0\3\0\0\1\0" + framed),
        "VXLAN-GPE IPv6": tunnel(4790, b"\x0c\0\0\2\0\0\1\0" + v6),
        "GRE in UDP": tunnel(4754, b"\x20\0\x08\0" + bytes(4) + v4),
        "MPLS in UDP": tunnel(6635, last_label + v4),
        "TZSP": tunnel(37008, tzsp),
        "VN-Tag": (1, ethernet(0x8926, b"\0\0\0\1\x08\0" + v4)),
        "802.1BR": (1, ethernet(0x893F, bytes(6) + b"\x08\0" + v4)),
        "Cisco metadata": (1, ethernet(0x8909, b"\1\1\0\1\0\5\x08\0" + v4)),
        "PBB": (1, ethernet(0x88A8, tag + b"\x88\xe7" + b"\0\0\0\1" + framed)),
        "NFLOG": nflog("<"),
        "NFLOG big-endian": nflog(">"),
        "pflog": (117, b"\x3d\2" + bytes(62) + v4),
    }


LAYERINGS = _layerings()
"""One datagram of five bytes from the client to the server, with the link type of each wrapping."""
