import numpy as np
import polars as pl

from flowmoth.core.schema import Feature, FeatureSpec
from flowmoth.core.splits import Ties
from flowmoth.selection.study.rows import Dataset


def test_held_out_rows_have_no_part_in_the_scaling():
    features = pl.DataFrame({"size": [0.0, 5.0, 10.0, 1000.0]})
    folds = np.array([1, 1, 1, 0])
    data = Dataset(FeatureSpec((Feature("size"),)), features, folds, Ties(), folds, np.arange(4))
    visible, held_out = data.split(0, "minmax")
    assert (visible.values.ravel().tolist(), held_out.values.item()) == ([0, 0.5, 1], 100)
