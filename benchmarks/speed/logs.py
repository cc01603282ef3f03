"""Connection logs to sorted connections, and on to their window features.

The logs hold a simulated office of 1,000 desks under attack, in the order in which Zeek would write
them, and are in the page cache. Each figure is the best wall time of three runs after a small one
that compiles the kernels. The peer is pandas, which only reads the same TSV file and sorts it by
end time.
"""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.harness import Measurement, best_time
from flowmoth.core.schema import ReadOptions
from flowmoth.core.tally import Tally
from flowmoth.io.sources import Source
from flowmoth.io.traffic import read_traffic
from flowmoth.pipeline.inputs import open_inputs
from flowmoth.simulate.network import simulate_pieces
from flowmoth.simulate.zeek import write_zeek


def measure(connections: int = 1_000_000) -> Iterator[Measurement]:
    def rate(seconds: float) -> str:
        return f"{connections / seconds:,.0f} connections/s"

    with tempfile.TemporaryDirectory() as folder:
        small, tsv, json = (Path(folder, name) for name in ("small.log", "conn.log", "conn.json"))
        write_zeek(simulate_pieces(0, 1000, hosts=10), small)
        write_zeek(simulate_pieces(0, connections), tsv)
        write_zeek(simulate_pieces(0, connections), json, format="json")
        _features(small, 1000)

        ours = best_time(partial(_sorted, tsv, connections))
        peer = best_time(partial(_sorted_by_pandas, tsv))
        work = f"{connections:,} connections"
        yield Measurement(
            f"Zeek TSV, {work}, read and sorted", rate(ours), f"pandas: {rate(peer)}", peer / ours
        )
        for name, path in (("TSV", tsv), ("JSON", json)):
            seconds = best_time(partial(_features, path, connections))
            yield Measurement(f"Zeek {name}, {work}, to window features", rate(seconds))


def _sorted(path: Path, expected: int) -> None:
    traffic = read_traffic([Source(path)], ReadOptions(), Tally())
    assert sum(len(events) for events in traffic) == expected


def _features(path: Path, expected: int) -> None:
    assert sum(map(len, open_inputs(path).batches())) == expected


def _sorted_by_pandas(path: Path) -> pd.DataFrame:
    with path.open() as file:
        names = next(line for line in file if line.startswith("#fields")).split()[1:]
    rows = pd.read_csv(path, sep="\t", names=names, comment="#", na_values="-")
    return rows.iloc[(rows["ts"] + rows["duration"].fillna(0)).argsort(kind="stable")]
