"""Seeded, labelled traffic of an office under attack. Nothing here touches a network."""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
import polars as pl

from flowmoth.core.events import Events
from flowmoth.errors import InputError
from flowmoth.simulate.attacks import ATTACKS, attack_traffic
from flowmoth.simulate.intrusion import CONTROLLER_NAME, Intrusion
from flowmoth.simulate.names import OFFICE_NAMES, with_names
from flowmoth.simulate.office import HOUR, WEB_SERVER, Office, Period, ordinary_traffic
from flowmoth.simulate.records import address, draft, finish, finish_with_subjects

START = 1_709_542_800.0
"""Monday 4 March 2024, 09:00 UTC."""

DEFAULT_ATTACKS = ("port scan", "host sweep", "flood", "password guessing", "beacon")

_FORGED_SOURCES = address("198.18.0.0"), address("198.20.0.0")  # RFC 2544's range for benchmarks


def simulate_connections(
    seed: int = 0,
    hours: float = 1.0,
    attacks: Sequence[str] = DEFAULT_ATTACKS,
    *,
    hosts: int = 20,
    start: float = START,
) -> pl.DataFrame:
    """Connections with CONNECTION_SCHEMA, in order of their end.

    Each of the `hosts` desks makes about 200 connections an hour by day. Each of `attacks`, named
    from ATTACKS, happens once and has its name as `label`. The seed fixes the office, so another
    `start` is another day in the same office, and the choice of attacks changes no other traffic.
    """
    ordinary, _, drafts = _drafted(seed, hours, attacks, hosts, start)
    return finish(drafts, ordinary.rng)


def simulate_events(
    seed: int = 0,
    hours: float = 1.0,
    attacks: Sequence[str] = DEFAULT_ATTACKS,
    *,
    hosts: int = 20,
    start: float = START,
    intrusion: bool = False,
) -> Events:
    """The traffic of `simulate_connections` with its dns, ssl and http records.

    With `intrusion`, one desk calls a controller by name, infects another and uploads.
    """
    ordinary, cast_seed, drafts = _drafted(seed, hours, attacks, hosts, start)
    names = OFFICE_NAMES
    if intrusion:
        parties = Intrusion.draw(ordinary, cast_seed)
        drafts += parties.traffic(ordinary)
        names = names | {parties.controller: CONTROLLER_NAME}
    return with_names(finish_with_subjects(drafts, ordinary.rng), names)


def _drafted(
    seed: int, hours: float, attacks: Sequence[str], hosts: int, start: float
) -> tuple[Period, np.random.SeedSequence, list[pl.DataFrame]]:
    unknown = [name for name in attacks if name not in ATTACKS]
    if unknown:
        raise InputError(f"no attack is named {unknown[0]!r}; choose from {', '.join(ATTACKS)}")
    if hours <= 0 or hosts < 1 or start < 0:
        raise InputError("a simulation needs a positive length, a host and a start after 1970")
    office = Office.draw(np.random.default_rng(seed), hosts)
    cast_seed, *seeds = np.random.SeedSequence([seed, int(start)]).spawn(len(ATTACKS) + 2)
    ordinary, *hostile = (
        Period(office, np.random.default_rng(own), start, hours * HOUR) for own in seeds
    )
    drafts = ordinary_traffic(ordinary)
    for name, period in zip(ATTACKS, hostile, strict=True):
        if name in attacks:
            drafts.append(attack_traffic(period, name, cast_seed))
    return ordinary, cast_seed, drafts


def simulate_pieces(
    seed: int, connections: int, attacks: Sequence[str] = DEFAULT_ATTACKS, *, hosts: int = 1000
) -> Iterator[pl.DataFrame]:
    """Exactly `connections` in all, an hour at a time, with the attacks in every hour."""
    hours = count(START, HOUR)
    while connections > 0:
        piece = simulate_connections(seed, 1.0, attacks, hosts=hosts, start=next(hours))
        if piece.height > connections:
            piece = piece.filter(pl.col("ts").rank("ordinal") <= connections)
        connections -= piece.height
        yield piece


def simulate_syn_flood(seed: int, flows: int, seconds: float = 4.0) -> pl.DataFrame:
    """Unanswered SYNs from forged sources. By default a meter holds them all at once."""
    rng = np.random.default_rng(seed)
    rows = draft(
        START + seconds * rng.random(flows),
        orig=rng.integers(*_FORGED_SOURCES, flows),
        resp=WEB_SERVER,
        port=80,
        conn_state="S0",
        label="distributed flood",
        family="flood",
    )
    return finish([rows], rng)
