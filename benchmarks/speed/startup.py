"""How long the program takes from start to exit: help, a small capture, and a table to JSON lines.

Each figure is the shortest wall time of several runs of the whole command in a new process, after
one run that fills the compiler's cache; a first run has an empty cache. The captures are `synscan`
(2,011 packets) and `wikipedia` (136 packets, with DNS and HTTP). The table is
NSL-KDD's test file 20 times over, uncompressed, judged by a neighbour model that was trained on
the whole training file; about half of its rows are alerts, each with its reasons.
"""

import lzma
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from benchmarks.harness import Measurement, public_data, run_flowmoth

COPIES = 20


def _shortest(*arguments: object, repeats: int = 5) -> float:
    run_flowmoth(arguments)
    return min(run_flowmoth(arguments)[0] for _ in range(repeats))


def _first(*arguments: object) -> float:
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
        return run_flowmoth(arguments)[0]


def measure() -> Iterator[Measurement]:
    # An installed package has its bytecode, and a checkout gets it on the first run.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    data = public_data()
    yield Measurement("`flowmoth --help`", f"{_shortest('--help'):.2f} s")
    for name in ("scans/synscan.pcapng", "pairs/wikipedia.pcap"):
        capture = data / "captures" / name
        yield Measurement(f"`detect` on `{capture.stem}`", f"{_shortest('detect', capture):.2f} s")
        yield Measurement("The same, as the first run", f"{_first('detect', capture):.1f} s")
    with tempfile.TemporaryDirectory() as folder:
        model, table = Path(folder, "nsl.model"), Path(folder, "rows.txt")
        rows = lzma.decompress((data / "nsl-kdd" / "KDDTest+.txt.xz").read_bytes()) * COPIES
        table.write_bytes(rows)
        training = data / "nsl-kdd" / "KDDTrain+.txt.xz"
        run_flowmoth(["train", training, "--scorer", "neighbors", "-o", model])
        seconds = _shortest("detect", table, "--model", model, "--format", "json", repeats=2)
    count = rows.count(b"\n")
    yield Measurement(f"`detect`, {count:,} rows to JSON lines", f"{count / seconds:,.0f} rows/s")
