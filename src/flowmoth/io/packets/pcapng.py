"""Finding the packets in a pcapng file (draft-ietf-opsawg-pcapng)."""

import struct
from collections.abc import Iterator

import numpy as np

from flowmoth.io.packets.compiling import Record, as_int, checked_loop, checked_step
from flowmoth.io.packets.frames import DamageError

MAX_BLOCK_BYTES = 16 << 20
MAX_INTERFACES = 4096

_SECTION, _INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET = 0x0A0D0D0A, 1, 2, 3, 6
_BYTE_ORDERS = {b"\x4d\x3c\x2b\x1a": "<", b"\x1a\x2b\x3c\x4d": ">"}
_END_OF_OPTIONS, _RESOLUTION, _OFFSET = 0, 9, 14
_SMALLEST_BLOCK = 12

_INTERFACE_FIELDS = np.dtype([("link", "i8"), ("fractions", "i8"), ("offset", "f8")])


class PcapngWalker:
    """Walks the packet blocks in a compiled loop, and the few that describe them in Python."""

    def __init__(self) -> None:
        self.links: set[int] = set()
        """The link types declared so far."""
        self._order = "<"
        self._interfaces = np.zeros(0, _INTERFACE_FIELDS)

    def walk(self, data: np.ndarray, at: int, frames: np.ndarray) -> tuple[int, int]:
        """As `PcapWalker.walk`."""
        big_endian = self._order == ">"
        count, after = _walk(data, at, frames, MAX_BLOCK_BYTES, big_endian, self._interfaces)
        if after > at or len(data) - at < _SMALLEST_BLOCK:
            return count, after
        return 0, at + self._read_block(data[at:].data)

    def _read_block(self, rest: memoryview) -> int:
        """Take in a block at which the loop stopped. Returns its size, or 0 if it is not whole."""
        (kind,) = struct.unpack_from(f"{self._order}I", rest)
        if kind == _SECTION:
            if (order := _BYTE_ORDERS.get(bytes(rest[8:12]))) is None:
                raise DamageError("a section has no byte-order mark")
            self._order, self._interfaces = order, self._interfaces[:0]
        (size,) = struct.unpack_from(f"{self._order}I", rest, 4)
        if not _SMALLEST_BLOCK <= size <= MAX_BLOCK_BYTES or size % 4:
            raise DamageError(f"a block claims {size:,} bytes (the limit is {MAX_BLOCK_BYTES:,})")
        if size > len(rest):
            return 0
        if kind == _INTERFACE and size >= 20:
            self._add_interface(bytes(rest[8 : size - 4]))
        elif kind != _SECTION:
            raise DamageError("a block's lengths disagree, or it names an unknown interface")
        return size

    def _add_interface(self, body: bytes) -> None:
        if len(self._interfaces) == MAX_INTERFACES:
            raise DamageError(f"a section has over {MAX_INTERFACES:,} interfaces")
        (link,) = struct.unpack_from(f"{self._order}H", body)
        fractions, offset = 10**6, 0
        for code, value in self._options(body[8:]):
            if code == _RESOLUTION and len(value) == 1:
                fractions = (2 if value[0] & 0x80 else 10) ** (value[0] & 0x7F)
            elif code == _OFFSET and len(value) == 8:
                (offset,) = struct.unpack(f"{self._order}q", value)
        if fractions >= 1 << 63:
            raise DamageError("an interface has an impossible time resolution")
        interface = np.array([(link, fractions, offset)], _INTERFACE_FIELDS)
        self._interfaces = np.concatenate([self._interfaces, interface])
        self.links.add(link)

    def _options(self, options: bytes) -> Iterator[tuple[int, bytes]]:
        at = 0
        while at + 4 <= len(options):
            code, size = struct.unpack_from(f"{self._order}HH", options, at)
            if code == _END_OF_OPTIONS:
                return
            yield code, options[at + 4 : at + 4 + size]
            at += 4 + size + -size % 4


@checked_step
def _word(data: np.ndarray, at: int, big_endian: bool) -> int:
    a, b, c, d = data[at], data[at + 1], data[at + 2], data[at + 3]
    return as_int(a << 24 | b << 16 | c << 8 | d if big_endian else d << 24 | c << 16 | b << 8 | a)


@checked_step
def _locate(
    data: np.ndarray, at: int, frame: Record, big_endian: bool, interfaces: np.ndarray
) -> bool:
    """Describe the packet in a whole block, and say whether the block made sense."""
    kind, size = _word(data, at, big_endian), _word(data, at + 4, big_endian)
    if kind == _SIMPLE_PACKET:
        if size < 16 or len(interfaces) == 0:
            return False
        frame.time = np.nan
        frame.start = at + 12
        frame.length = _word(data, at + 8, big_endian)
        frame.captured = frame.length if frame.length < size - 16 else size - 16
        frame.link = interfaces[0].link
        return True
    number = _word(data, at + 8, big_endian)
    if kind == _OLD_PACKET:  # half of the word counts drops
        number = number >> 16 if big_endian else number & 0xFFFF
    if size < 32 or number >= len(interfaces):
        return False
    interface = interfaces[number]
    ticks = _word(data, at + 12, big_endian) << 32 | _word(data, at + 16, big_endian)
    fractions = interface.fractions
    frame.time = interface.offset + ticks // fractions + ticks % fractions / fractions
    frame.start = at + 28
    frame.captured = _word(data, at + 20, big_endian)
    frame.length = _word(data, at + 24, big_endian)
    frame.link = interface.link
    return frame.captured <= size - 32


@checked_loop
def _walk(
    data: np.ndarray,
    at: int,
    frames: np.ndarray,
    most_bytes: int,
    big_endian: bool,
    interfaces: np.ndarray,
) -> tuple[int, int]:
    """Stops before a section, an interface, and any block that is unfinished or damaged."""
    count = 0
    while count < len(frames) and at + _SMALLEST_BLOCK <= len(data):
        kind, size = _word(data, at, big_endian), _word(data, at + 4, big_endian)
        if (kind == _SECTION or kind == _INTERFACE) or size < _SMALLEST_BLOCK or size > most_bytes:
            break
        if size & 3 or at + size > len(data) or _word(data, at + size - 4, big_endian) != size:
            break
        if kind == _PACKET or kind == _OLD_PACKET or kind == _SIMPLE_PACKET:
            if not _locate(data, at, frames[count], big_endian, interfaces):
                break
            count += 1
        at += size
    return count, at
