"""Writing connections as the packets that would make them, with each side's first message.

Payloads are otherwise zeros, and are cut as `tcpdump -s 96` would cut them.
"""

import os
import struct
from ipaddress import IPv4Address
from typing import Any

import numpy as np
import polars as pl

from flowmoth.core.atomic import atomic_write
from flowmoth.core.events import Events
from flowmoth.simulate import messages
from flowmoth.simulate.exchange import packets_of

_USUAL_LENGTH, _SNAP_LENGTH = 96, 1514

_FILE_HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, _SNAP_LENGTH, 1)
_PROTOCOLS = {"icmp": 1, "tcp": 6, "udp": 17}
_PACKETS_A_WRITE = 1 << 16
_RECORD_BYTES, _ETHERNET_BYTES, _IP_BYTES, _TCP_BYTES, _UDP_BYTES = 16, 14, 20, 20, 8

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

_NAME_FIELDS = {
    "dns": ("query", "answers"),
    "ssl": ("server_name",),
    "http": ("method", "uri", "host", "user_agent"),
}
_GREETINGS: dict[str | None, tuple[bytes, bytes]] = {  # the originator's and the responder's
    "dce_rpc": (b"\x05\x00\x0b", b"\x05\x00\x0c"),
    "dhcp": (b"\x01\x01\x06", b"\x02\x01\x06"),
    "ftp": (b"USER admin\r\n", b"220 FTP server ready\r\n"),
    "ntp": (b"\x23", b"\x24\x02"),
    "smb": (b"\x00\x00\x00\x40\xfeSMB\x40", b"\x00\x00\x00\x40\xfeSMB\x40"),
    "smtp": (b"EHLO example.com\r\n", b"220 example.com ESMTP\r\n"),
    "ssh": (b"SSH-2.0-client\r\n", b"SSH-2.0-server\r\n"),
}


def write_pcap(traffic: pl.DataFrame | Events, path: str | os.PathLike[str]) -> int:
    """Write simulated connections or events as an Ethernet capture. Returns its packets' number."""
    events = Events(conn=traffic) if isinstance(traffic, pl.DataFrame) else traffic
    connections, (numbers, greetings) = events.conn, _greetings(events)
    ends = connections.select(
        _numeric(connections["id.orig_h"]).alias("orig_h"),
        _numeric(connections["id.resp_h"]).alias("resp_h"),
        orig_p="id.orig_p",
        resp_p="id.resp_p",
        protocol=pl.col("proto").replace_strict(_PROTOCOLS, return_dtype=pl.UInt8),
        greeting=numbers,
    )
    width = max(_USUAL_LENGTH - _ETHERNET_BYTES - _IP_BYTES, _TCP_BYTES + max(map(len, greetings)))
    padded = b"".join(greeting.ljust(width + width % 2, b"\0") for greeting in greetings)
    payloads = np.frombuffer(padded, np.uint8).reshape(len(greetings), -1)
    sizes = np.array(list(map(len, greetings)))
    packets = packets_of(connections)
    with atomic_write(path) as file:
        file.write(_FILE_HEADER)
        for piece in packets.iter_slices(_PACKETS_A_WRITE):
            own = _addressed(piece.hstack(ends[piece["connection"]]))
            file.write(_records(own, payloads[own["greeting"]], sizes[own["greeting"]]))
    return packets.height


def _greetings(events: Events) -> tuple[pl.Series, list[bytes]]:
    """Each connection's place in a list of first messages. The responder's is the next."""
    rows = events.conn.select("uid", "service")
    for log, fields in _NAME_FIELDS.items():
        named = getattr(events, log).select("uid", *fields).unique("uid", keep="first")
        rows = rows.join(named, on="uid", how="left", maintain_order="left")
    rows = rows.drop("uid")
    distinct = rows.unique(maintain_order=True)
    numbered = distinct.with_columns(number=1 + 2 * pl.int_range(pl.len()))
    numbers = rows.join(numbered, on=rows.columns, nulls_equal=True, maintain_order="left")
    pairs = map(_first_messages, distinct.iter_rows(named=True))
    return numbers["number"], [b"", *(message for pair in pairs for message in pair)]


def _first_messages(row: dict[str, Any]) -> tuple[bytes, bytes]:
    match row["service"]:
        case "dns":
            name = row["query"] or "example.com"
            return messages.dns_query(name), messages.dns_response(name, row["answers"])
        case "ssl":
            return messages.tls_hello(row["server_name"]), b"\x16\x03\x03\x00\x7a\x02"
        case "http":
            line = row["method"] or "GET", row["uri"] or "/"
            request = messages.http_request(*line, row["host"], row["user_agent"])
            return request, messages.HTTP_RESPONSE
    return _GREETINGS.get(row["service"], (b"", b""))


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


def _records(packets: dict[str, np.ndarray], payloads: np.ndarray, said: np.ndarray) -> bytes:
    """`said` is how many bytes of each row of `payloads` matter."""
    segments, segment_length = _segments(packets, payloads)
    length = _ETHERNET_BYTES + _IP_BYTES + segment_length
    captured = np.minimum(length, np.maximum(_USUAL_LENGTH, length - packets["size"] + said))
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


def _segments(
    packets: dict[str, np.ndarray], payloads: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The captured part of each transport header and payload, and their whole length."""
    protocol, size = packets["protocol"], packets["size"]
    ports = packets["source_port"], packets["target_port"]
    length = size + np.where(protocol == _PROTOCOLS["tcp"], _TCP_BYTES, _UDP_BYTES)
    payload = payloads * (np.arange(payloads.shape[1]) < size[:, None])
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
