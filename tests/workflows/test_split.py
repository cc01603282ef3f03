import polars as pl
import pytest

import flowmoth
from flowmoth.core.tally import Tally
from flowmoth.errors import FlowmothError
from flowmoth.simulate.network import simulate_connections
from tests.tables import labelled_table

PLAIN = labelled_table(1000)
TIMED = PLAIN.with_columns(
    timestamp=1_700_000_000 + 60 * (pl.int_range(1000) // 3),
    src_ip=pl.format("10.0.0.{}", pl.int_range(1000) // 45),
).sample(fraction=1, shuffle=True, seed=0)


@pytest.fixture
def split(tmp_path):
    def sides(rows, **options):
        paths = tmp_path / "train.csv", tmp_path / "test.csv"
        result = flowmoth.split(rows, *paths, **options)
        train, test = map(pl.read_csv, paths)
        assert (result.train_rows, result.test_rows) == (len(train), len(test))
        assert result.families["theft"]["test"] == len(test.filter(label="theft"))
        return train, test

    return sides


def test_every_row_goes_whole_to_one_side_with_its_copies(split):
    rows = pl.concat([PLAIN, PLAIN.head(300)]).with_columns(id=pl.int_range(1300))
    train, test = split(rows, test_share=0.2)
    assert pl.concat([train, test]).sort("id").equals(rows)
    assert test["id"].is_sorted()
    assert set(train["noise", "more_noise"].rows()).isdisjoint(test["noise", "more_noise"].rows())
    for label, count in rows["label"].value_counts().rows():
        assert len(test.filter(label=label)) == pytest.approx(0.2 * count, abs=2)
    assert not split(rows, test_share=0.2, seed=1)[1].equals(test)


def test_much_repeated_normal_rows_go_to_training_and_repeated_attacks_to_both(split):
    common = pl.concat([PLAIN.filter(label=label).head(6) for label in ("normal", "flood")])
    train, test = split(pl.concat([PLAIN, *[common] * 50]))
    assert len(train) + len(test) == len(PLAIN) + 600
    assert set(test.join(common, on="noise")["label"]) == {"flood"}
    rarer = len(PLAIN.filter(label="normal"))
    assert len(test.filter(label="normal")) == pytest.approx(0.3 * rarer, rel=0.15)


def test_a_test_file_keeps_normal_rows_when_all_are_much_repeated(split):
    normal = PLAIN.filter(label="normal").head(10)
    _, test = split(pl.concat([PLAIN.filter(pl.col("label") != "normal"), *[normal] * 50]))
    assert len(test.filter(label="normal")) == 150


def test_groups_and_minutes_stay_on_one_side(split):
    for column, options in (("src_ip", {"group": "src_ip"}), ("timestamp", {})):
        train, test = split(TIMED, **options)
        assert set(train[column]).isdisjoint(test[column])
        assert 200 < len(test) < 400


def test_forward_tests_on_the_future(split):
    train, test = split(TIMED, forward=True)
    assert train["timestamp"].max() < test["timestamp"].min()
    assert (len(train), len(test)) == (699, 301)
    tally = Tally()
    earlier, later = split(TIMED, forward=True, group="src_ip", time="timestamp", tally=tally)
    assert earlier.equals(train)
    assert later.equals(test.filter(~pl.col("src_ip").is_in(set(train["src_ip"]))))
    assert tally.total("skipped") == 21


def test_leaving_a_family_out_changes_only_the_training_file(split):
    train, test = split(PLAIN)
    without, same = split(PLAIN, leave_out="Theft")
    assert without.equals(train.filter(pl.col("label") != "theft"))
    assert same.equals(test)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_the_files_are_read_as_their_source_is(tmp_path, ending):
    rows = PLAIN.with_columns(pl.col("service").replace("dns", "-"), pl.col("noise").round(3))
    rows = rows.with_columns(pl.col("label").replace({"flood": "=1+1", "theft": "-1"})).rename(
        {"sent": "@sent"}
    )
    rows.write_csv(tmp_path / "all.csv", separator=";", decimal_comma=True)
    paths = [tmp_path / f"{name}.{ending}" for name in ("train", "test")]
    flowmoth.split(tmp_path / "all.csv", *paths)
    whole, parts = (
        batch.features.with_columns(batch.labels).sort(pl.all())
        for batch in (flowmoth.read(tmp_path / "all.csv"), flowmoth.read(paths))
    )
    assert parts.columns == whole.columns
    assert parts.equals(whole)
    if ending == "csv":
        cells = paths[0].read_text().replace("\n", ",").split(",")
        assert not [cell for cell in cells if cell.startswith(("=", "@"))]


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (PLAIN, {"forward": True}, "--forward needs the rows' times"),
        (PLAIN, {"leave_out": ["thfet"]}, "the families are flood, theft"),
        (PLAIN, {"leave_out": ["normal"]}, "matches no attack"),
        (PLAIN, {"test_share": 30}, "between 0.01 and 0.99"),
        (PLAIN, {"group": "logins"}, "no row is left for the test file"),
        (PLAIN.drop("label"), {}, "--label"),
        (simulate_connections(0, 0.05, (), hosts=1), {}, "train on the earlier logs"),
    ],
)
def test_a_split_that_cannot_be_made_writes_nothing(split, tmp_path, rows, options, cause):
    with pytest.raises(FlowmothError, match=cause):
        split(rows, **options)
    assert not list(tmp_path.iterdir())
