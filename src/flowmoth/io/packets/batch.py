"""Decoded packets that wait, with their bytes, until there are enough to track at once."""

import numpy as np

from flowmoth.io.packets import decode
from flowmoth.io.packets.fragments import Original, Reassembler
from flowmoth.io.packets.frames import FRAME
from flowmoth.io.packets.links import FIRST_LAYERS

_BYTES = 8 << 20


class PacketBatch:
    """The first `count` of `frames`, `packets` and `times` are in use, and point into `data`."""

    def __init__(self, capacity: int, fragments: Reassembler):
        self.count = 0
        self.frames = np.empty(capacity, FRAME)
        self.packets = np.zeros(capacity, decode.PACKET)
        self.times = np.empty(capacity)
        self.data = np.empty(2 * _BYTES, np.uint8)
        self.fragments: dict[int, list[Original]] = {}
        """By a packet's place, its earlier fragments, if the reassembler keeps them."""
        self._reassembler = fragments
        self._bytes = 0

    def has_room(self, packets: int) -> bool:
        return self.count + packets <= len(self.packets) and self._bytes < _BYTES

    def add(self, chunk: np.ndarray, count: int) -> np.ndarray:
        """Decode the next `count` frames, which point into `chunk`. Returns their outcomes.

        That is nothing if all were decoded at once.
        """
        places = slice(self.count, self.count + count)
        frames, packets = self.frames[places], self.packets[places]
        first, after = frames["start"][0], frames["start"][-1] + frames["captured"][-1]
        frames["start"] += self._store(chunk[first:after]) - first
        self.times[places] = frames["time"]
        self.count += count
        if not decode.decode(self.data, frames, FIRST_LAYERS, packets):
            return packets["outcome"][:0]
        for whole in self._reassembler.join(self.data, frames, packets):
            packets["payload_at"][whole.place] += self._store(np.frombuffer(whole.data, np.uint8))
            if whole.earlier:
                self.fragments[places.start + whole.place] = whole.earlier
        return packets["outcome"]

    def drop(self, count: int) -> None:
        """Forget the first packets."""
        start = self.frames["start"][count] if count < self.count else self._bytes
        self.data[: self._bytes - start] = self.data[start : self._bytes]
        for column in (self.frames, self.packets, self.times):
            column[: self.count - count] = column[count : self.count]
        self.count, self._bytes = self.count - count, self._bytes - start
        self.frames["start"][: self.count] -= start
        self.packets["payload_at"][: self.count] -= start
        self.fragments = {at - count: own for at, own in self.fragments.items() if at >= count}

    def _store(self, piece: np.ndarray) -> int:
        start, self._bytes = self._bytes, self._bytes + len(piece)
        if self._bytes > len(self.data):
            self.data = np.concatenate([self.data[:start], np.empty(self._bytes, np.uint8)])
        self.data[start : self._bytes] = piece
        return start
