"""Reading logs: parsed, checked, cleared of copies, and interleaved by time or sorted.

The logs hold a simulated office of 1,000 desks under attack, in the order in which Zeek would write
them, and are in the page cache. Each figure is the best CPU time of three runs, of which the first
may compile. The peer is `pandas.read_csv`, which only parses the connections' TSV file.
"""

import gzip
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks.harness import Measurement, best_time, parsed_by_pandas
from flowmoth.pipeline.inputs import open_inputs
from flowmoth.simulate.network import simulate_pieces
from flowmoth.simulate.zeek import write_zeek

_ROWS_A_SMALL_FILE = 500
_NAME = pl.format("host{}.example.org", pl.col("uid").hash() % 5000)
_NAMING_FIELDS = {
    "dns": {"query": _NAME, "qtype_name": "A", "rcode_name": "NOERROR", "answers": "192.0.2.1"},
    "ssl": {"server_name": _NAME},
    "http": {"method": "GET", "host": _NAME, "uri": "/a/b", "user_agent": "Mozilla/5.0 (X11)"},
}


def measure(connections: int = 1_000_000) -> Iterator[Measurement]:
    cpu_time = partial(best_time, clock=time.process_time)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tsv, json, names = folder / "conn.log", folder / "conn.json", folder / "names"
        write_zeek(simulate_pieces(0, connections), tsv)
        write_zeek(simulate_pieces(0, connections), json, format="json")
        _write_names(pl.concat(simulate_pieces(0, connections)), names)
        _rotate(tsv, folder / "rotated")
        peer = cpu_time(partial(parsed_by_pandas, tsv))
        for work, read in {
            "Zeek TSV": partial(_records, tsv),
            "Zeek JSON": partial(_records, json),
            "Zeek's dns, ssl and http logs": partial(_records, names),
            f"Zeek TSV in gzip files of {_ROWS_A_SMALL_FILE}": partial(
                _records, folder / "rotated"
            ),
            "Zeek TSV, sorted": partial(_records, tsv, exact_order=True),
            "Zeek TSV to window features": partial(_features, tsv),
        }.items():
            seconds = cpu_time(partial(_checked, read, connections))
            yield Measurement(
                f"{work}, {connections:,} records",
                f"{connections / seconds:,.0f} records a CPU second",
                f"pandas: {connections / peer:,.0f}",
                peer / seconds,
            )


def _checked(read: partial[int], expected: int) -> None:
    assert read() == expected


def _records(path: Path, exact_order: bool = False) -> int:
    return sum(map(len, open_inputs(path, exact_order=exact_order).events()))


def _features(path: Path) -> int:
    return sum(map(len, open_inputs(path).batches()))


def _write_names(connections: pl.DataFrame, folder: Path) -> None:
    """A record for each connection, in turn in each log."""
    folder.mkdir()
    for turn, (log, fields) in enumerate(_NAMING_FIELDS.items()):
        values = {name: pl.lit(it) if isinstance(it, str) else it for name, it in fields.items()}
        rows = connections.gather_every(len(_NAMING_FIELDS), turn).sort("ts")
        text = rows.select("ts", "uid", r"^id\..*$", **values).write_csv(separator="\t")
        (folder / f"{log}.log").write_text(f"#path\t{log}\n#fields\t{text}")


def _rotate(log: Path, folder: Path) -> None:
    folder.mkdir()
    lines = log.read_bytes().splitlines(keepends=True)
    records = [line for line in lines if not line.startswith(b"#")]
    header = lines[: lines.index(records[0])]
    for first in range(0, len(records), _ROWS_A_SMALL_FILE):
        text = b"".join(header + records[first : first + _ROWS_A_SMALL_FILE])
        (folder / f"conn.{first:09}.log.gz").write_bytes(gzip.compress(text, 1))
