"""Link types by their LINKTYPE number (tcpdump.org/linktypes.html)."""

import numpy as np

from flowmoth.io.packets import decode

RAW_IP = 101

_DECODED = {
    0: decode.LOOPBACK,
    1: decode.ETHERNET,
    9: decode.PPP,
    12: decode.IP,  # the systems' own numbers for raw IP, which older files hold
    14: decode.IP,
    50: decode.PPP,
    51: decode.PPPOE,
    RAW_IP: decode.IP,
    104: decode.CISCO_HDLC,
    108: decode.LOOPBACK,
    113: decode.SLL,
    117: decode.PFLOG,
    228: decode.IP,
    229: decode.IP,
    239: decode.NFLOG,
    276: decode.SLL2,
}
_NOT_DECODED = {
    6: "Token Ring",
    10: "FDDI",
    105: "IEEE 802.11",
    107: "Frame Relay",
    119: "802.11 with Prism headers",
    127: "802.11 with radiotap headers",
    187: "Bluetooth",
    189: "USB",
    192: "PPI",
    195: "IEEE 802.15.4",
    197: "ERF",
    201: "Bluetooth",
    220: "USB",
    227: "CAN bus",
    249: "USB",
    252: "Wireshark's exported PDUs",
    258: "PKTAP",
}

FIRST_LAYERS = np.full(1 << 16, decode.UNKNOWN_LINK, np.int32)
"""For each link type, the header with which its packets begin."""
FIRST_LAYERS[list(_DECODED)] = list(_DECODED.values())


def undecoded(links: set[int]) -> list[str]:
    """The names of those among `links` that the meter cannot decode."""
    return [
        f"{link} ({_NOT_DECODED[link]})" if link in _NOT_DECODED else str(link)
        for link in sorted(links - _DECODED.keys())
    ]
