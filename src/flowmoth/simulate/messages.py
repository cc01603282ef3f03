"""The bytes of the DNS, TLS and HTTP messages that simulated hosts send."""

import struct
from ipaddress import IPv4Address

_QUERY_ID = 0x4D4F
_FIRST_NAME = 0xC00C  # a pointer to the question
_A, _INTERNET, _SECONDS_TO_LIVE = 1, 1, 300

NAMED_JA4, NAMELESS_JA4 = (f"t12{kind}00_f06271c2b022_{'0' * 12}" for kind in ("d0101", "i0100"))
"""The fingerprints of `tls_hello`."""
HTTP_RESPONSE = b"HTTP/1.1 200 OK\r\n\r\n"


def dns_query(name: str) -> bytes:
    return struct.pack(">6H", _QUERY_ID, 0x0100, 1, 0, 0, 0) + _question(name)


def dns_response(name: str, address: str | None) -> bytes:
    header = struct.pack(">6H", _QUERY_ID, 0x8180, 1, address is not None, 0, 0)
    if address is None:
        return header + _question(name)
    answer = struct.pack(">3HIH", _FIRST_NAME, _A, _INTERNET, _SECONDS_TO_LIVE, 4)
    return header + _question(name) + answer + IPv4Address(address).packed


def tls_hello(server_name: str | None) -> bytes:
    """The least that a client can say: one cipher suite, and no extension but the name."""
    body = b"\3\3" + bytes(32) + b"\0" + _sized(b"\xc0\x2f") + b"\1\0"
    if server_name is not None:
        body += _sized(b"\0\0" + _sized(_sized(b"\0" + _sized(server_name.encode()))))
    return b"\x16\3\1" + _sized(b"\1\0" + _sized(body))


def http_request(method: str, uri: str, host: str | None, user_agent: str | None) -> bytes:
    headers = {"Host": host, "User-Agent": user_agent}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value)
    return f"{method} {uri} HTTP/1.1\r\n{lines}\r\n".encode()


def _question(name: str) -> bytes:
    labels = b"".join(bytes([len(label)]) + label for label in name.encode().split(b"."))
    return labels + struct.pack(">BHH", 0, _A, _INTERNET)


def _sized(body: bytes) -> bytes:
    return struct.pack(">H", len(body)) + body
