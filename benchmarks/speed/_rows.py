"""Public rows as one matrix that flowmoth and every peer can read alike."""

import numpy as np
import polars as pl

import flowmoth
from benchmarks.harness import public_data
from flowmoth.core.schema import NORMAL

FILES = {
    "NSL-KDD": "nsl-kdd/KDDTrain+.txt.xz",
    "KDD Cup 99": "kdd99/corrected.gz",
    "UNSW-NB15": "unsw-nb15/UNSW_NB15_testing-set.csv.xz",
}


def shuffled_rows(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Rows scaled to 0 to 1 as in the PMFO paper, and 1 for an attack.

    The peers know no categories, and one column for each value would treble their work. So a
    category becomes its rank, for flowmoth too.
    """
    batch = flowmoth.read([public_data() / FILES[name]])
    features, attacks = batch.features, batch.families != NORMAL
    rows = features.with_columns(pl.col(pl.String).rank("dense")).cast(pl.Float64).to_numpy()
    rows = (rows - rows.min(axis=0)) / np.maximum(np.ptp(rows, axis=0), 1e-30)
    order = np.random.default_rng(0).permutation(len(rows))
    return np.ascontiguousarray(rows[order], np.float32), attacks.to_numpy()[order].astype(int)
