import numpy as np
import pytest

from flowmoth import TSKRegressor
from flowmoth.errors import InputError
from flowmoth.papers import tsk_example, tsk_nsl, tsk_published, tsk_surface
from flowmoth.papers.datasets import DataFolder
from flowmoth.papers.experiment import Settings
from flowmoth.papers.figures import draw


def test_the_papers_similarities_are_reproduced_but_for_one():
    printed = np.array([row[1:] for row in tsk_published.EXAMPLE.values()])
    missed = np.abs(tsk_example.example_similarities() - printed) > 0.003
    assert missed.size == 50
    assert np.argwhere(missed).tolist() == [[13, 1]]


def test_the_printed_rules_at_the_example_point():
    base, point = tsk_published.printed_rules(), [tsk_published.EXAMPLE_POINT]
    assert base.outputs(point)[0] == pytest.approx(-0.856252, abs=1e-6)
    assert base.strengths(point).sum() == pytest.approx(9.010251, abs=1e-6)


def test_the_papers_seven_elbows():
    elbows = tsk_example.EXPERIMENT.run(Settings("tiny")).tables[1]
    assert [row[1:] for row in elbows.rows] == [[k, k] for k in (6, 5, 5, 3, 4, 6, 5)]


def test_the_default_regressor_recovers_the_surface_from_sparse_points():
    points = tsk_surface.sparse_points(0)
    assert not ((points[:, 0] > 17) & (points[:, 0] < 19)).any()
    model = TSKRegressor(random_state=0).fit(points, tsk_surface.surface(points))
    assert tsk_surface.grid_error(model.predict(tsk_surface.GRID)) < 0.02


def test_sparse_rows_leave_only_classical_tsk_without_answers(tmp_path):
    result = tsk_surface.SPARSE.run(Settings("tiny", n_jobs=1))
    rows = {name: numbers for name, *numbers in result.tables[0].rows}
    assert rows["Printed rules, TSK+"] == [28, 0, pytest.approx(0.342, abs=1e-3)]
    assert all((gaps > 0.3) == ("Classical" in name) for name, (_, gaps, _) in rows.items())
    assert rows["Default"][2] < rows["TSK+"][2] / 2
    draw(result.figures[0], tmp_path / "figure.svg")
    assert "Genetic tuning" in (tmp_path / "figure.svg").read_text()


def test_on_dense_rows_more_rules_do_better():
    few, more = tsk_surface.DENSE.run(Settings("tiny", n_jobs=1)).tables[0].rows
    assert more[-1] < few[-1]


def nsl_folder(folder, labels):
    """Made-up rows in NSL-KDD's layout, whose class shows in the bytes sent."""
    rng, lines = np.random.default_rng(0), []
    for row in range(200):
        cells = rng.random(41).round(2).tolist()
        cells[1:5] = "tcp", "http", "SF", int(10 ** (1 + row % 5) * rng.uniform(1, 2))
        lines.append(",".join(map(str, [*cells, labels[row % len(labels)], 20])) + "\n")
    for name in ("KDDTrain+.txt", "KDDTest+.txt"):
        (folder / name).write_text("".join(lines))
    return Settings("tiny", DataFolder(folder), n_jobs=1)


def test_recall_by_class(tmp_path):
    settings = nsl_folder(tmp_path, ["normal", "smurf", "rootkit", "imap", "nmap"])
    held_out, tested = (
        {name: recall for name, *recall in table.rows}
        for table in tsk_nsl.EXPERIMENT.run(settings).tables
    )
    assert held_out["Published"] == [93.10, 97.84, 65.38, 84.65, 85.69]
    assert held_out["46-leaf tree"] == tested["46-leaf tree"] == [100] * 5
    assert np.mean(held_out["Our tuning"]) > max(60, np.mean(held_out["Reconstructed"]))


def test_a_file_without_the_five_classes_is_refused(tmp_path):
    with pytest.raises(InputError, match="five classes"):
        tsk_nsl.EXPERIMENT.run(nsl_folder(tmp_path, ["normal", "smurf"]))
