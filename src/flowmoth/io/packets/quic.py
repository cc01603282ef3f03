"""The TLS hello in QUIC's first packets, whose keys are public (RFC 9001, RFC 9369)."""

import hmac
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from flowmoth.io.packets.messages import BUFFERS, MESSAGE_BYTES, QUIC_1, QUIC_2

_VERSIONS = {  # the salt, and how labels begin
    QUIC_1: (bytes.fromhex("38762cf7f55934b34d179ae6a4c80cadccbb7f0a"), b"quic"),
    QUIC_2: (bytes.fromhex("0dede3def700a6db819381be6e269dcbf9bd2ed9"), b"quicv2"),
}
_PADDING, _PING, _ACK, _ACK_WITH_ECN, _CRYPTO = 0, 1, 2, 3, 6
_SAMPLE_BYTES = 16
_MOST_COALESCED = 16


@dataclass(slots=True)
class _Hello:
    body: bytearray = field(default_factory=bytearray)
    present: int = 0
    """One bit for each byte that has come. Browsers shuffle the pieces."""
    given: bool = False
    keyed_by: bytes | None = None
    """The connection id that the keys came from. Later packets name the server's own."""

    def read(self, packet: bytes, number_at: int) -> None:
        named = packet[6 : 6 + packet[5]]
        # After a Retry, the keys come from the new id (RFC 9001, 5.2).
        for keyed_by in dict.fromkeys((named if self.keyed_by is None else self.keyed_by, named)):
            with suppress(InvalidTag):
                frames, self.keyed_by = _decrypted(packet, number_at, keyed_by), keyed_by
                for offset, piece in _crypto_frames(frames):
                    self.add(offset, piece)
                return

    def add(self, offset: int, piece: bytes) -> None:
        if piece := piece[: max(MESSAGE_BYTES - offset, 0)]:
            self.body = self.body.ljust(offset, b"\0")
            self.body[offset : offset + len(piece)] = piece
            self.present |= (1 << len(piece)) - 1 << offset

    def whole(self) -> bytes | None:
        size = min(4 + int.from_bytes(self.body[1:4]), MESSAGE_BYTES)
        return None if (1 << size) - 1 & ~self.present else bytes(self.body[:size])


class QuicHellos:
    """Puts hellos together, for the latest few thousand connections."""

    def __init__(self) -> None:
        self._hellos: OrderedDict[int, _Hello] = OrderedDict()

    def add(self, uid: int, datagram: bytes) -> bytes | None:
        """The connection's hello as a TLS record, if this datagram completes it."""
        hello = self._hellos.setdefault(uid, _Hello())
        if len(self._hellos) > BUFFERS:
            self._hellos.popitem(last=False)
        if hello.given:
            return None
        with suppress(IndexError):
            for packet, number_at in islice(_initials(datagram), _MOST_COALESCED):
                hello.read(packet, number_at)
        if (body := hello.whole()) is None:
            return None
        self._hellos[uid] = _Hello(given=True)
        return b"\x16\x03\x01" + len(body).to_bytes(2) + body


def _number(data: bytes, at: int) -> tuple[int, int]:
    """An integer of variable length, and the position after it."""
    size = 1 << (data[at] >> 6)
    return int.from_bytes(data[at : at + size]) & (1 << 8 * size - 2) - 1, at + size


def _expanded(secret: bytes, label: bytes, size: int) -> bytes:
    """HKDF-Expand-Label (RFC 8446), for at most one block."""
    context = b"\0%c%ctls13 %b\0\1" % (size, 6 + len(label), label)
    return hmac.digest(secret, context, "sha256")[:size]


def _initials(datagram: bytes) -> Iterator[tuple[bytes, int]]:
    """The Initial packets with which it begins, and where the number of each stands."""
    kind = datagram[0] & 0xB0, datagram[1:5]
    while datagram and (datagram[0] & 0xB0, datagram[1:5]) == kind:
        at = 6 + datagram[5]
        token, at = _number(datagram, at + 1 + datagram[at])
        size, at = _number(datagram, at + token)
        yield datagram[: at + size], at
        datagram = datagram[at + size :]


def _decrypted(packet: bytes, at: int, keyed_by: bytes) -> bytes:
    salt, prefix = _VERSIONS[int.from_bytes(packet[1:5])]
    secret = _expanded(hmac.digest(salt, keyed_by, "sha256"), b"client in", 32)
    sample = packet[at + 4 : at + 4 + _SAMPLE_BYTES]
    masker = Cipher(algorithms.AES(_expanded(secret, prefix + b" hp", 16)), modes.ECB())
    mask = masker.encryptor().update(sample)
    first = packet[0] ^ mask[0] & 0x0F
    body_at = at + 1 + (first & 3)
    number = bytes(byte ^ bits for byte, bits in zip(packet[at:body_at], mask[1:], strict=False))
    nonce = int.from_bytes(_expanded(secret, prefix + b" iv", 12)) ^ int.from_bytes(number)
    header = bytes([first]) + packet[1:at] + number
    cipher = AESGCM(_expanded(secret, prefix + b" key", 16))
    return cipher.decrypt(nonce.to_bytes(12), packet[body_at:], header)


def _crypto_frames(frames: bytes) -> Iterator[tuple[int, bytes]]:
    """Each piece of the handshake, with its offset."""
    while frames := frames.lstrip(bytes([_PADDING, _PING])):
        if frames[0] == _CRYPTO:
            offset, at = _number(frames, 1)
            size, at = _number(frames, at)
            yield offset, frames[at : at + size]
            at += size
        elif frames[0] in (_ACK, _ACK_WITH_ECN):
            ranges, at = _number(frames, _number(frames, _number(frames, 1)[1])[1])
            for _ in range(1 + 2 * ranges + 3 * (frames[0] == _ACK_WITH_ECN)):
                at = _number(frames, at)[1]
        else:
            return
        frames = frames[at:]
