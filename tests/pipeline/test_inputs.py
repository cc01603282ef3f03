import os
import sys
import threading

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import flowmoth
from flowmoth.core.schema import Feature, FeatureSpec, ReadOptions
from flowmoth.errors import InputError
from flowmoth.pipeline.inputs import open_inputs
from flowmoth.simulate.network import simulate_connections
from tests.io.logs.samples import zeek_tsv


@pytest.fixture
def log(tmp_path):
    (tmp_path / "conn.log").write_text(zeek_tsv())
    return tmp_path / "conn.log"


@pytest.fixture
def piped(monkeypatch):
    out, into = os.pipe()
    os.write(into, zeek_tsv().encode())
    os.close(into)
    with os.fdopen(out) as reader:
        monkeypatch.setattr(sys, "stdin", reader)
        yield "-"


def test_traffic_comes_in_order_of_its_end_with_its_records(log):
    batch = flowmoth.read(log)
    assert batch.spec.kind == "traffic"
    assert batch.context["uid"].to_list() == ["Cb", "Ca", "Cc"]
    assert batch.clock == 1700000035.0
    assert batch.labels is None


@pytest.mark.parametrize("live", [False, True])
def test_a_pipe_is_live_only_for_a_caller_who_asks(log, piped, live):
    source = open_inputs(piped, stop=threading.Event(), live_pipe=live)
    assert source.live == live
    rows = pl.concat(events.conn for events in source.events())
    assert_frame_equal(rows, flowmoth.read(log).context, check_row_order=False)


def test_a_file_as_standard_input_is_not_live(log, monkeypatch):
    with log.open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        source = open_inputs("-", live_pipe=True)
        assert not source.live
        assert sum(map(len, source.batches())) == 3


def test_a_pipe_beside_files_is_merged_with_them(log, piped):
    log.write_text(zeek_tsv().replace("1700000", "1700001"))
    source = open_inputs([log, piped], live_pipe=True)
    assert next(source.batches()).context["uid"].to_list() == ["Cb", "Ca", "Cc"] * 2


@pytest.mark.parametrize("convert", [pl.DataFrame, pl.DataFrame.to_pandas])
def test_a_data_frame_with_zeeks_names_is_traffic(log, convert):
    batch = flowmoth.read(log)
    again = flowmoth.read(convert(batch.context.reverse()))
    assert_frame_equal(again.context, batch.context, check_exact=True)
    assert_frame_equal(again.features, batch.features)


def test_a_zeek_log_without_its_header_is_no_table(log):
    log.write_text("1700000010.250000\tCHhAvVGS1DHFjwGM9\t10.0.0.1\t40000\n")
    with pytest.raises(InputError, match="Zeek log without its header"):
        flowmoth.read(log)


def test_a_model_of_the_other_kind_is_refused(log, tmp_path):
    kdd = FeatureSpec((Feature("duration"), Feature("num_failed_logins")))
    with pytest.raises(InputError, match=r"trained on a table.*lacks 1 .*: num_failed_logins"):
        open_inputs(log, ReadOptions(spec=kdd))
    (table := tmp_path / "table.csv").write_text("duration,label\n1,normal\n")
    with pytest.raises(InputError, match="trained on captures or connection logs"):
        open_inputs(table, ReadOptions(spec=flowmoth.read(log).spec))


def test_traffic_keeps_the_features_that_a_model_does_not_use(log):
    spec = flowmoth.read(log).spec
    batch = next(open_inputs(log, ReadOptions(spec=spec.keep(["duration"]))).batches())
    assert batch.features.columns == spec.names


def test_features_can_be_dropped_by_name(log):
    kept = flowmoth.read(flowmoth.read(log, drop="Duration"), drop=["service"])
    assert set(flowmoth.read(log).spec.names) - set(kept.features.columns) == {
        "duration",
        "service",
    }
    with pytest.raises(InputError, match="cannot drop 'colour'"):
        flowmoth.read(log, drop="colour")


@pytest.mark.parametrize("given", [[], 7, [None]])
def test_what_is_no_input_is_refused(given):
    with pytest.raises(InputError, match="give a path"):
        flowmoth.read(given)


def test_every_kind_of_frame_gives_the_same_features():
    columns = {
        "wait": np.array([1500, 250], "timedelta64[ms]"),
        "share": np.array([0.1, 0.7], np.float32),
        "*": [3, 4],
    }
    expected = {"wait": [1.5, 0.25], "share": [0.1, 0.7], "(*)": [3, 4]}
    for frame in (pd.DataFrame(columns), pl.DataFrame(columns), pl.LazyFrame(columns)):
        assert flowmoth.read(frame).features.to_dict(as_series=False) == expected


def test_a_pandas_log_may_have_its_times_as_the_index(log):
    expected = flowmoth.read(log)
    frame = pd.DataFrame(expected.context.to_dict(as_series=False))
    frame["ts"] = pd.to_datetime(frame["ts"], unit="s")
    frame["duration"] = pd.to_timedelta(frame["duration"], unit="s")
    assert_frame_equal(flowmoth.read(frame.set_index("ts")).context, expected.context)


@pytest.mark.parametrize(
    ("labels", "families"),
    [(["ok", "dos", None], ["normal", "dos", None]), (["ok", "0", "dos"], ["normal", "0", "dos"])],
)
def test_normal_labels_apply_to_a_batch_that_was_read_without_them(labels, families):
    batch = flowmoth.read(pl.DataFrame({"size": [5, 1, 3], "label": labels}))
    assert flowmoth.read(batch, normal_labels=["ok"]).families.to_list() == families


def test_bytes_and_quoted_text_are_read_as_the_text(tmp_path):
    columns = {"service": [b"http", b"dns"], "size": [5, 3], "label": [b"normal.", b"smurf."]}
    pd.DataFrame(columns).to_csv(printed := tmp_path / "printed.csv", index=False)
    (weka := tmp_path / "weka.csv").write_text(
        "'service','size','label'\n'http',5,'normal'\n'dns',3,'smurf'\n"
    )
    for given in (pd.DataFrame(columns), pl.DataFrame(columns), printed, weka):
        batch = flowmoth.read(given)
        assert batch.features.to_dict(as_series=False) == {
            "service": ["http", "dns"],
            "size": [5, 3],
        }
        assert batch.families.to_list() == ["normal", "smurf"]


def test_only_the_window_features_that_are_asked_for_are_counted():
    connections = simulate_connections(0, 0.1, [], hosts=2)
    options = ReadOptions(drop=["failed"], counted=("failed", "pair_bytes_hour"))
    (batch,) = open_inputs(connections, options).batches()
    assert batch.features.equals(flowmoth.read(connections).features.select("pair_bytes_hour"))
