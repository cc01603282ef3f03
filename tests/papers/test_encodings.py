import numpy as np
import polars as pl

from flowmoth.core.schema import Batch, Feature, FeatureSpec
from flowmoth.papers.encodings import encode

SPEC = FeatureSpec((Feature("bytes"), Feature("service", "category")))
TRAIN = Batch(SPEC, pl.DataFrame({"bytes": [10.0, 20, 50, 110], "service": list("bbac")}))
TEST = Batch(SPEC, pl.DataFrame({"bytes": [210.0], "service": ["new"]}))


def test_as_printed_every_column_is_a_number_scaled_by_the_training_range():
    (train, test), categorical = encode([TRAIN, TEST], printed=True)
    np.testing.assert_allclose(train, [[0, 0], [0.1, 0], [0.4, 0.5], [1, 1]])
    assert test.tolist() == [[2, 1.5]]
    assert not categorical.any()


def test_by_default_numbers_are_ranked_and_categories_stay_categories():
    (train,), categorical = encode([TRAIN], printed=False)
    np.testing.assert_allclose(train[:, 0], [0, 1 / 3, 2 / 3, 1])
    assert categorical.tolist() == [False, True]
