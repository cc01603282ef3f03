"""Whether a baseline keeps to its budget on real traffic, and what planted changes it finds.

Run `python -m benchmarks.baselines`. A baseline is trained with no options on the first half of
each input's time and judges the second. The changes are simulated, so their figures show what size
of change is noticed, and are no detection rate.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.harness import public_data
from benchmarks.scenarios.parts import HOUR, random_times, sessions
from flowmoth.core.events import END_TIME, Events, record_times
from flowmoth.core.schema import ReadOptions
from flowmoth.core.site import Site
from flowmoth.core.tally import Tally
from flowmoth.core.units import time_text
from flowmoth.io.ordering.external_sort import by_end
from flowmoth.models.baseline_features import BASELINE_COSTS
from flowmoth.pipeline.analyzer import judge_all
from flowmoth.pipeline.baseline import train_baseline
from flowmoth.pipeline.inputs import open_inputs, open_traffic
from flowmoth.pipeline.setup import Setup
from flowmoth.simulate.records import address, finish

TUNED_ON = (
    "connections/benign/ctu-normal-7-p2p.binetflow.gz",
    "connections/benign/ctu-sme-11-ubuntu-2023-02-20.conn.log.labeled.gz",
    "connections/benign/iot23-honeypot-4-1.conn.log.labeled.gz",
    "connections/benign/m57-office-day18.conn.log.gz",
    "zeek/benign/m57-day18",
    "zeek/benign/ubuntu",
)
HELD_BACK = (
    "connections/benign/ctu-normal-dns-only.binetflow.gz",
    "zeek/benign/ctu-normal-40",
    "zeek/benign/proxy-office",
    "connections/labelled/ctu-normal-*",
)

CLOUD = "13.107.136.9"
"""In the network of a vendor whose storage the detection of uploads trusts."""
_SPAN = 600.0


class Change(NamedTuple):
    """Ten minutes of connections from one host. With no `target`, they go to its neighbours."""

    port: int
    count: int
    sent: float
    received: float
    target: str | None = None
    neighbours: int = 1


CHANGES = {
    "200 MB to a cloud": Change(443, 4, 50e6, 6000, CLOUD),
    "20 MB in small requests": Change(443, 400, 50e3, 900, CLOUD),
    "300 MB to a neighbour": Change(445, 3, 100e6, 50e3),
    "1 GB from a neighbour": Change(445, 5, 200e3, 200e6),
    "SSH to 4 neighbours": Change(22, 4, 5000, 9000, neighbours=4),
}
UPLOAD = CHANGES["200 MB to a cloud"]


def halves(path) -> tuple[Events, Events]:
    """The records before and after the middle of the connections' time, without labels."""
    whole = Events.concat(list(open_inputs(path).events()))
    unlabelled = (pl.lit(None, pl.String).alias(name) for name in ("label", "family"))
    whole = replace(whole, conn=whole.conn.with_columns(unlabelled))
    middle = whole.conn.select((END_TIME.min() + END_TIME.max()) / 2).item()

    def half(keep: Callable[[np.ndarray, float], np.ndarray]) -> Events:
        return Events.of(
            {log: rows.filter(keep(record_times(rows), middle)) for log, rows in whole.logs()}
        )

    return half(np.less), half(np.greater_equal)


def planted(events: Events, change: Change, host: str, *starts: float) -> tuple[Events, set[str]]:
    """The traffic with the change at these times, or in its middle, and the change's targets."""
    rng = np.random.default_rng(0)
    starts = starts or (events.conn.select((END_TIME.min() + END_TIME.max() - _SPAN) / 2).item(),)
    times = np.concatenate([at + random_times(rng, change.count, _SPAN) for at in starts])
    first = address(change.target) if change.target else address(host) // 256 * 256 + 230
    targets = first + np.arange(len(times)) % change.neighbours
    sizes = (change.sent, change.received)
    drafts = sessions(
        rng, times, address(host), targets, change.port, *sizes, seconds=20, spread=0.3
    )
    rows = finish([drafts], rng).with_columns(
        pl.lit(None, pl.String).alias(n) for n in ("label", "family")
    )
    return replace(events, conn=by_end([events.conn, rows])), set(rows["id.resp_h"])


def busiest_host(events: Events) -> str:
    sources = events.conn["id.orig_h"]
    return sources.filter(~sources.str.contains(":")).mode().min()


def steps_of(*stream: Events):
    options = ReadOptions(counted=tuple(BASELINE_COSTS))
    return open_traffic(lambda _: iter(stream), options, Tally()).events_with_batches()


def trained(events: Events, site: Site, **options):
    return train_baseline(steps_of(events), site, **{"tally": Tally()} | options)


def incidents(events: Events, site: Site, detector=None):
    return judge_all([events], Setup(site, detector=detector), Tally()).incidents


def unusual(found):
    return [one for one in found if one.family == "unusual"]


def finds(detector, site: Site, events: Events, targets: set[str]) -> bool:
    found = incidents(events, site, detector)
    return any(one.direction != "inbound" and targets & set(one.detail.addresses) for one in found)


def site_of(host: str) -> Site:
    """A host on a public address is given its /24 as home."""
    return Site() if Site().networks.holds_text(pl.Series([host]))[0] else Site.of([f"{host}/24"])


def trial(path) -> dict[str, object]:
    first, second = halves(path)
    host = busiest_host(second)
    site = site_of(host)
    detector = trained(first, site)
    changed = {name: planted(second, change, host) for name, change in CHANGES.items()}
    poisoned = trained(planted(first, UPLOAD, host)[0], site)
    # Another host makes the same upload in every hour of the baseline.
    ends = first.conn.select(END_TIME).to_series()
    hourly = np.arange(ends.min(), ends.max(), min(HOUR, (ends.max() - ends.min()) / 5))
    backup = host.rpartition(".")[0] + ".229"
    accustomed = trained(planted(first, UPLOAD, backup, *hourly)[0], site)
    upload = planted(second, UPLOAD, host)
    missed = [name for name, one in changed.items() if not finds(detector, site, *one)]
    return {
        "Input": path.name.partition(".")[0] + "/" * path.is_dir(),
        "Half": time_text(detector.provenance["budget"]["days"] * 24 * HOUR),
        "`unusual` incidents": len(unusual(incidents(second, site, detector))),
        "Changes found": len(CHANGES) - len(missed),
        "With no baseline": sum(finds(None, site, *one) for one in changed.values()),
        "Upload, hidden in the baseline": finds(poisoned, site, *upload),
        "Upload, usual for another host": finds(accustomed, site, *upload),
        "Missed": "; ".join(missed),
    }


if __name__ == "__main__":
    for title, patterns in (("Tuned on", TUNED_ON), ("Held back", HELD_BACK)):
        rows = [trial(path) for one in patterns for path in sorted(public_data().glob(one))]
        print(f"\n{title}\n\n| {' | '.join(rows[0])} |\n{'|---' * len(rows[0])}|")
        for row in rows:
            print(f"| {' | '.join(map(str, row.values()))} |")
