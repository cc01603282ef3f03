from itertools import product

import numpy as np
import pytest

from flowmoth.optimize.registry import OPTIMIZER_NAMES
from flowmoth.selection.consensus import finalists
from flowmoth.selection.front import Front
from flowmoth.selection.subsets import search_subsets, select_greedily

EFFORT = {"population_size": 20, "n_generations": 20, "seed": 0}


def decoy(masks, cutoffs=None):
    """Feature 0 is the best alone, but 1 and 2 together make it needless."""
    return np.where(masks[:, 1] * masks[:, 2], 0.1, 0.5 - 0.2 * masks[:, 0] - 0.1 * masks[:, 1])


def places(mask):
    return np.flatnonzero(mask).tolist()


def test_pruning_drops_the_feature_that_greedy_selection_is_stuck_with():
    greedy = select_greedily(Front(decoy, 30, 0.01), np.zeros(30, bool), np.arange(30), None)
    curve = search_subsets(front := Front(decoy, 30, 0.01), "pmfo", **EFFORT)
    assert (places(greedy), places(front.choice())) == ([0, 1, 2], [1, 2])
    (single, _), (pair, loss) = front.points()
    assert (single.sum(), places(pair), loss) == (1, [1, 2], pytest.approx(0.1))
    assert len(curve) == 20
    assert (np.diff(curve) <= 0).all()


@pytest.mark.parametrize("optimizer", OPTIMIZER_NAMES)
def test_the_budget_and_the_limit_hold_for_every_mask(optimizer):
    asked = []

    def more_is_better(masks, cutoffs):
        asked.extend(masks[:, :30].sum(axis=1))
        return 1 / masks[:, :30].sum(axis=1)

    front = Front(more_is_better, 30, 0.01)
    search_subsets(front, optimizer, max_features=4, extra_bits=3, **EFFORT)
    assert (min(asked), max(asked)) == (1, 4)
    assert 200 < len(asked) <= 400


def test_all_features_stay_where_each_helps():
    front = Front(lambda masks, _: 1 - masks.mean(axis=1), 60, 0.01)
    search_subsets(front, "pmfo", **EFFORT)
    assert front.choice().all()


def test_cutoffs_change_neither_the_front_nor_the_choice():
    table = np.random.default_rng(0).random(256) / 10

    def exact(masks, cutoffs):
        return table[(masks @ 2 ** np.arange(8)).astype(int)] + 0.5 / masks.sum(axis=1)

    def cut(masks, cutoffs):
        return np.where(exact(masks, cutoffs) > cutoffs, np.inf, exact(masks, cutoffs))

    whole, filled, challenged = Front(exact, 8, 0.2), Front(cut, 8, 0.2), Front(cut, 8, 0.2)
    for mask in list(product([0, 1], repeat=8))[1:]:
        whole.judge([mask])
        filled.judge([mask], -np.inf)
        challenged.challenge(np.array(mask))
    np.testing.assert_equal(filled.points(), whole.points())
    assert places(challenged.choice()) == places(whole.choice())


def test_a_feature_that_gains_next_to_nothing_is_left_out():
    for penalty, size in ((0.01, 1), (0, 2)):
        front = Front(lambda masks, _: 0.5 - 0.002 * masks.sum(axis=1), 100, penalty)
        front.judge(np.tri(2, 100))
        assert front.choice().sum() == size


def test_the_final_offers_the_vote_and_each_runs_own_subset():
    masks = np.array([[1, 0, 1, 0], [0, 1, 0, 1], [1, 0, 0, 1]], bool)
    offered = [places(mask) for mask in finalists(masks, [np.array([0, 0, 1, 0], bool)])]
    assert offered[0] == [0, 3]
    assert all(subset in offered for subset in ([0, 2], [1, 3], [2]))
    assert len(offered) == len(set(map(tuple, offered)))
