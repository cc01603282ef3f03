"""Reading captures from files or a pipe."""

import math
import threading
from collections.abc import Iterator
from contextlib import suppress
from time import monotonic

import numpy as np

from flowmoth.core.events import Events
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.io.formats import detect_format
from flowmoth.io.packets.frames import FRAME, DamageError
from flowmoth.io.packets.links import undecoded
from flowmoth.io.packets.meter import Meter, Tap
from flowmoth.io.packets.pcap import PcapWalker
from flowmoth.io.packets.pcapng import PcapngWalker
from flowmoth.io.pipe import arrivals
from flowmoth.io.sources import Source

_CHUNK_BYTES = 1 << 20  # small enough to be still in the CPU cache when it is decoded
_SECONDS_BETWEEN_REPORTS = 0.5
_JITTER = 0.001  # seconds by which the queues of one interface disorder its packets
_LONGEST_GAP = 3600.0  # between files; after a longer one, connections start afresh
_LAST_PACKET_BYTES = 66_000
_MUCH, _FEW_PACKETS, _MANY_PACKETS = 0.1, 10, 1000


def read_capture(
    source: Source, tally: Tally, stop: threading.Event | None = None
) -> Iterator[Events]:
    """The records of a capture, connections as they expire, with the capture's time so far.

    A pipe also gives empty steps, and its time runs on while it is quiet. Setting `stop` ends the
    capture there. The time goes back only if the capture's own does, by over a minute.
    """
    series = CaptureSeries(tally, stop)
    yield from series.read(source)
    yield from series.finish()


def start_time(source: Source) -> float:
    """The time of a capture's first packet, or NaN if its head does not show one."""
    walker, data = _walker(source), np.frombuffer(source.head, np.uint8)
    frames, at = np.empty(1, FRAME), 0
    with suppress(DamageError):
        while True:
            count, after = walker.walk(data, at, frames)
            if count:
                return float(frames["time"][0])
            if after == at:
                break
            at = after
    return math.nan


class CaptureSeries:
    """Captures in order of time. Connections stay open into a file that carries on from the last.

    Files that overlap in time may hold the same packets, so each of those is metered afresh.
    """

    def __init__(self, tally: Tally, stop: threading.Event | None = None, tap: Tap | None = None):
        self._tally = tally
        self._tap = tap
        self._stop = stop or threading.Event()
        self._meter: Meter | None = None
        self._start = math.nan

    @property
    def latest(self) -> float:
        """The time of the last packet."""
        return self._meter.latest if self._meter and self._meter.packets else -math.inf

    def read(self, source: Source, start: float = math.nan) -> Iterator[Events]:
        """The connections that end during a capture whose `start_time` is `start`."""
        walker, meter = _walker(source), self._meter
        if meter and start > self._start and -_JITTER <= start - meter.latest <= _LONGEST_GAP:
            meter.begin_file(walker)
        else:
            yield from self.finish()
            meter = self._meter = Meter(walker, self._tally, tap=self._tap)
        self._start = start
        yield from self._take_packets(source, meter, walker.links)

    def finish(self) -> Iterator[Events]:
        """The connections that are still open."""
        meter, self._meter = self._meter, None
        if meter:
            yield from meter.finish()

    def _take_packets(self, source: Source, meter: Meter, links: set[int]) -> Iterator[Events]:
        tally, stop, damage = self._tally, self._stop, None
        try:
            for events in (_meter_pipe if source.is_pipe else _meter_file)(source, meter, stop):
                _check_links(source, links, tally)
                _check_undecoded(source, meter, tally, least=_MANY_PACKETS)
                yield events
        except DamageError as error:
            damage = f"{source.name} is damaged after packet {meter.packets:,}: {error}"
        except InputError as error:
            if not meter.packets or not isinstance(error.__cause__, EOFError):
                raise
            # Unlike a capture that was stopped inside a packet, this one may have lost any amount.
            tally.lose(_cut_short(source, meter))
        else:
            if meter.unread and not stop.is_set():
                # A capture that was stopped by force ends inside its last packet.
                tell = tally.warn if len(meter.unread) <= _LAST_PACKET_BYTES else tally.lose
                tell(_cut_short(source, meter))
        _check_links(source, links, tally)
        _check_undecoded(source, meter, tally, least=_FEW_PACKETS)
        if meter.packets >= _FEW_PACKETS and meter.latest == 0:
            self._meter = None
            raise InputError(f"{source.name}: every time is the same, so nothing can be judged")
        if damage and not meter.packets:
            raise InputError(damage)
        if damage:
            tally.unreadable.append(damage)


def _walker(source: Source) -> PcapWalker | PcapngWalker:
    return PcapngWalker() if detect_format(source) == "pcapng" else PcapWalker()


def _meter_file(source: Source, meter: Meter, stop: threading.Event) -> Iterator[Events]:
    for chunk in source.chunks(_CHUNK_BYTES):
        if stop.is_set():
            return
        yield from meter.feed(chunk)


def _meter_pipe(source: Source, meter: Meter, stop: threading.Event) -> Iterator[Events]:
    heard = reported = monotonic()
    for chunk in arrivals(source, stop):
        if not chunk:
            yield from meter.pause(silence=monotonic() - heard)
            continue
        yield from meter.feed(chunk)
        heard = monotonic()
        if heard - reported >= _SECONDS_BETWEEN_REPORTS:
            reported = heard
            yield from meter.pause()


def _check_links(source: Source, links: set[int], tally: Tally) -> None:
    unknown = undecoded(links)
    message = f"{source.name} has link type {', '.join(unknown[:5])}, which flowmoth cannot decode"
    if unknown and len(unknown) == len(links):
        raise InputError(f"{message}: capture on an Ethernet or IP interface")
    if unknown:
        tally.warn(f"{message}: packets from such interfaces are skipped")


def _check_undecoded(source: Source, meter: Meter, tally: Tally, least: int) -> None:
    if meter.undecoded >= least and meter.undecoded > _MUCH * meter.packets:
        tally.lose(
            f"over {_MUCH:.0%} of the packets of {source.name} are cut, malformed or of a link "
            "type that is not decoded"
        )


def _cut_short(source: Source, meter: Meter) -> str:
    return f"{source.name} is cut short after packet {meter.packets:,}; the rest is missing"
