"""Who began a connection, judged as Zeek does from the first packet that was seen."""

import numpy as np

from flowmoth.io.packets.decode import ICMP, ICMPV6, MAPPED_IPV4, TCP, UDP
from flowmoth.io.packets.tracker import ACK, DNS_PORTS, SYN

# The ports for which Zeek's default scripts expect a server.
_TCP_SERVERS = (
    21, 22, 25, 53, 79, 80, 81, 88, 110, 135, 139, 143, 389, 443, 445, 465, 502, 563, 585, 587,
    614, 631, 636, 989, 990, 992, 993, 995, 1080, 1434, 1883, 2811, 3128, 3268, 3306, 3389, 5222,
    5223, 5269, 5432, 6379, 6666, 6667, 6668, 6669, 8000, 8080, 8888, 20000,
)  # fmt: skip
_UDP_SERVERS = (
    *DNS_PORTS, 67, 88, 123, 161, 162, 389, 443, 514, 1812, 2123, 2152, 3389, 3544, 4789, 5060,
    5072, 6081, 20000,
)  # fmt: skip
_NTP_PORT, _NTP_SERVER_MODE = 123, 4

# Types of request and their replies, which share a connection.
_ICMP_PAIRS = {
    ICMP: ((8, 0), (10, 9), (13, 14), (15, 16), (17, 18)),
    ICMPV6: ((128, 129), (130, 131), (133, 134), (135, 136), (139, 140), (144, 145)),
}


def _port_table(ports: tuple[int, ...]) -> np.ndarray:
    table = np.zeros(1 << 16, bool)
    table[list(ports)] = True
    return table


def _counterpart_table() -> np.ndarray:
    table = np.full((ICMPV6 + 1, 256), -1)
    for protocol, pairs in _ICMP_PAIRS.items():
        for request, reply in pairs:
            table[protocol, [request, reply]] = reply, request
    return table


_SERVES_TCP, _SERVES_UDP, _SERVES_DNS = map(_port_table, (_TCP_SERVERS, _UDP_SERVERS, DNS_PORTS))
_COUNTERPARTS = _counterpart_table()


def pair_icmp(packets: np.ndarray) -> np.ndarray:
    """Give ICMP requests and replies each other's type as a port. Returns which have no partner."""
    protocol = packets["protocol"]
    icmp = np.flatnonzero((protocol == ICMP) | (protocol == ICMPV6))
    counterparts = _COUNTERPARTS[protocol[icmp], packets["source_port"][icmp] & 0xFF]
    paired = counterparts >= 0
    packets["target_port"][icmp[paired]] = counterparts[paired]
    one_way = np.zeros(len(packets), bool)
    one_way[icmp[~paired]] = True
    return one_way


def look_like_replies(packets: np.ndarray) -> np.ndarray:
    """Which packets would be taken for the responder's, were they the first of a connection."""
    protocol = packets["protocol"]
    replies = (protocol == TCP) & _tcp_replies(packets)
    udp = np.flatnonzero(protocol == UDP)
    replies[udp] = _udp_replies(packets.take(udp))
    return replies


def _tcp_replies(packets: np.ndarray) -> np.ndarray:
    source, target, flags = (packets[n].copy() for n in ("source_port", "target_port", "flags"))
    opens = flags & (SYN | ACK) == SYN
    likelier = ~_SERVES_TCP.take(target) | ((flags & SYN == 0) & (source < target))
    return ~opens & _SERVES_TCP.take(source) & likelier


def _udp_replies(packets: np.ndarray) -> np.ndarray:
    source, target, head = packets["source_port"], packets["target_port"], packets["head"]
    by_port = _SERVES_UDP[source] & ~_SERVES_UDP[target]
    dns_answer = _SERVES_DNS[target] & (head >> 47 & 1 == 1)
    ntp_answer = (target == _NTP_PORT) & (head >> 56 & 7 == _NTP_SERVER_MODE)
    high, low = packets["target_high"], packets["target_low"]
    broadcast = (high == 0) & (low == MAPPED_IPV4 | 0xFFFFFFFF)
    return (by_port | ntp_answer | (dns_answer & ~to_multicast(packets))) & ~broadcast


def to_multicast(packets: np.ndarray) -> np.ndarray:
    high, low = packets["target_high"], packets["target_low"]
    return (high >> 56 == -1) | ((high == 0) & (low >> 28 == MAPPED_IPV4 >> 28 | 0xE))
