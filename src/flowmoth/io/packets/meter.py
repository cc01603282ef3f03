"""The flow meter: chunks of a capture's bytes in, connection records out."""

from collections.abc import Generator, Iterator

import numpy as np
import polars as pl

from flowmoth.core.schema import CONNECTION_SCHEMA
from flowmoth.core.tally import Tally
from flowmoth.io.packets import decode
from flowmoth.io.packets.flows import MAX_OPEN_FLOWS, Finished, OpenFlows
from flowmoth.io.packets.fragments import Reassembler
from flowmoth.io.packets.frames import FRAME
from flowmoth.io.packets.links import FIRST_LAYERS
from flowmoth.io.packets.pcap import PcapWalker
from flowmoth.io.packets.pcapng import PcapngWalker
from flowmoth.io.packets.records import connection_records
from flowmoth.io.packets.stamps import StampMender

Metered = tuple[pl.DataFrame, float]
"""Connections that have ended, and the capture's time so far."""

_ROWS_A_FRAME = 1 << 15
_FRAMES_A_WALK = 1 << 13
_BRIDGE_BYTES = 1 << 12
_SKIPPED = {
    decode.NOT_IP: "packets that are not IP",
    decode.CUT_SHORT: "packets captured without their whole headers",
    decode.MALFORMED: "packets with impossible headers",
    decode.UNKNOWN_LINK: "packets of a link type that is not decoded",
}


class Meter:
    """Any cutting of the bytes into chunks gives the same connections, unless some are evicted.

    Each packet is tallied as read, and is then either in one connection or tallied as skipped.
    """

    def __init__(
        self, walker: PcapWalker | PcapngWalker, tally: Tally, capacity: int = MAX_OPEN_FLOWS
    ):
        self.packets = 0
        """How many the present file has given."""
        self.latest = np.nan
        """The stamp of the last packet."""
        self.unread = b""
        """The start of a record that is not yet whole."""
        self._walker = walker
        self._tally = tally
        self._stamps = StampMender()
        self._fragments = Reassembler(tally)
        self._flows = OpenFlows(tally, capacity)
        self._frames = np.empty(min(_FRAMES_A_WALK, self._flows.most_packets // 2), FRAME)
        self._packets = np.zeros(self._flows.most_packets, decode.PACKET)
        self._times = np.empty(self._flows.most_packets)
        self._held = 0
        """How many of `_packets` are decoded, and wait to be passed to the flows."""
        self._finished: list[Finished] = []
        self._waiting = 0
        self._clock = 0.0

    def begin_file(self, walker: PcapWalker | PcapngWalker) -> None:
        """Go on with the bytes of another file, in which the open connections may continue."""
        self._walker, self.packets, self.unread = walker, 0, b""

    def feed(self, chunk: bytes) -> Iterator[Metered]:
        """Take the next bytes. Connections come only in large frames: `pause` gives the rest.

        At a DamageError every packet before the damage has been taken, and `finish` still works.
        """
        at = 0
        # Only the record that straddles two chunks is copied.
        while self.unread and at < len(chunk):
            bridge = chunk[at : at + max(_BRIDGE_BYTES, len(self.unread))]
            self.unread, at = self.unread + bridge, at + len(bridge)
            if reached := (yield from self._walk(self.unread, 0)):
                self.unread, at = b"", at - len(self.unread) + reached
        if not self.unread:
            self.unread = chunk[(yield from self._walk(chunk, at)) :]

    def pause(self, silence: float | None = None) -> Iterator[Metered]:
        """Give what has ended, even if it is nothing. No byte has come for `silence` seconds."""
        yield from self._pass_on(silence)
        yield self._take()

    def finish(self) -> Iterator[Metered]:
        """End every connection that is still open."""
        self._fragments.finish()
        yield from self._pass_on(silence=0.0)
        yield from self._gather(self._flows.expire(np.inf))
        yield self._take()

    def _walk(self, chunk: bytes, at: int) -> Generator[Metered, None, int]:
        """Take every whole record from position `at`. Returns the position after the last."""
        data = np.frombuffer(chunk, np.uint8)
        while True:
            count, after = self._walker.walk(data, at, self._frames)
            if after == at:
                return at
            at = after
            self._decode(data, self._frames[:count])
            if self._held + len(self._frames) > len(self._packets):
                yield from self._pass_on(silence=None)

    def _decode(self, data: np.ndarray, frames: np.ndarray) -> None:
        places = slice(self._held, self._held + len(frames))
        packets, self._times[places] = self._packets[places], frames["time"]
        decode.decode(data, frames, FIRST_LAYERS, packets)
        self._fragments.join(data, frames, packets)
        self._held += len(frames)
        self.packets += len(frames)
        self.latest = float(frames["time"][-1]) if len(frames) else self.latest
        self._tally.add("read", "packets", len(frames))
        outcomes = np.bincount(packets["outcome"], minlength=decode.OUTCOMES)
        for outcome, reason in _SKIPPED.items():
            self._tally.add("skipped", reason, outcomes[outcome])

    def _pass_on(self, silence: float | None) -> Iterator[Metered]:
        """Apply the held packets, bar any that await a witness to their time, and expire flows."""
        count = self._held
        passed, mended = self._stamps.mend(self._times[:count], silence)
        self._tally.add("repaired", "packets with a stray or missing time", mended)
        if passed:
            yield from self._gather(self._flows.add(self._packets[:passed], self._times[:passed]))
        self._held = count - passed
        self._packets[: self._held] = self._packets[passed:count]
        self._times[: self._held] = self._times[passed:count]
        now = self._flows.clock + (silence if silence and self.packets else 0.0)
        yield from self._gather(self._flows.expire(now))
        self._clock = now

    def _gather(self, pieces: Iterator[Finished]) -> Iterator[Metered]:
        for piece in pieces:
            if len(piece[0]):
                self._finished.append(piece)
                self._waiting += len(piece[0])
            if self._waiting >= _ROWS_A_FRAME:
                yield self._take()

    def _take(self) -> Metered:
        if not self._finished:
            return CONNECTION_SCHEMA.to_frame(), self._clock
        flows, keys = map(_joined, zip(*self._finished, strict=True))
        self._finished, self._waiting = [], 0
        return connection_records(flows, keys), self._clock


def _joined(pieces: tuple[np.ndarray, ...]) -> np.ndarray:
    """As bytes, because NumPy would copy records field by field."""
    return np.concatenate([piece.view(np.uint8) for piece in pieces]).view(pieces[0].dtype)
