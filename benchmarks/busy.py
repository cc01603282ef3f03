"""Whether attacks are found alike on a quiet network and on a busy one.

Run `python -m benchmarks.busy [HOURS [RATE...]]`. Every attack of `scenarios` is cut to the span,
given hosts of its own and planted among `copies` of the real benign days. Those that are found with
no other traffic should be found at every rate. An incident is false if it blames a home host and
touches no planted one. Each rate runs in a process of its own, whose peak includes the generator.
"""

import os
import resource
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.copies import busy_network
from benchmarks.scenarios.attacks import ATTACKS
from benchmarks.scenarios.suite import scenario_events
from flowmoth.cli.main import tune_allocator
from flowmoth.core.events import Events
from flowmoth.core.tally import Tally
from flowmoth.pipeline.analyzer import judge_all
from flowmoth.pipeline.setup import Setup
from flowmoth.simulate.network import START

HOURS, RATES = 2.0, (10, 1000, 3000)
PLANTED = [(family, name, make) for family, own in ATTACKS.items() for name, make in own.items()]
_LEAD_IN_SECONDS = 300
_PLANTED_HOST = r"^172\.(\d+)\.(\d+)\."


class Outcome(NamedTuple):
    found: set[int]
    """Places in `PLANTED`."""
    false: list[tuple[str, str]]
    """The family and the account of each false incident."""
    noise: int
    connections: int
    cpu_seconds: float
    megabytes: float
    losses: list[str]


def _attack(place: int, seconds: float) -> Events:
    """Its home subnets, 10.0.N.0 with N below 8, move to eight of its own in 172.16.0.0/12."""
    events = scenario_events(PLANTED[place][2], np.random.default_rng(place))
    later = START + _LEAD_IN_SECONDS - min(rows["ts"].min() for _, rows in events.logs())
    homes = {f"10.0.{n}.": f"172.{16 + place // 32}.{place % 32 * 8 + n}." for n in range(8)}
    moves = homes | {"203.0.113.9": f"203.0.113.{place + 10}", ".example": f"{place}.example"}
    left = START + seconds - 1 - pl.col("ts")
    return Events.of(
        {
            log: rows.with_columns(
                pl.col("ts") + later, pl.col("^id.*_h|answers|query$").str.replace_many(moves)
            )
            .filter(left > 0)
            .with_columns(pl.col("^duration$").clip(upper_bound=left))
            for log, rows in events.logs()
        }
    )


def _place(end: str) -> pl.Expr:
    second, third = (pl.col(end).str.extract(_PLANTED_HOST, at).cast(int) for at in (1, 2))
    return pl.when(second.is_between(16, 31)).then((second - 16) * 32 + third // 8)


def run(rate: float, seconds: float) -> Outcome:
    """With a rate of 0, the attacks alone."""
    planted = Events.concat([_attack(place, seconds) for place in range(len(PLANTED))])
    tally, counts, began = Tally(), [], time.process_time()

    def steps():
        for step in busy_network(rate, seconds, planted=planted) if rate else [planted]:
            counts.append(step.conn.height)
            yield step

    judgement = judge_all(steps(), Setup(), tally)
    place = pl.coalesce(_place("source"), _place("target"))
    hits = judgement.evidence.select("id", "family", place.alias("place")).drop_nulls().unique()
    others = [one for one in judgement.incidents if one.id not in hits["id"]]
    false = [one for one in others if one.direction != "inbound"]
    return Outcome(
        {place for _, family, place in hits.iter_rows() if family == PLANTED[place][0]},
        [(one.family, "; ".join(reason.text for reason in one.reasons)) for one in false],
        len(others) - len(false),
        sum(counts),
        time.process_time() - began,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        tally.losses,
    )


def _run_apart(rate: float, seconds: float) -> Outcome:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(run, rate, seconds).result()


def main(hours: float = HOURS, *rates: float) -> None:
    del os.environ["_RJEM_MALLOC_CONF"]  # Polars has put its defaults there
    tune_allocator()
    expected = _run_apart(0, hours * 3600).found
    families = Counter(PLANTED[place][0] for place in sorted(expected))
    print(f"In {hours:g} h and alone, {len(expected)} of {len(PLANTED)} are found:", dict(families))
    print("\n| A second | Connections | Found | Missed | False | Inbound | CPU | Peak |")
    print("|---:|---:|---:|---|---:|---:|---:|---:|")
    examples = {}
    for rate in rates or RATES:
        one = _run_apart(rate, hours * 3600)
        missed = [": ".join(PLANTED[place][:2]) for place in sorted(expected - one.found)]
        print(
            f"| {rate:,g} | {one.connections:,} | {len(one.found & expected)} "
            f"| {'; '.join([*missed, *one.losses])} | {len(one.false)} | {one.noise} "
            f"| {one.cpu_seconds:.0f} s | {one.megabytes:,.0f} MB |",
            flush=True,
        )
        for family, count in Counter(family for family, _ in one.false).items():
            accounts = [account for own, account in one.false if own == family]
            examples[f"{count} false of {family} at {rate:,g}"] = accounts[:: -(-count // 4)]
    for title, accounts in examples.items():
        print(f"\n{title}, such as:", *accounts, sep="\n- ")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
