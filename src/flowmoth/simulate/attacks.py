"""Attacks on the simulated office. The seed varies their size, pace, target and start."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from flowmoth.simulate.office import HOSTILE, SHELL_SERVER, VISITORS, WEB_SERVER, Period
from flowmoth.simulate.records import address, around, choose, draft


class Actors(NamedTuple):
    """The hosts that one attack may use. No other attack uses them, while there are enough."""

    outsider: int
    desk: int


def _spread(period: Period, count: int, seconds: float) -> np.ndarray:
    """Times at a roughly even pace over `seconds`, squeezed if the period is shorter."""
    seconds = min(seconds, 0.9 * period.seconds)
    begin = period.start + (period.seconds - seconds) * period.rng.uniform(0.1, 0.9)
    return begin + seconds * (np.arange(count) + period.rng.random(count)) / count


def _probes(
    period: Period, times: np.ndarray, orig: int, resp: int | np.ndarray, port: int | np.ndarray
) -> pl.DataFrame:
    """Connection attempts of which a firewall drops some share, and few find an open port."""
    dropped = period.rng.uniform(0.05, 0.95)
    states = choose(period.rng, len(times), {"S0": dropped, "REJ": 1 - dropped, "RSTO": 0.01})
    duration = around(period.rng, len(times), 0.002, 0.5)
    return draft(times, orig=orig, resp=resp, port=port, conn_state=states, duration=duration)


def _port_scan(
    period: Period, actors: Actors, pause: float = 0.02, most: int = 1500
) -> pl.DataFrame:
    rng = period.rng
    count = int(rng.integers(most // 4, most))
    ports = 1 + rng.choice(10_000, count, replace=False)
    times = _spread(period, count, count * pause * rng.uniform(0.5, 2))
    return _probes(period, times, actors.outsider, rng.choice([WEB_SERVER, SHELL_SERVER]), ports)


def _slow_port_scan(period: Period, actors: Actors) -> pl.DataFrame:
    return _port_scan(period, actors, pause=8, most=400)


def _host_sweep(
    period: Period, actors: Actors, pause: float = 0.05, most: int = 1000
) -> pl.DataFrame:
    rng = period.rng
    count = int(rng.integers(most // 4, most))
    times = _spread(period, count, count * pause * rng.uniform(0.5, 2))
    targets = address("10.1.0.1") + np.arange(count)
    return _probes(period, times, actors.desk, targets, rng.choice([22, 23, 445, 3389, 5900]))


def _slow_host_sweep(period: Period, actors: Actors) -> pl.DataFrame:
    return _host_sweep(period, actors, pause=8, most=400)


def _flood(period: Period, actors: Actors) -> pl.DataFrame:
    count = int(period.rng.integers(3000, 8000))
    times = _spread(period, count, count / period.rng.uniform(100, 600))
    return draft(times, orig=actors.outsider, resp=WEB_SERVER, port=80, conn_state="S0")


def _distributed_flood(period: Period, actors: Actors) -> pl.DataFrame:
    rng = period.rng
    count = int(rng.integers(4000, 10_000))
    times = _spread(period, count, count / rng.uniform(100, 600))
    sources = rng.choice(rng.permutation(VISITORS)[: rng.integers(120, len(VISITORS))], count)
    return draft(times, orig=sources, resp=WEB_SERVER, port=443, conn_state="S0")


def _password_guessing(period: Period, actors: Actors) -> pl.DataFrame:
    rng = period.rng
    count = int(rng.integers(80, 400))
    port, service, sent, received = [(22, "ssh", 1300, 2100), (21, "ftp", 70, 190)][rng.integers(2)]
    return draft(
        _spread(period, count, count * rng.uniform(0.5, 4)),
        orig=actors.outsider,
        resp=SHELL_SERVER,
        port=port,
        service=service,
        conn_state=choose(rng, count, {"SF": 0.9, "RSTO": 0.05, "RSTR": 0.05}),
        duration=around(rng, count, 2.5, 0.2),
        orig_bytes=around(rng, count, sent, 0.03),
        resp_bytes=around(rng, count, received, 0.01),
    )


def _beacon(period: Period, actors: Actors) -> pl.DataFrame:
    rng = period.rng
    interval, jitter = rng.uniform(20, 90), rng.uniform(0.02, 0.25)
    sleeps = interval * rng.uniform(1 - jitter, 1 + jitter, int(period.seconds / interval) + 1)
    times = period.start + 0.05 * period.seconds + np.cumsum(sleeps) - sleeps[0]
    times = times[times < period.start + period.seconds]
    port, service = [(443, "ssl"), (8080, "http"), (4444, None)][rng.integers(3)]
    return draft(
        times,
        orig=actors.desk,
        resp=actors.outsider,
        port=port,
        service=service,
        duration=around(rng, len(times), 0.3, 0.2),
        orig_bytes=around(rng, len(times), rng.uniform(200, 900), 0.02),
        resp_bytes=around(rng, len(times), rng.uniform(100, 600), 0.02),
    )


def _upload(period: Period, actors: Actors) -> pl.DataFrame:
    """A few connections that are odd only in how much they send."""
    rng = period.rng
    count = int(rng.integers(2, 5))
    sent = rng.uniform(40e6, 120e6, count)
    return draft(
        _spread(period, count, 600),
        orig=actors.desk,
        resp=actors.outsider,
        port=443,
        service="ssl",
        duration=sent / rng.uniform(1e6, 3e6),
        orig_bytes=sent,
        resp_bytes=around(rng, count, 6000, 0.2),
    )


_ATTACKS: dict[str, tuple[str, Callable[[Period, Actors], pl.DataFrame]]] = {
    "port scan": ("port scan", _port_scan),
    "slow port scan": ("port scan", _slow_port_scan),
    "host sweep": ("host sweep", _host_sweep),
    "slow host sweep": ("host sweep", _slow_host_sweep),
    "flood": ("flood", _flood),
    "distributed flood": ("flood", _distributed_flood),
    "password guessing": ("password guessing", _password_guessing),
    "beacon": ("beacon", _beacon),
    "upload": ("upload", _upload),
}
ATTACKS = tuple(_ATTACKS)


def attack_traffic(period: Period, name: str, cast_seed: np.random.SeedSequence) -> pl.DataFrame:
    """One attack, labelled with its name. Attacks of one `cast_seed` have different actors."""
    family, generate = _ATTACKS[name]
    rows = generate(period, cast(period, ATTACKS.index(name), cast_seed))
    return rows.with_columns(label=pl.lit(name), family=pl.lit(family))


def cast(period: Period, role: int, cast_seed: np.random.SeedSequence) -> Actors:
    casting = np.random.default_rng(cast_seed)
    outsiders, desks = casting.permutation(HOSTILE), casting.permutation(period.office.desks)
    return Actors(int(outsiders[role]), int(desks[role % len(desks)]))
