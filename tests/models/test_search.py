import numpy as np
import polars as pl
import pytest

import flowmoth
from flowmoth.core.tally import no_progress
from flowmoth.models.fitting import training_rows
from flowmoth.models.partition import training_folds
from flowmoth.models.scorers.neighbors.search import Found, missed_share, side_weights
from flowmoth.models.scorers.neighbors.training import (
    EQUAL,
    MASKED,
    search_weights,
    validated_weights,
)
from flowmoth.optimize.loop import SearchResult


@pytest.fixture(scope="module")
def training():
    """Only the first of twelve columns tells an attack."""
    rng = np.random.default_rng(0)
    values, is_attack = rng.normal(size=(1200, 12)), np.arange(1200) % 4 == 0
    values[:, 0] += 4 * is_attack
    table = pl.DataFrame(values).with_columns(label=np.where(is_attack, "attack", "normal"))
    batch = flowmoth.read(table)
    return training_rows(batch, 0.01).split(*training_folds(batch, 0)[0])


def test_the_swarm_finds_the_one_telling_feature_from_an_even_start(training):
    found = search_weights(training, np.ones(12), 0, None, no_progress)
    assert found.weights.argmax() == 0
    assert found.mask[0]
    assert found.mask.sum() < 12
    record = validated_weights(training, found, 0, None)[1]
    assert record["validation"][record["kept"]] < record["validation"][EQUAL] / 2


def test_a_result_that_fails_on_validation_rows_is_dropped(training):
    misled = np.array([1e-3, *[1.0] * 11])
    run = SearchResult(misled > 0.5, 0.0, np.zeros(1))
    weights, record = validated_weights(
        training, Found(misled > 0.5, misled, [run], [run]), 0, None
    )
    assert record["kept"] == EQUAL
    assert record["validation"][MASKED] > record["validation"][EQUAL]
    assert np.ptp(weights) == 0


def test_a_feature_left_out_still_counts_in_the_distance_to_normal_rows():
    normal, attack = side_weights(np.array([3.0, 1.0, 0.0]))
    assert attack.tolist() == [0.75, 0.25, 0]
    assert normal[2] > 0
    assert normal.sum() == pytest.approx(1)


def test_the_loss_is_the_share_of_attacks_below_the_threshold():
    normal = np.random.default_rng(0).normal(size=2000)
    assert missed_share(normal, np.array([-5.0, 9, 9, 9]), 0.01) == pytest.approx(0.25)
