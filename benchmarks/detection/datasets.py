"""The labelled sets, each as training rows and test rows that share no copy of a row."""

from dataclasses import replace
from functools import cache

import numpy as np

import flowmoth
from benchmarks.harness import public_data
from flowmoth.core.sampling import bounded_sample
from flowmoth.core.schema import Batch
from flowmoth.core.splits import Ties, duplicate_groups, row_fingerprints, split_rows
from flowmoth.core.tally import Tally
from flowmoth.pipeline.labels import labelled_rows

_DAY = "connections/labelled/ctu-normal-{}.conn.log.labeled.gz"

# Training files, then test files. With none, a fixed 30% of the rows is the test.
FILES: dict[str, tuple[list[str], list[str]]] = {
    "NSL-KDD": (["nsl-kdd/KDDTrain+.txt.xz"], ["nsl-kdd/KDDTest+.txt.xz"]),
    "KDD Cup 99": (["kdd99/kddcup.data_10_percent.gz"], ["kdd99/corrected.gz"]),
    "UNSW-NB15": (["unsw-nb15/UNSW_NB15_testing-set.csv.xz"], []),
    "CIC-IDS2017": (["cic-ids/cicids2017_ml_sample_10class.csv.xz"], []),
    "CIC-IDS2017 relabelled": (["cic-ids/cicids2017_improved_sample_16class.csv.xz"], []),
    "NF-UNSW": (["netflow/NF-UNSW-NB15-v2_sample.parquet"], []),
    "Zeek logs": ([_DAY.format("40-day1"), _DAY.format("42-prevday")], [_DAY.format("42-day2")]),
}


def read(files: list[str]) -> Batch:
    return labelled_rows(flowmoth.read([public_data() / file for file in files]), Tally())


@cache
def load(name: str) -> tuple[Batch, Batch]:
    """Training and test rows. The cut is the same for every seed, so that settings chosen on the
    training side have never seen a test row.
    """
    training_files, test_files = FILES[name]
    training = read(training_files)
    if not test_files:
        labels = training.labels.rank("dense").to_numpy()
        kept, held = split_rows(labels, (0.7, 0.3), 0, Ties(duplicate_groups(training.features)))
        # The test rows come from all times, so training need not keep blocks of time whole.
        training = replace(training, context=None)
        return training.take(kept), training.take(held)
    test = read(test_files)
    copies = np.isin(row_fingerprints(test.features), row_fingerprints(training.features))
    return bounded_sample([training], seed=0).batch, test.take(~copies)
