"""Writing connections as the packets that would make them, as `tcpdump -s 96` captures them."""

import os
import struct
from ipaddress import IPv4Address

import numpy as np
import polars as pl

from flowmoth.core.atomic import atomic_write
from flowmoth.simulate.exchange import packets_of

SNAP_LENGTH = 96

_FILE_HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, SNAP_LENGTH, 1)
_PROTOCOLS = {"icmp": 1, "tcp": 6, "udp": 17}
_PACKETS_A_WRITE = 1 << 16
_RECORD_BYTES, _ETHERNET_BYTES, _IP_BYTES, _TCP_BYTES, _UDP_BYTES = 16, 14, 20, 20, 8
_SEGMENT_ROOM = SNAP_LENGTH - _ETHERNET_BYTES - _IP_BYTES

_RECORD = [("seconds", "<u4"), ("microseconds", "<u4"), ("captured", "<u4"), ("length", "<u4")]
_ETHERNET = [
    ("to_vendor", ">u2"), ("to_card", ">u4"), ("from_vendor", ">u2"), ("from_card", ">u4"),
    ("ether_type", ">u2"),
]  # fmt: skip
_IP = [
    ("version", ">u2"), ("ip_length", ">u2"), ("fragment", ">u4"), ("ttl", "u1"),
    ("protocol", "u1"), ("checksum", ">u2"), ("source", ">u4"), ("target", ">u4"),
]  # fmt: skip
_TCP = [
    ("source_port", ">u2"), ("target_port", ">u2"), ("seq", ">u4"), ("ack", ">u4"),
    ("offset", "u1"), ("flags", "u1"), ("window", ">u2"), ("checksum", ">u2"), ("urgent", ">u2"),
]  # fmt: skip
_UDP = [("source_port", ">u2"), ("target_port", ">u2"), ("length", ">u2"), ("checksum", ">u2")]
_ICMP = [("type", "u1"), ("code", "u1"), ("checksum", ">u2"), ("echo", ">u4")]

_DNS_QUESTION = b"\x00\x01\x00\x00\x00\x00\x00\x00\x07example\x03com\x00\x00\x01\x00\x01"
_GREETINGS = {  # how the originator's and the responder's payloads begin; zeros follow
    None: (b"", b""),
    "dhcp": (b"\x01\x01\x06", b"\x02\x01\x06"),
    "dns": (b"\x4d\x4f\x01\x00" + _DNS_QUESTION, b"\x4d\x4f\x81\x80" + _DNS_QUESTION),
    "ftp": (b"USER admin\r\n", b"220 FTP server ready\r\n"),
    "http": (b"GET / HTTP/1.1\r\nHost: example.com\r\n\r\n", b"HTTP/1.1 200 OK\r\n\r\n"),
    "ntp": (b"\x23", b"\x24\x02"),
    "smb": (b"\x00\x00\x00\x40\xfeSMB\x40", b"\x00\x00\x00\x40\xfeSMB\x40"),
    "smtp": (b"EHLO example.com\r\n", b"220 example.com ESMTP\r\n"),
    "ssh": (b"SSH-2.0-client\r\n", b"SSH-2.0-server\r\n"),
    "ssl": (b"\x16\x03\x01\x02\x00\x01", b"\x16\x03\x03\x00\x7a\x02"),
}
_GREETING_BYTES = np.array(
    [list(text.ljust(_SEGMENT_ROOM, b"\0")) for pair in _GREETINGS.values() for text in pair], "u1"
)


def write_pcap(connections: pl.DataFrame, path: str | os.PathLike[str]) -> int:
    """Write simulated connections as an Ethernet capture. Returns the number of packets."""
    ends = connections.select(
        _numeric(connections["id.orig_h"]).alias("orig_h"),
        _numeric(connections["id.resp_h"]).alias("resp_h"),
        orig_p="id.orig_p",
        resp_p="id.resp_p",
        protocol=pl.col("proto").replace_strict(_PROTOCOLS, return_dtype=pl.UInt8),
        greeting=pl.col("service").replace_strict(
            {name: 2 * place for place, name in enumerate(_GREETINGS) if name}, default=0
        ),
    )
    packets = packets_of(connections)
    with atomic_write(path) as file:
        file.write(_FILE_HEADER)
        for piece in packets.iter_slices(_PACKETS_A_WRITE):
            file.write(_records(_addressed(piece.hstack(ends[piece["connection"]]))))
    return packets.height


def _numeric(addresses: pl.Series) -> pl.Series:
    numbers = {text: int(IPv4Address(text)) for text in addresses.unique()}
    return addresses.replace_strict(numbers, return_dtype=pl.UInt32)


def _addressed(packets: pl.DataFrame) -> dict[str, np.ndarray]:
    def sender(own: str, other: str) -> pl.Expr:
        return pl.when("reply").then(other).otherwise(own)

    packets = packets.with_columns(
        source=sender("orig_h", "resp_h"),
        target=sender("resp_h", "orig_h"),
        source_port=sender("orig_p", "resp_p"),
        target_port=sender("resp_p", "orig_p"),
        greeting=pl.when("greets").then(pl.col("greeting") + pl.col("reply")).otherwise(0),
    )
    return {column.name: column.to_numpy() for column in packets}


def _records(packets: dict[str, np.ndarray]) -> bytes:
    segments, segment_length = _segments(packets)
    length = _ETHERNET_BYTES + _IP_BYTES + segment_length
    captured = np.minimum(length, SNAP_LENGTH)
    seconds, microseconds = np.divmod(packets["time"], 1_000_000)
    source, target, protocol = packets["source"], packets["target"], packets["protocol"]
    local_card, ipv4, dont_fragment = 0x0200, 0x0800, 0x4000
    ip = _pack(
        _IP, 0x4500, _IP_BYTES + segment_length, dont_fragment, 64, protocol, 0, source, target
    )
    ip[:, 10:12] = _checksum(ip, 0)
    rows = np.hstack(
        [
            _pack(_RECORD, seconds, microseconds, captured, length),
            _pack(_ETHERNET, local_card, target, local_card, source, ipv4),
            ip,
            segments,
        ]
    )
    return rows[np.arange(rows.shape[1]) < _RECORD_BYTES + captured[:, None]].tobytes()


def _segments(packets: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The captured part of each transport header and payload, and their whole length."""
    protocol, size = packets["protocol"], packets["size"]
    ports = packets["source_port"], packets["target_port"]
    length = size + np.where(protocol == _PROTOCOLS["tcp"], _TCP_BYTES, _UDP_BYTES)
    payload = _GREETING_BYTES[packets["greeting"]] * (np.arange(_SEGMENT_ROOM) < size[:, None])
    pseudo_header = (
        length
        + protocol
        + sum((packets[end] >> 16) + (packets[end] & 0xFFFF) for end in ("source", "target"))
    )
    tcp = _pack(_TCP, *ports, packets["seq"], packets["ack"], 0x50, packets["flags"], 65535, 0, 0)
    segments = np.zeros_like(payload)
    for name, header, checksum_at, addend in (
        ("tcp", tcp, 16, pseudo_header),
        ("udp", _pack(_UDP, *ports, length, 0), 6, pseudo_header),
        ("icmp", _pack(_ICMP, ports[0], 0, 0, 1), 2, np.zeros_like(length)),
    ):
        own = protocol == _PROTOCOLS[name]
        segment = np.hstack([header[own], payload[own, : -header.shape[1]]])
        # What is not captured is all zeros, which add nothing to a checksum.
        segment[:, checksum_at : checksum_at + 2] = _checksum(segment, addend[own])
        segments[own] = segment
    return segments, length


def _pack(layout: list[tuple[str, str]], *values: np.ndarray | int) -> np.ndarray:
    """One row of bytes for each packet, with one value or array for each field of the layout."""
    rows = np.zeros(max(np.size(value) for value in values), layout)
    for (name, _), value in zip(layout, values, strict=True):
        rows[name] = value
    return rows.view("u1").reshape(len(rows), -1)


def _checksum(rows: np.ndarray, addend: np.ndarray | int) -> np.ndarray:
    """The two bytes of each row's Internet checksum (RFC 1071)."""
    total = rows.view(">u2").sum(axis=1, dtype=np.int64) + addend
    return (0xFFFF - total % 0xFFFF).astype(">u2").view("u1").reshape(-1, 2)
