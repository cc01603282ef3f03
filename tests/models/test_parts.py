import numpy as np
import polars as pl
import pytest

import flowmoth
from flowmoth.core.schema import ReadOptions
from flowmoth.core.splits import with_ties
from flowmoth.models.partition import hold_out, recurring_rows, training_folds
from flowmoth.simulate.network import simulate_connections
from flowmoth.simulate.zeek import write_zeek
from tests.tables import labelled_table


@pytest.mark.parametrize("seed", range(3))
def test_every_row_is_held_out_once_and_never_beside_a_copy(seed):
    table = labelled_table(300)
    relabelled = table.head(60).with_columns(label=pl.lit("flood"))
    batch = flowmoth.read(pl.concat([table, table, relabelled]))
    folds, split = training_folds(batch, seed), hold_out(batch, seed)
    assert sorted(np.concatenate([held for _, held in folds])) == list(range(len(batch)))
    for sides in [*(map(batch.take, fold) for fold in folds), (split.fit, split.normal)]:
        learnt, held = (set(side.features.rows()) for side in sides)
        assert len(learnt) > len(held) > 10
        assert not learnt & held


def test_a_lone_attack_row_is_learnt_in_every_fold():
    table = labelled_table(100)
    batch = flowmoth.read(pl.concat([table.filter(label="theft")[0], table.filter(label="normal")]))
    assert all(0 in learnt and 0 not in held for learnt, held in training_folds(batch, 0))


def test_traffic_is_cut_into_blocks_of_time_and_every_attack_is_learnt(tmp_path):
    write_zeek(simulate_connections(0, 1.0, hosts=8), tmp_path / "conn.log", labels=True)
    batch = flowmoth.read(tmp_path / "conn.log")
    folds = training_folds(batch, 0)
    for _, held in folds:
        assert np.count_nonzero(np.diff(held) > 1) < 30
    assert set(hold_out(batch, 0).fit.labels) == set(batch.labels)


def test_only_folds_that_keep_copies_together_need_to_know_which_rows_recur():
    table = labelled_table(300)
    rows = pl.concat([table, *[table.filter(label="normal").head(1)] * 30])
    assert recurring_rows(flowmoth.read(rows), 0.01).sum() == 31
    by_host = with_ties(flowmoth.read(rows), ReadOptions(group="service"))
    assert not recurring_rows(by_host, 0.01).any()
    traffic = flowmoth.read(simulate_connections(0, 0.05, hosts=2))
    assert not recurring_rows(traffic.take(np.zeros(50, int)), 0.01).any()
