"""Joining IP fragments, so that a fragmented packet counts once and at its whole size."""

import struct
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from flowmoth.core.tally import Tally
from flowmoth.io.packets.decode import FRAGMENT, decode
from flowmoth.io.packets.frames import FRAME
from flowmoth.io.packets.links import FIRST_LAYERS, RAW_IP

MAX_UNFINISHED = 1 << 14
_PATIENCE_SECONDS = 60  # RFC 8200, section 4.5
_PROMPT_SECONDS = 5  # after this, the missing fragments were hardly going to come
_KEPT_BYTES = 4352  # of a packet's start: a tunnel's headers and a large DNS message
_MAX_ORIGINAL_BYTES = 64 << 20

_MERGED = "fragments counted with the rest of their packet"
_ORPHANED = "fragments of packets that never became whole"


class _Fragment(NamedTuple):
    key: bytes
    header: bytes
    """An IP header for the whole packet. Its length is zero, which leaves that to the frame."""
    offset: int
    last: bool


Original = tuple[np.ndarray, bytes]
"""A fragment as it was captured: one FRAME and its bytes."""


class Whole(NamedTuple):
    place: int
    """Of the fragment that completed it."""
    data: bytes
    """The bytes in which its PACKET's payload now lies."""
    earlier: list[Original]
    """Its other fragments, if the reassembler keeps them."""


@dataclass(slots=True)
class _Unfinished:
    began: float
    header: bytes = b""
    fragments: int = 0
    units: int = 0
    """One bit for each eight bytes that have come."""
    size: int | None = None
    start: bytearray = field(default_factory=bytearray)
    captured: int = _KEPT_BYTES
    originals: list[Original] = field(default_factory=list)

    def add(self, fragment: _Fragment, body: bytes, size: int) -> None:
        self.fragments += 1
        self.units |= _all_units(size) << fragment.offset // 8
        if fragment.last:
            self.size = fragment.offset + size
        if fragment.offset == 0:
            self.header = fragment.header
        if kept := body[: max(_KEPT_BYTES - fragment.offset, 0)]:
            self.start = self.start.ljust(fragment.offset, b"\0")
            self.start[fragment.offset : fragment.offset + len(kept)] = kept
        if len(body) < size:
            self.captured = min(self.captured, fragment.offset + len(body))

    def whole(self) -> tuple[bytes, int] | None:
        """The start of the packet and its length, once every part has come."""
        if self.size is None or _all_units(self.size) & ~self.units:
            return None
        body = self.start[: min(self.size, self.captured)]
        return self.header + body, len(self.header) + self.size


class Reassembler:
    """Fragments are rare, so this is plain Python."""

    def __init__(self, tally: Tally, keep_originals: bool = False):
        self._tally = tally
        self._keeps_originals = keep_originals
        self._original_bytes = 0
        self._unfinished: OrderedDict[bytes, _Unfinished] = OrderedDict()

    def join(self, data: np.ndarray, frames: np.ndarray, packets: np.ndarray) -> list[Whole]:
        """Put each packet that becomes whole in the place of the fragment that completed it."""
        wholes = []
        for index in np.flatnonzero(packets["outcome"] == FRAGMENT).tolist():
            time, start, captured, _, _ = frames[index].item()
            frame, packet = data[start : start + captured].tobytes(), packets[index : index + 1]
            originals = [(frames[index : index + 1].copy(), frame)] if self._keeps_originals else []
            # What a fragmented tunnel packet carries may itself be a fragment.
            while whole := self._add(frame, packet, time, originals):
                frame, length, originals = whole
                place = np.array([(time, 0, len(frame), length, RAW_IP)], FRAME)
                decode(np.frombuffer(bytearray(frame), np.uint8), place, FIRST_LAYERS, packet)
                if packet["outcome"][0] != FRAGMENT:
                    wholes.append(Whole(index, frame, originals[:-1]))
                    break
        return wholes

    def finish(self) -> None:
        while self._unfinished:
            self._give_up(next(iter(self._unfinished)))

    def _add(
        self, frame: bytes, packet: np.ndarray, time: float, originals: list[Original]
    ) -> tuple[bytes, int, list[Original]] | None:
        ip_at, body_at, end_at = (int(packet[name][0]) for name in ("ip_at", "body_at", "end_at"))
        fragment = _read_fragment(frame, ip_at, body_at)
        unfinished = self._unfinished_for(fragment.key, time)
        unfinished.add(fragment, frame[body_at:end_at], min(max(end_at - body_at, 0), 0xFFFF))
        unfinished.originals += originals
        self._original_bytes += _bytes_in(originals)
        if not (whole := unfinished.whole()):
            while self._original_bytes > _MAX_ORIGINAL_BYTES:
                self._give_up(next(iter(self._unfinished)))
            return None
        self._tally.add("skipped", _MERGED, self._forget(fragment.key).fragments - 1)
        return *whole, unfinished.originals

    def _unfinished_for(self, key: bytes, time: float) -> _Unfinished:
        if key in self._unfinished and abs(time - self._unfinished[key].began) > _PATIENCE_SECONDS:
            self._give_up(key)
        if key not in self._unfinished:
            if len(self._unfinished) == MAX_UNFINISHED:
                self._make_room(time)
            self._unfinished[key] = _Unfinished(time)
        return self._unfinished[key]

    def _make_room(self, time: float) -> None:
        key, oldest = next(iter(self._unfinished.items()))
        if time - oldest.began < _PROMPT_SECONDS:
            self._tally.lose(
                f"a capture has over {MAX_UNFINISHED:,} packets with fragments outstanding, "
                "so some were skipped"
            )
        self._give_up(key)

    def _give_up(self, key: bytes) -> None:
        self._tally.add("skipped", _ORPHANED, self._forget(key).fragments)

    def _forget(self, key: bytes) -> _Unfinished:
        unfinished = self._unfinished.pop(key)
        self._original_bytes -= _bytes_in(unfinished.originals)
        return unfinished


def _bytes_in(originals: list[Original]) -> int:
    return sum(len(frame) + 256 for _, frame in originals)  # with what Python needs to hold each


def _read_fragment(frame: bytes, ip_at: int, body_at: int) -> _Fragment:
    if frame[ip_at] >> 4 == 4:
        name, place, protocol, addresses = struct.unpack_from(">4x2sHxc2x8s", frame, ip_at)
        header = struct.pack(">B8xc2x8s", 0x45, protocol, addresses)
        return _Fragment(name + header, header, 8 * (place & 0x1FFF), not place & 0x2000)
    protocol, place, name = struct.unpack_from(">cxH4s", frame, body_at - 8)
    addresses = frame[ip_at + 8 : ip_at + 40]
    header = struct.pack(">B5xcx32s", 0x60, protocol, addresses)
    return _Fragment(name + addresses, header, place & 0xFFF8, not place & 1)


def _all_units(size: int) -> int:
    return (1 << (size + 7) // 8) - 1
