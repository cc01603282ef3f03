"""The PMFO paper's experiments at their tiny scale, on made-up files whose answer is known."""

import gzip
import pickle
from concurrent.futures import Executor

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from flowmoth.core.parallel import runs_on
from flowmoth.errors import InputError
from flowmoth.papers import combination, function_search, kdd, published, uci, weight_search
from flowmoth.papers.datasets import KDD_CORRECTED, DataFolder
from flowmoth.papers.experiment import Settings
from flowmoth.papers.figures import draw
from flowmoth.papers.output import table_to_dict
from flowmoth.papers.presets import Method


def kdd_lines(count):
    """Noise, but for feature 23, which is higher in attacks, and feature 20, which is constant."""
    rng = np.random.default_rng(0)
    for attack in rng.random(count) < 0.5:
        cells = rng.random(41).round(3).tolist()
        cells[1:4] = rng.choice(["tcp", "udp"]), rng.choice(["http", "smtp", "ftp"]), "SF"
        cells[19], cells[22] = 0, cells[22] + 2 * attack
        yield ",".join([*map(str, cells), "smurf." if attack else "normal."]) + "\n"


def uci_lines(n_features, has_id):
    """Sorted by class, which the third feature gives away."""
    rng = np.random.default_rng(1)
    for row in range(90):
        cells = rng.random(n_features)
        cells[2] = row // 30 + cells[2] / 10
        yield ",".join(map(str, [row + 1] * has_id + [*cells.round(3), row // 30])) + "\n"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    (folder / "corrected.gz").write_bytes(gzip.compress("".join(kdd_lines(900)).encode()))
    (folder / "iris.data").write_text("".join(uci_lines(4, has_id=False)))
    (folder / "glass.data").write_text(
        "".join(uci_lines(9, has_id=True)) + "91" + ",?" * 9 + ",1\n"
    )
    return DataFolder(folder)


def tables_of(module, data, tmp_path=None, **settings):
    result = module.EXPERIMENT.run(Settings("tiny", data, **{"n_jobs": 1, **settings}))
    for figure in result.figures[:1] if tmp_path else ():
        draw(figure, tmp_path / "figure.svg")
        assert figure.title in (tmp_path / "figure.svg").read_text()
    return {table.title: table_to_dict(table)["rows"] for table in result.tables}


def test_the_papers_score_is_a_weighted_knn_and_is_what_the_search_lowered(data):
    sample = kdd.Sample(kdd.draw_parts(data.read(KDD_CORRECTED), 3, 200, seed=0), printed=True)
    optimizer = Method("mfo", printed=True).create(41, population_size=5, n_generations=3, seed=0)
    found = sample.search(optimizer)
    train, *others = (rows * np.sqrt(found.position) for rows in sample.rows)
    plain = KNeighborsClassifier(10).fit(train, sample.attacks[0])
    expected = list(map(plain.score, others, sample.attacks[1:]))
    assert sample.accuracies(found.position) == pytest.approx(expected)
    assert found.loss == pytest.approx(1 - expected[0])


def test_the_parts_of_a_sample_share_no_row(data):
    parts = kdd.draw_parts(data.read(KDD_CORRECTED), 3, 300, seed=0)
    assert len({row for part in parts for row in part.features.iter_rows()}) == 900


def test_weight_search(data, tmp_path):
    tables = tables_of(weight_search, data, tmp_path)
    assert [title[:7] for title in tables] == ["Table 2", "Table 3", "Tables "]
    mfo, pso, gwo = list(tables.values())[2][:3]
    # Four agents for three generations, and the moths go from four to three to two.
    assert [row["Evaluations"] for row in (mfo, pso, gwo)] == [9, 12, 12]
    assert (mfo["Time"], pso["Published time"]) == (1, pytest.approx(1.67, abs=0.01))
    assert 0 < pso["Spread"] < 0.2
    rows = {(row["Method"], row["Setting"]): row for row in list(tables.values())[1]}
    assert rows["MFO", "as printed"]["Published"]["mean"] == 0.968548
    assert rows["PMFO", "our defaults"]["Published"] is None
    assert rows["Naive Bayes", "as printed"]["Untouched"]["mean"] > 0.95
    searched, plain = rows["PMFO", "our defaults"], rows["KNN", "our defaults"]
    assert searched["Paper's score"]["mean"] > plain["Paper's score"]["mean"]
    assert searched["Paper's score"] != searched["Untouched"]


def test_functions():
    centred, _, shifted, departures = tables_of(function_search, DataFolder()).values()
    assert centred[0]["Our defaults"]["mean"] < centred[0]["As printed"]["mean"] / 2
    assert centred[0]["Our defaults"] != shifted[0]["PMFO, our defaults"]
    assert departures[0]["f1"] == shifted[0]["PMFO, our defaults"]["mean"]
    assert len({row["f1"] for row in departures}) == len(departures)


def test_uci_runs_on_the_sets_that_are_present(data, tmp_path):
    (rows,) = tables_of(uci, data, tmp_path).values()
    unsearched = {row["Set"]: row for row in rows if row["Method"] == "All features"}
    assert {name: row["Size"] for name, row in unsearched.items()} == {
        "Glass": 9,
        "Iris": 4,
        "Glass with its id": 10,
    }
    iris = [row for row in rows if row["Set"] == "Iris"]
    assert [row["Published size"] for row in iris] == [1, 1, None, None, None, None]
    assert iris[2]["Untouched"]["mean"] > 0.9


def test_combination(data, tmp_path):
    features, sizes, _, groups, times = tables_of(combination, data, tmp_path).values()
    assert (features[22]["Feature"], features[22]["Runs ours"]) == ("count", 3)
    assert sum(row["Published"] for row in sizes) == sum(published.SUBSET_SIZES.values())
    assert sum(size["Features kept"] * size["As printed"] for size in sizes) == sum(
        row["Runs printed"] for row in features
    )
    listed, skipping = groups[1:3]
    assert listed["4: neither"] == skipping["4: neither"]
    assert listed["3: subset"]["mean"] > listed["4: neither"]["mean"]
    assert {row["4: neither"] for row in times} == {1}


class Elsewhere(Executor):
    def map(self, function, items):
        return (pickle.loads(pickle.dumps(function))(pickle.loads(pickle.dumps(i))) for i in items)


@pytest.mark.parametrize("module", [weight_search, uci, combination])
def test_a_seed_gives_one_result_on_threads_and_on_other_machines(module, data):
    def scores(**settings):
        tables = tables_of(module, data, **settings)
        untimed = (rows for title, rows in tables.items() if "running time" not in title)
        return [row | {"Time": None} for rows in untimed for row in rows]

    with runs_on(Elsewhere()):
        expected = scores()
    assert scores(n_jobs=2) == expected
    assert scores(seed=1) != expected


@pytest.mark.parametrize(
    ("module", "name", "lines", "message"),
    [
        (weight_search, "corrected", kdd_lines(50), "has 50 rows; this run needs 360"),
        (combination, "corrected", ["a,label\n", "1,normal\n", "2,dos\n"], "is not KDD Cup 99"),
        (uci, "iris.data", list(uci_lines(4, False))[::10], "is not the whole Iris set"),
    ],
)
def test_the_wrong_file_under_a_right_name_is_refused(module, name, lines, message, tmp_path):
    (tmp_path / name).write_text("".join(lines))
    with pytest.raises(InputError, match=message):
        tables_of(module, DataFolder(tmp_path))


def test_the_published_uci_files_are_read_without_their_ids(public_data):
    (rows,) = tables_of(uci, DataFolder(public_data)).values()
    assert [row["Size"] for row in rows if row["Method"] == "All features"] == [
        9,
        9,
        8,
        13,
        4,
        7,
        10,
    ]
