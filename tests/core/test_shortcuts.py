import numpy as np
import polars as pl
import pytest

from flowmoth.core.shortcuts import Shortcut, best_single_test


def sides(normal, attacks):
    noise = np.random.default_rng(0).random((2, 400))
    return (
        pl.DataFrame({"noise": own, "empty": [None] * 400, "x": np.repeat(values, 100).tolist()})
        for own, values in zip(noise, (normal, attacks), strict=True)
    )


@pytest.mark.parametrize(
    ("normal", "attacks", "found"),
    [
        ([1, 2, 3, 9], [7, 8, 9, 9], (">", 3, 1, 0.25)),
        ([5, 6, 7, None], [1, 2, 3, None], ("<", 5, 0.75, 0)),
        (["a", "b", "c", "d"], ["e", "e", "e", "a"], ("==", "e", 0.75, 0)),
        (["a", "a", "a", None], ["b", "c", "d", "e"], ("!=", "a", 1, 0)),
    ],
)
def test_the_best_test_is_found(normal, attacks, found):
    assert best_single_test(*sides(normal, attacks)) == Shortcut("x", *found)


def test_the_luckiest_of_many_features_is_judged_on_other_rows():
    normal, attacks = map(pl.DataFrame, np.random.default_rng(0).random((2, 100, 300)))
    assert abs(best_single_test(normal, attacks).separation) < 0.2
    assert best_single_test(normal, attacks.head(99)) is None
