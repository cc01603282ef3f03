"""From an open incident's counts to what a person reads: its rank, its story and its filter."""

import ipaddress
import math
from collections.abc import Sequence
from typing import Literal

from flowmoth.core.finding import Reason
from flowmoth.core.units import counted, size_text, time_text
from flowmoth.incidents import incident
from flowmoth.incidents.alerts import CONNECTION_FIELDS
from flowmoth.incidents.census import Census
from flowmoth.incidents.incident import Incident
from flowmoth.incidents.track import Track

MAX_LISTED = 20
"""The most sources, targets or ports that an incident lists."""
_MAX_IN_FILTER = 8
_PACKETS_OF_A_REQUEST = 20
_SHORT_SECONDS = 300.0
_STANDING_SECONDS = 3600.0

# A host that is already controlled, or a service under load, comes before a look around.
_GRAVITY = {
    incident.FLOOD: 1.0,
    incident.BEACON: 0.95,
    incident.PASSWORD_GUESSING: 0.95,
    incident.BACKGROUND_SCAN: 0.3,
}
_USUAL_GRAVITY = 0.9


def summarise(track: Track, status: Literal["open", "closed"], why: Sequence[Reason]) -> Incident:
    telling = {name: track.telling[name] for name in CONNECTION_FIELDS}
    samples = (telling, *(sample for sample in track.samples if sample != telling))
    return Incident(
        id=track.id,
        family=track.family,
        sources=track.sources.busiest(MAX_LISTED),
        targets=track.targets.busiest(MAX_LISTED),
        source_count=track.sources.distinct,
        target_count=track.targets.distinct,
        ports=track.ports.busiest(MAX_LISTED),
        port_count=track.ports.distinct,
        protocol=track.protocol,
        start=track.start,
        end=track.end,
        connections=track.connections,
        score=_score(track),
        status=status,
        reasons=(Reason(_story(track)), *why),
        samples=samples,
        filter=_wireshark_filter(track),
        uids=tuple(sample["uid"] for sample in samples if sample["uid"]),
        merged=tuple(track.merged),
    )


def _score(track: Track) -> float:
    """Gravity times confidence, of which half is earned by size: in full at 100,000 connections."""
    volume = track.connections + track.packets / 100
    size = min(math.log10(volume) / 5, 1.0)
    return round(_GRAVITY.get(track.family, _USUAL_GRAVITY) * track.confidence * (1 + size) / 2, 4)


def _story(track: Track) -> str:
    seconds = track.end - track.start
    hosts, service = _many(track.targets, "host"), _service(track)
    sources = f" from {_many(track.sources, 'source')}" if track.sources.distinct > 1 else ""
    when = sources + (f" in {time_text(seconds)}" if seconds >= 0.001 else "")

    def connections(noun: str) -> str:
        return f"{counted(track.connections, noun)} to {hosts}{service}{when}"

    # A model names a family by likeness, so its words are used only where the counts bear them out.
    match track.family:
        case incident.PORT_SCAN | incident.BACKGROUND_SCAN if track.ports.distinct > 1:
            parts = [f"{_many(track.ports, 'port')} on {hosts}{when}"]
        case incident.HOST_SWEEP if track.targets.distinct > 1:
            parts = [f"{hosts} tried{service}{when}"]
        case incident.FLOOD:
            parts = [connections("connection"), *_rate(track, max(seconds, 1))]
        case incident.PASSWORD_GUESSING if track.longest < _SHORT_SECONDS:
            parts = [connections("short session")]
        case incident.BEACON:
            parts = [connections("call"), *_interval(track)]
        case _:
            parts = [connections("connection")]
            if track.sent or track.received:
                parts += [f"{size_text(track.sent)} sent", f"{size_text(track.received)} received"]
    return ", ".join([*parts, *_failures(track), *_standing(track)])


def _many(census: Census[str] | Census[int], noun: str) -> str:
    if census.exact:
        return counted(census.distinct, noun)
    return f"about {counted(int(float(f'{census.distinct:.2g}')), noun)}"


def _service(track: Track) -> str:
    if track.ports.distinct == 1 and len(track.protocols) == 1:
        return f" on port {track.ports.busiest(1)[0]}/{track.protocol}"
    ways = [f" on {_many(track.ports, 'port')}"] if track.ports.distinct else []
    if "icmp" in track.protocols:
        ways.append(" by ICMP")
    return " and".join(ways)


def _rate(track: Track, seconds: float) -> list[str]:
    if track.packets > max(_PACKETS_OF_A_REQUEST * track.connections, seconds):
        return [f"{track.packets:,} packets at {track.packets / seconds:,.0f} a second"]
    return [f"{track.connections / seconds:,.0f} a second"] if track.connections > seconds else []


def _interval(track: Track) -> list[str]:
    interval = track.telling["features"].get("triple_interval")
    return [f"about every {time_text(interval)}"] if interval else []


def _failures(track: Track) -> list[str]:
    counts = {"unanswered": track.unanswered, "refused": track.refused}
    shares = {word: 100 * count // track.connections for word, count in counts.items()}
    return [f"{share}% {word}" for word, share in shares.items() if share >= 5]


def _standing(track: Track) -> list[str]:
    """Such a connection is seen only as it ends, and takes the incident's start back with it."""
    if track.connections == 1 or track.longest < _STANDING_SECONDS:
        return []
    return [f"the longest open for {time_text(track.longest)}"]


def _wireshark_filter(track: Track) -> str:
    """Both directions of the traffic. A side with many hosts is left open, unless both are so."""
    sides = [side for side in (track.sources, track.targets) if side.distinct <= _MAX_IN_FILTER]
    tests = [
        [test for address in side.busiest(_MAX_IN_FILTER) if (test := _address_test(address))]
        for side in sides or [track.targets]
    ]
    transports: list[str] = [name for name in ("tcp", "udp") if name in track.protocols]
    icmp = ["icmp", "icmpv6"] if "icmp" in track.protocols else []
    if 0 < track.ports.distinct <= _MAX_IN_FILTER:
        ports = track.ports.busiest(_MAX_IN_FILTER)
        transports = [f"{name}.port == {port}" for name in transports for port in ports]
    if set(track.protocols) <= {"tcp", "udp", "icmp"}:
        tests.append(transports + icmp)
    either = (
        any_of[0] if len(any_of) == 1 else f"({' || '.join(any_of)})" for any_of in tests if any_of
    )
    return " && ".join(either)


def _address_test(address: str) -> str | None:
    """None for what is no address: a log's text must not reach a filter as it is."""
    try:
        parsed = ipaddress.ip_address(address.partition("%")[0])
    except ValueError:
        return None
    return f"{'ip' if parsed.version == 4 else 'ipv6'}.addr == {parsed}"
