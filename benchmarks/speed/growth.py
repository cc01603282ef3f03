"""`train` and `detect` at a usual size and at ten times that: whole commands, one run each.

The table is KDD Cup 99's 10% file, once and ten times over. The logs are simulated, with
labels; `incidents` measures `detect` on logs.
"""

import gzip
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Measurement, public_data, run_flowmoth
from flowmoth.simulate.network import simulate_pieces
from flowmoth.simulate.zeek import write_zeek

CONNECTIONS = 1_000_000


def _timed(work: str, *arguments: object) -> Measurement:
    seconds, megabytes = run_flowmoth(arguments)
    return Measurement(work, f"{seconds:.1f} s, {megabytes:,.0f} MB")


def measure() -> Iterator[Measurement]:
    data = public_data()
    with tempfile.TemporaryDirectory() as folder:
        model, file = Path(folder, "model"), Path(folder, "input")
        nsl_kdd = data / "nsl-kdd" / "KDDTrain+.txt.xz"
        run_flowmoth(["train", nsl_kdd, "-o", model])  # This one compiles.
        yield _timed("`train`, KDDTrain+", "train", nsl_kdd, "-o", model)

        rows = gzip.decompress((data / "kdd99" / "kddcup.data_10_percent.gz").read_bytes())
        for copies in (1, 10):
            file.write_bytes(rows * copies)
            size = f"{copies * len(rows.splitlines()):,} table rows"
            yield _timed(f"`train`, {size}", "train", file, "-o", model)
            yield _timed(f"`detect`, {size}", "detect", file, "--model", model, "--format", "json")

        for count in (CONNECTIONS, 10 * CONNECTIONS):
            write_zeek(simulate_pieces(0, count), file, labels=True)
            size, train = f"{count:,} connections", ("train", file, "-o", model)
            yield _timed(f"`train`, {size}", *train)
            yield _timed(f"`train --assume-normal`, {size}", *train, "--assume-normal")
