"""What tells who began a connection: the ports of servers, and ICMP's requests and replies."""

import numpy as np

DNS_PORTS = (53, 137, 5353, 5355)
SERVES_TCP, SERVES_UDP, SERVES_DNS = 1, 2, 4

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

PORT_ROLES = np.zeros(1 << 16, np.uint8)
"""For each port, the bits of what it serves."""
PORT_ROLES[list(_TCP_SERVERS)] |= SERVES_TCP
PORT_ROLES[list(_UDP_SERVERS)] |= SERVES_UDP
PORT_ROLES[list(DNS_PORTS)] |= SERVES_DNS


def _counterparts(*pairs: tuple[int, int]) -> np.ndarray:
    table = np.full(256, -1, np.int16)
    for request, reply in pairs:
        table[[request, reply]] = reply, request
    return table


ICMP_COUNTERPARTS = _counterparts((8, 0), (10, 9), (13, 14), (15, 16), (17, 18))
"""For each type of request its reply, and the reverse: they share a connection. Otherwise -1."""
ICMPV6_COUNTERPARTS = _counterparts(
    (128, 129), (130, 131), (133, 134), (135, 136), (139, 140), (144, 145)
)
