from typing import get_args

import numpy as np
import polars as pl
import pytest

from flowmoth.core.schema import Feature, FeatureSpec
from flowmoth.features.encoding import UNSEEN, Encoder, NumberScale, Scaling

HEAVY_TAILED = np.random.default_rng(0).lognormal(5, 3, 2000)


@pytest.mark.parametrize("scaling", get_args(Scaling))
def test_a_scale_rises_from_0_to_1_and_runs_on_past_the_training_range(scaling):
    scale = NumberScale.fit(HEAVY_TAILED, scaling)
    inside = scale.apply(np.sort(HEAVY_TAILED))
    assert (inside[0], inside[-1]) == pytest.approx((0, 1))
    assert (np.diff(inside) > 0).all()
    below, above = scale.apply(np.array([-1e9, 1e27]))
    assert below < 0 < 1 < above


def test_ranks_spread_what_minmax_crowds():
    ranks, minmax = (
        NumberScale.fit(HEAVY_TAILED, s).apply(HEAVY_TAILED) for s in ("rank", "minmax")
    )
    assert np.median(ranks) == pytest.approx(0.5, abs=0.01)
    assert np.median(minmax) < 0.001


def test_a_change_in_a_constant_column_is_a_distance():
    usual, changed = NumberScale.fit(np.zeros(9), "blend").apply(np.array([0.0, 1.0]))
    assert changed - usual > 0.5


def test_gaps_and_unseen_categories_are_encoded_from_training_rows_alone():
    spec = FeatureSpec((Feature("n"), Feature("kind", "category")))
    encoder = Encoder.fit(pl.DataFrame({"n": [1.0, 2, 3], "kind": ["b", "a", "a"]}), spec)
    odd = pl.DataFrame({"n": [None, np.inf, -np.inf], "kind": ["a", "b", "new"]})
    assert encoder.transform(odd).tolist() == [[0.5, 0], [1, 1], [0, UNSEEN]]
