"""DNS, TLS, QUIC and HTTP messages, built from the specifications, and packets that carry them."""

import struct
from datetime import UTC, datetime
from itertools import pairwise

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hmac import HMAC
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

from tests.io.packets.traces import CLIENT, SERVER, ip, tcp, udp

_QUIC = {  # version: its number, the first byte, the salt and the labels' prefix
    1: (1, 0xC0, "38762cf7f55934b34d179ae6a4c80cadccbb7f0a", "quic"),
    2: (0x6B3343CF, 0xD0, "0dede3def700a6db819381be6e269dcbf9bd2ed9", "quicv2"),
}


def labels(name):
    parts = name.split(b".") if isinstance(name, bytes) else name.encode().split(b".")
    return b"".join(bytes([len(part)]) + part for part in parts) + b"\0"


def query(name, qtype=1, id=7):
    return struct.pack(">6H", id, 0x0100, 1, 0, 0, 0) + labels(name) + struct.pack(">HH", qtype, 1)


def response(name, *answers, rcode=0, id=7):
    """Each answer is a type and its data."""
    header = struct.pack(">6H", id, 0x8180 | rcode, 1, len(answers), 0, 0)
    records = (
        struct.pack(">HHHIH", 0xC00C, kind, 1, 9, len(data)) + data for kind, data in answers
    )
    return header + query(name)[12:] + b"".join(records)


def framed(body):
    return struct.pack(">H", len(body)) + body


def hello(name, padding=0):
    """The handshake message. The name comes after the padding."""
    extensions = b"\0\x15" + framed(bytes(padding))
    if name is not None:
        extensions += b"\0\0" + framed(framed(b"\0" + framed(name.encode())))
    body = b"\3\3" + bytes(32) + b"\2id" + framed(b"\x13\1") + b"\1\0" + framed(extensions)
    return b"\1\0" + framed(body)


def offer(ciphers, extensions):
    """A client's hello with these numbers, and extensions as a type and a body each."""
    listed = b"".join(struct.pack(">H", kind) + framed(body) for kind, body in extensions)
    body = b"\3\3" + bytes(33) + framed(numbers(ciphers)) + b"\1\0" + framed(listed)
    return b"\1\0" + framed(body)


def numbers(values):
    return struct.pack(f">{len(values)}H", *values)


def server_hello(version=b"\3\3", extensions=b""):
    return b"\2\0" + framed(version + bytes(32) + b"\2id\xc0\x2f\0" + framed(extensions))


def certificate(subject, issuer="CN=Authority", names=()):
    """In DER, valid for the year 2020."""
    key = Ed25519PrivateKey.from_private_bytes(bytes(32))
    builder = x509.CertificateBuilder(
        *map(x509.Name.from_rfc4514_string, (issuer, subject)),
        key.public_key(),
        7,
        *(datetime(year, 1, 1, tzinfo=UTC) for year in (2020, 2021)),
    )
    if names:
        builder = builder.add_extension(
            x509.SubjectAlternativeName(map(x509.DNSName, names)), False
        )
    return builder.sign(key, None).public_bytes(serialization.Encoding.DER)


def certificate_message(*chain):
    return b"\x0b\0" + framed(b"\0" + framed(b"".join(b"\0" + framed(der) for der in chain)))


def http_response(status=200, headers="Content-Type: text/html\r\n", body=b""):
    return f"HTTP/1.1 {status} Any\r\n{headers}\r\n".encode() + body


def tls_records(handshake, step=1 << 14):
    pieces = (handshake[at : at + step] for at in range(0, len(handshake), step))
    return b"".join(b"\x16\3\1" + framed(piece) for piece in pieces)


def request(uri="/", method="GET", headers="Host: example.com\r\nUser-Agent: curl/8\r\n"):
    return f"{method} {uri} HTTP/1.1\r\n{headers}\r\n".encode()


def crypto_frame(offset, piece):
    return struct.pack(">BHH", 6, 0x4000 | offset, 0x4000 | len(piece)) + piece


def quic_initial(frames, number=0, version=1, named=b"12345678", keyed_by=None, size=1200):
    code, first, salt, prefix = _QUIC[version]

    def expanded(secret, label, size):
        info = struct.pack(">HB", size, 6 + len(label)) + f"tls13 {label}\0".encode()
        return HKDFExpand(hashes.SHA256(), size, info).derive(secret)

    extractor, frames = HMAC(bytes.fromhex(salt), hashes.SHA256()), frames.ljust(size, b"\0")
    extractor.update(keyed_by or named)
    secret = expanded(extractor.finalize(), "client in", 32)
    size = 0x4000 | len(frames) + 17
    header = struct.pack(">BIB8sBBHB", first, code, 8, named, 0, 0, size, number)
    nonce = (int.from_bytes(expanded(secret, f"{prefix} iv", 12)) ^ number).to_bytes(12)
    sealed = AESGCM(expanded(secret, f"{prefix} key", 16)).encrypt(nonce, frames, header)
    masker = Cipher(algorithms.AES(expanded(secret, f"{prefix} hp", 16)), modes.ECB())
    mask = masker.encryptor().update(sealed[3:19])
    return bytes([first ^ mask[0] & 15, *header[1:-1], number ^ mask[1]]) + sealed


def datagram(payload, port=53, source=0, reply=False):
    way = -1 if reply else 1
    return ip(17, udp(payload, *(40000 + source, port)[::way]), *(CLIENT, SERVER)[::way])


def conversation(*turns, port=80, source=0):
    """The handshake, and a packet for each piece. Turns alternate, and the client has the first.

    A turn is a payload or a list of them.
    """
    packets, sent = [], [2**32 - 20, 77]

    def send(side, flags, payload=b""):
        way = -1 if side else 1
        segment = tcp(flags, sent[side], sent[1 - side], payload, *(40000 + source, port)[::way])
        packets.append(ip(6, segment, *(CLIENT, SERVER)[::way]))
        sent[side] += len(payload) + ("S" in flags)

    send(0, "S")
    send(1, "SA")
    for place, turn in enumerate(turns):
        for piece in filter(None, [turn] if isinstance(turn, bytes) else turn):
            send(place % 2, "A", piece)
    return packets


def cut(stream, cuts):
    return [stream[at:end] for at, end in pairwise([0, *sorted(cuts), len(stream)])]


def segments(stream, cuts=(), port=80, source=0, reply=False, initial=2**32 - 20):
    """A SYN, or a SYN-ACK for a reply, and then the stream in pieces."""
    way = -1 if reply else 1

    def packet(flags, seq, payload):
        segment = tcp(flags, seq, initial + 1, payload, *(40000 + source, port)[::way])
        return ip(6, segment, *(CLIENT, SERVER)[::way])

    pieces = pairwise([0, *cuts, len(stream)])
    opening = packet("SA" if reply else "S", initial, b"")
    return [opening, *(packet("A", initial + 1 + at, stream[at:end]) for at, end in pieces)]
