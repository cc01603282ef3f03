"""Run the detection trials that a results file lacks, then print its tables."""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import polars as pl

from benchmarks.detection.datasets import FILES
from benchmarks.detection.tables import tables
from benchmarks.detection.trials import KNOWN, Trial, run, tasks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="JSON lines; an interrupted run goes on from it")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--data", nargs="+", choices=FILES, default=FILES)
    parser.add_argument("--only", choices=["known", "left-out"])
    parser.add_argument("--jobs", type=int, help="processes; one for each core by default")
    options = parser.parse_args()

    options.results.touch()
    records = [json.loads(line) for line in options.results.read_text().splitlines()]
    done = {Trial(record["data"], record["task"], record["seed"]) for record in records}
    planned = [(data, task) for data in options.data for task in tasks(data)]
    if options.only:
        planned = [each for each in planned if (each[1] == KNOWN) == (options.only == "known")]
    trials = [Trial(*each, seed) for seed in range(options.seeds) for each in planned]
    with (
        ProcessPoolExecutor(options.jobs, mp_context=get_context("spawn")) as pool,
        options.results.open("a") as file,
    ):
        for found in pool.map(run, [trial for trial in trials if trial not in done]):
            print(*map(json.dumps, found), sep="\n", file=file, flush=True)
            records += found
    print(*tables(pl.DataFrame(records, infer_schema_length=None)), sep="\n")


if __name__ == "__main__":
    main()
