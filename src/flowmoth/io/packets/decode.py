"""Decoding each packet's headers, through any tunnels, down to its transport protocol.

Each step takes the bytes of one packet and the position of a header. It returns the next layer and
where that begins, or an outcome. The steps share a file because the compile cache requires it.
"""

import numpy as np

from flowmoth.io.packets.compiling import Record, as_int, checked_loop, checked_step
from flowmoth.io.packets.roles import ICMP_COUNTERPARTS, ICMPV6_COUNTERPARTS

PACKET = np.dtype(
    [
        ("source_high", "i8"),  # the halves of an IPv6 address; IPv4 is mapped to ::ffff:0:0/96
        ("source_low", "i8"),
        ("target_high", "i8"),
        ("target_low", "i8"),
        ("head", "i8"),  # the payload's first eight bytes, big-endian and padded with zeros
        ("seq", "u4"),
        ("ack", "u4"),
        ("size", "i8"),  # payload bytes on the wire
        ("payload_at", "i4"),  # where in the data the payload begins
        ("captured", "i4"),  # payload bytes that the capture holds
        ("ip_at", "i4"),  # where in the frame the innermost IP header begins
        ("body_at", "i4"),  # where the last header that was reached begins
        ("end_at", "i8"),  # where that IP packet ends, captured or not
        ("source_port", "u2"),  # for ICMP, the type
        ("target_port", "u2"),  # for ICMP, the type of its counterpart, or else the code
        ("protocol", "u1"),
        ("flags", "u1"),
        ("outcome", "u1"),
        ("one_way", "?"),  # ICMP that is neither a request nor a reply
        # The table and the tracker fill the rest.
        ("reply", "?"),  # sent by the responder
        ("first_payload", "?"),  # of its side of the connection
        ("slot", "i4"),
        ("offset", "u4"),  # of a TCP payload in its side's stream
        ("uid", "i8"),  # of its connection
        ("time", "f8"),
        ("clock", "f8"),  # the latest time so far
    ],
    align=True,
)

# A layer is an outcome, an EtherType, an IP protocol plus _IN_IP, or a header that has neither.
DECODED, FRAGMENT, NOT_IP, CUT_SHORT, MALFORMED, UNKNOWN_LINK = range(6)
OUTCOMES = 6
IP, _IPV6, ETHERNET, PPP, PPPOE = 0x0800, 0x86DD, 0x6558, 0x880B, 0x8864
_VLAN, _OUTER_VLAN, _OLD_OUTER_VLAN, _MPLS, _MULTICAST_MPLS = 0x8100, 0x88A8, 0x9100, 0x8847, 0x8848
_ERSPAN, _ERSPAN_3 = 0x88BE, 0x22EB
_VN_TAG, _E_TAG, _CISCO_METADATA, _BACKBONE, _ARP = 0x8926, 0x893F, 0x8909, 0x88E7, 0x0806
LOOPBACK, SLL, SLL2, CISCO_HDLC, NFLOG, PFLOG, _LLC, _TZSP_TAG = range(0x10000, 0x10008)
_IN_IP = 0x20000

ICMP, TCP, UDP, ICMPV6 = 1, 6, 17, 58
_HOP_BY_HOP, _IP_IN_IP, _IPV6_IN_IP, _ROUTING, _FRAGMENT_HEADER = 0, 4, 41, 43, 44
_GRE, _AUTHENTICATION, _DESTINATION_OPTIONS = 47, 51, 60
_VXLAN_PORT, _VXLAN_GPE_PORT, _GENEVE_PORT = 4789, 4790, 6081
_GRE_PORT, _MPLS_PORT, _TZSP_PORT = 4754, 6635, 37008
# Weave, Linux, Azure's gateway load balancer (two), Cisco ACI and Azure's virtual networks.
_OTHER_VXLAN_PORTS = (6784, 8472, 10800, 10801, 48879, 65330)
_NFLOG_PAYLOAD = 9
MAPPED_IPV4 = 0xFFFF << 32
_SHORTEST_HEADER = 8


@checked_step
def _two(frame: np.ndarray, at: int) -> int:
    # An unsigned index spares the test for one that counts from the end.
    return as_int(frame[np.uint64(at)]) << 8 | frame[np.uint64(at + 1)]


@checked_step
def _four(frame: np.ndarray, at: int) -> int:
    return _two(frame, at) << 16 | _two(frame, at + 2)


@checked_step
def _eight(frame: np.ndarray, at: int) -> int:
    return _four(frame, at) << 32 | _four(frame, at + 4)


@checked_step
def _typed_header(frame: np.ndarray, layer: int, at: int) -> tuple[int, int]:
    """A header of fixed size that holds an EtherType."""
    if layer == ETHERNET:
        type_at, size = 12, 14
    elif layer == _VLAN or layer == _OUTER_VLAN or layer == _OLD_OUTER_VLAN or layer == CISCO_HDLC:
        type_at, size = 2, 4
    elif layer == _VN_TAG:
        type_at, size = 4, 6
    elif layer == _E_TAG or layer == _CISCO_METADATA:
        type_at, size = 6, 8
    elif layer == _BACKBONE:  # IEEE 802.1ah: a service tag, then the customer's frame
        type_at, size = 16, 18
    elif layer == SLL:
        type_at, size = 14, 16
    elif layer == SLL2:
        type_at, size = 0, 20
    elif layer == _LLC and _four(frame, at) == 0xAAAA0300:  # SNAP, RFC 1042
        type_at, size = 6, 8
    else:
        return NOT_IP, at
    if at + size > len(frame):
        return CUT_SHORT, at
    ether_type = _two(frame, at + type_at)
    return (ether_type if ether_type > 1500 else _LLC), at + size  # IEEE 802.3 gives a length


@checked_step
def _ppp(frame: np.ndarray, at: int) -> tuple[int, int]:
    """RFC 1661. The address and control bytes are optional, and an odd byte ends the protocol."""
    if frame[at] & 0x7F == 0x0F:  # link type 50 may hold Cisco's framing instead
        return CISCO_HDLC, at
    if _two(frame, at) == 0xFF03:
        at += 2
    protocol, size = (as_int(frame[at]), 1) if frame[at] & 1 else (_two(frame, at), 2)
    if protocol == 0x21 or protocol == 0x57:
        return IP, at + size
    return (_MPLS if (protocol == 0x281 or protocol == 0x283) else NOT_IP), at + size


@checked_step
def _mpls(frame: np.ndarray, at: int) -> tuple[int, int]:
    """RFC 3032. A label stack does not say what it carries, so the next four bits decide."""
    if not frame[at + 2] & 1:
        return _MPLS, at + 4
    version = frame[at + 4] >> 4
    if version == 0:  # a pseudowire's control word, RFC 4448
        return ETHERNET, at + 8
    return (IP if version == 4 or version == 6 else NOT_IP), at + 4


@checked_step
def _nflog(frame: np.ndarray, at: int) -> tuple[int, int]:
    """Linux's netfilter log: attributes in the byte order of the host, one of them the packet."""
    at += 4
    while at + 4 <= len(frame):
        low = 0 if frame[at + 2] & 0x3F else 1  # the types are small, bar two flags
        size = as_int(frame[at + 1 - low]) << 8 | frame[at + low]
        if frame[at + 2 + low] == _NFLOG_PAYLOAD:
            return IP, at + 4
        if size < 4:
            return MALFORMED, at
        at += size + 3 & ~3
    return CUT_SHORT, at


@checked_step
def _ip(frame: np.ndarray, at: int, length: int, packet: Record) -> tuple[int, int]:
    """RFC 791 and RFC 8200. A length of zero comes from a card that will segment the packet."""
    version = frame[at] >> 4
    if at + (40 if version == 6 else 20) > len(frame):
        return CUT_SHORT, at
    packet.ip_at = at
    if version == 6:
        packet.source_high, packet.source_low = _eight(frame, at + 8), _eight(frame, at + 16)
        packet.target_high, packet.target_low = _eight(frame, at + 24), _eight(frame, at + 32)
        size = _two(frame, at + 4)
        packet.end_at = at + 40 + size if size else length
        return _IN_IP + frame[at + 6], at + 40
    header, size = 4 * as_int(frame[at] & 15), _two(frame, at + 2)
    packet.source_high, packet.source_low = 0, MAPPED_IPV4 | _four(frame, at + 12)
    packet.target_high, packet.target_low = 0, MAPPED_IPV4 | _four(frame, at + 16)
    packet.end_at = at + size if size else length
    if version != 4 or header < 20 or at + header > packet.end_at:
        return MALFORMED, at
    return (FRAGMENT if _two(frame, at + 6) & 0x3FFF else _IN_IP + frame[at + 9]), at + header


@checked_step
def _gre(frame: np.ndarray, at: int) -> tuple[int, int]:
    """RFC 2784 and RFC 2890, PPTP's version (RFC 2637), and the mirrored frames of ERSPAN."""
    flags, carried = _two(frame, at), _two(frame, at + 2)
    if flags & 0x4006:  # source routing, or an unknown version
        return MALFORMED, at
    numbered = flags >> 12 & 1
    at += 4 * (1 + (flags >> 15) + (flags >> 13 & 1) + numbered + (flags >> 7 & 1))
    if carried == _ERSPAN:
        return ETHERNET, at + 8 * numbered
    if carried == _ERSPAN_3:
        if at + 12 > len(frame):
            return CUT_SHORT, at
        return ETHERNET, at + (20 if frame[at + 11] & 1 else 12)
    return (carried if carried > 1500 else NOT_IP), at


@checked_step
def _transport(frame: np.ndarray, protocol: int, at: int, packet: Record) -> int:
    packet.protocol = protocol
    packet.source_port = packet.target_port = packet.flags = packet.seq = 0
    packet.size = packet.head = packet.captured = packet.one_way = 0
    if protocol != TCP and protocol != UDP and protocol != ICMP and protocol != ICMPV6:
        return DECODED
    header = 8
    if protocol == TCP:
        if at + 14 > len(frame):
            return CUT_SHORT
        packet.seq, packet.ack = _four(frame, at + 4), _four(frame, at + 8)
        header, packet.flags = 4 * as_int(frame[at + 12] >> 4), frame[at + 13]
    size = packet.end_at - at - header
    if size < 0 or (protocol == TCP and header < 20):
        return MALFORMED
    if protocol == ICMP or protocol == ICMPV6:
        other = ICMP_COUNTERPARTS[frame[at]] if protocol == ICMP else ICMPV6_COUNTERPARTS[frame[at]]
        packet.source_port, packet.one_way = frame[at], other < 0
        packet.target_port = frame[at + 1] if other < 0 else other
    else:
        packet.source_port, packet.target_port = _two(frame, at), _two(frame, at + 2)
    packet.size = _two(frame, at + 4) - 8 if protocol == UDP and _two(frame, at + 4) >= 8 else size
    head, at = 0, at + header
    for place in range(8):
        head = head << 8 | (frame[at + place] if place < size and at + place < len(frame) else 0)
    packet.head, packet.payload_at = head, at
    held = size if size < len(frame) - at else len(frame) - at
    packet.captured = 0 if held < 0 else held if held < packet.size else packet.size
    return DECODED


@checked_step
def _in_udp(frame: np.ndarray, port: int, at: int) -> tuple[int, int]:
    """What a tunnel carries. Anything else on a tunnel's port is DECODED as a plain datagram."""
    first, carried = as_int(frame[at]), _two(frame, at + 2)
    if port == _VXLAN_PORT and first & 0x7F == 0x08:  # RFC 7348; the top bit is for group policy
        return ETHERNET, at + 8
    if port == _VXLAN_GPE_PORT and first & 0xFC == 0x0C and 1 <= carried <= 3:
        return (ETHERNET if carried == 3 else IP), at + 8
    typed = carried == ETHERNET or carried == IP or carried == _IPV6
    if port == _GENEVE_PORT and first < 0x40 and typed:  # RFC 8926
        return carried, at + 8 + 4 * first
    if port == _GRE_PORT and first & 0x4F == 0 and typed:  # RFC 8086
        return _IN_IP + _GRE, at
    if port == _MPLS_PORT:  # RFC 7510
        return _MPLS, at
    if port == _TZSP_PORT and _four(frame, at) | 0x10000 == 0x01010001:  # version 1, Ethernet
        return _TZSP_TAG, at + 4
    # These ports have other uses, so the frame inside must look like one too.
    if port in _OTHER_VXLAN_PORTS and first & 0x08 and at + 22 <= len(frame):
        inner = _two(frame, at + 20)
        framed = inner == IP or inner == _IPV6 or inner == _VLAN or inner == _ARP
        return (ETHERNET if framed else DECODED), at + 8
    return DECODED, at


@checked_step
def _in_ip(frame: np.ndarray, protocol: int, at: int, packet: Record) -> tuple[int, int]:
    if protocol == _IP_IN_IP or protocol == _IPV6_IN_IP:
        return IP, at
    if protocol == _GRE:
        return _gre(frame, at)
    if protocol == _AUTHENTICATION:  # RFC 4302 counts its length in other units
        return _IN_IP + frame[at], at + 8 + 4 * frame[at + 1]
    if frame[packet.ip_at] >> 4 == 6:
        if protocol == _HOP_BY_HOP or protocol == _ROUTING or protocol == _DESTINATION_OPTIONS:
            return _IN_IP + frame[at], at + 8 + 8 * frame[at + 1]
        if protocol == _FRAGMENT_HEADER:
            return (FRAGMENT if _two(frame, at + 2) & 0xFFF9 else _IN_IP + frame[at]), at + 8
    if protocol == UDP and at + 16 < len(frame):
        layer, inside = _in_udp(frame, _two(frame, at + 2), at + 8)
        # A DNS answer may go to a client's port that happens to be a tunnel's.
        if layer != DECODED and _two(frame, at) != 53:
            return layer, inside
    return _transport(frame, protocol, at, packet), at


@checked_loop
def decode(
    data: np.ndarray, frames: np.ndarray, first_layers: np.ndarray, packets: np.ndarray
) -> int:
    """Fill one PACKET for each FRAME. Returns how many are not DECODED, and so lack fields."""
    undecoded = 0
    for index in range(len(frames)):
        place, packet = frames[index], packets[index]
        frame = data[place.start : place.start + place.captured]
        length = place.length if place.length > place.captured else place.captured
        layer, at = as_int(first_layers[place.link]), as_int(0)
        while layer >= OUTCOMES:
            if at + _SHORTEST_HEADER > len(frame):
                layer = CUT_SHORT
            elif layer >= _IN_IP:
                layer, at = _in_ip(frame, layer - _IN_IP, at, packet)
            elif layer == IP or layer == _IPV6:
                layer, at = _ip(frame, at, length, packet)
            elif layer == LOOPBACK:  # its address family differs from system to system
                layer, at = IP, at + 4
            elif layer == PPPOE:  # RFC 2516
                layer, at = PPP, at + 6
            elif layer == PPP:
                layer, at = _ppp(frame, at)
            elif layer == _MPLS or layer == _MULTICAST_MPLS:
                layer, at = _mpls(frame, at)
            elif layer == NFLOG:
                layer, at = _nflog(frame, at)
            elif layer == PFLOG:
                layer, at = IP, at + (frame[at] + 3 & ~3)
            elif layer == _TZSP_TAG:  # 0 is padding, 1 the end, and any other has a length
                tag = frame[at]
                layer = ETHERNET if tag == 1 else _TZSP_TAG
                at += 1 if tag <= 1 else 2 + frame[at + 1]
            else:
                layer, at = _typed_header(frame, layer, at)
        packet.outcome, packet.body_at = layer, at
        packet.payload_at += place.start
        undecoded += layer != DECODED
    return undecoded
