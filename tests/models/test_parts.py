import polars as pl
import pytest

import flowmoth
from flowmoth.models.partition import split_labelled
from flowmoth.simulate.network import simulate_connections
from flowmoth.simulate.zeek import write_zeek
from tests.tables import labelled_table


@pytest.mark.parametrize("seed", range(3))
def test_no_copy_of_a_row_is_in_two_parts(seed):
    table = labelled_table(300)
    relabelled = table.head(60).with_columns(label=pl.lit("flood"))
    parts = split_labelled(flowmoth.read(pl.concat([table, table, relabelled])), seed)
    fit, validation, calibration = (set(part.features.rows()) for part in vars(parts).values())
    assert min(map(len, (fit, validation, calibration))) > 10
    assert len(fit | validation | calibration) == len(fit) + len(validation) + len(calibration)
    assert set(parts.calibration.families) == {"normal"}


def test_traffic_is_cut_into_a_few_blocks_of_time_and_every_attack_is_learnt(tmp_path):
    write_zeek(simulate_connections(0, 1.0, hosts=8), tmp_path / "conn.log", labels=True)
    batch = flowmoth.read(tmp_path / "conn.log")
    parts = split_labelled(batch, 0)
    normal = batch.context.filter(family="normal")
    held_out = normal["uid"].is_in(parts.calibration.context["uid"].to_list())
    assert 0.1 < held_out.mean() <= 0.21
    assert held_out.rle().len() <= 20
    assert set(parts.fit.labels) == set(batch.labels)
