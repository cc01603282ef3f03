"""Memory of the window features for each connection in the hour, and their CPU time.

python -m benchmarks.windows [ROWS]

Each case runs in a process of its own, on Linux. Connections come at 3,000 a second, from a busy
network's hosts or, the worst case, each between new addresses.
"""

import resource
import sys
import time
from collections.abc import Iterator
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

from flowmoth.core.schema import CONNECTION_SCHEMA
from flowmoth.core.tally import Tally
from flowmoth.features.windows.counter import WindowFeatures
from flowmoth.models.baseline_features import BASELINE_COSTS

RATE, STEP = 3000, 1 << 15
FEATURE_SETS = {"a baseline's": list(BASELINE_COSTS), "all": None}


def connections(count: int, all_new: bool) -> Iterator[pl.DataFrame]:
    """Unless all are new: 20,000 clients, and servers whose popularity follows Zipf's law."""
    rng = np.random.default_rng(0)
    for first in range(0, count, STEP):
        number = np.arange(first, min(first + STEP, count))
        client = number if all_new else rng.integers(20_000, size=len(number))
        server = number if all_new else rng.zipf(1.3, len(number)) % 1_000_000
        rows = pl.DataFrame({"ts": 1e9 + number / RATE, "client": client, "server": server})
        rows = rows.select(
            "ts",
            _address(10, pl.col("client")).alias("id.orig_h"),
            _address(100, pl.col("server")).alias("id.resp_h"),
            pl.Series("id.orig_p", rng.integers(32768, 61000, len(number))),
            (443 + pl.col("server") % 3).alias("id.resp_p"),
            proto=pl.lit("tcp"),
            conn_state=pl.lit("SF"),
            orig_bytes=pl.Series(rng.integers(2000, size=len(number))),
        )
        whole = pl.concat([CONNECTION_SCHEMA.to_frame(), rows], how="diagonal_relaxed")
        yield whole.cast(CONNECTION_SCHEMA)


def _address(network: int, host: pl.Expr) -> pl.Expr:
    return pl.format(f"{network}.{{}}.{{}}.{{}}", host // 65536, host // 256 % 256, host % 256)


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def measure(count: int, all_new: bool, names: list[str] | None) -> tuple[float, float]:
    """Bytes for each connection held, and microseconds for each one counted."""
    for warm_up in connections(3 * STEP, all_new):
        WindowFeatures(Tally(), names=names).push(warm_up)
    windows, before, seconds = WindowFeatures(Tally(), names=names), _resident_bytes(), 0.0
    for rows in connections(count, all_new):
        start = time.process_time()
        windows.push(rows)
        seconds += time.process_time() - start
    return (_resident_bytes() - before) / min(count, 3600 * RATE), 1e6 * seconds / count


def main(count: int = 12_000_000) -> None:
    print("| Features | Addresses | Bytes a connection | Microseconds |\n|---|---|---|---|")
    for title, names in FEATURE_SETS.items():
        for all_new in (False, True):
            with get_context("spawn").Pool(1) as pool:
                size, cost = pool.apply(measure, (count, all_new, names))
            addresses = "all new" if all_new else "a busy network"
            print(f"| {title} | {addresses} | {size:.0f} | {cost:.2f} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
