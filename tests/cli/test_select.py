import csv
import io
import json
import signal

from flowmoth.workflows import select as workflow

SMALL = ["--runs", 2, "--folds", 2, "--population", 4, "--generations", 2, "--jobs", 1]


def test_text_json_and_csv_tell_of_one_result(flowmoth, table, tmp_path):
    result = json.loads(flowmoth("select", table, *SMALL, "--format", "json").stdout)
    text = flowmoth("select", table, *SMALL, "--report", tmp_path / "study.html").stdout
    output = flowmoth("select", table, *SMALL, "--format", "csv").stdout
    rows = {(row["kind"], row["name"]): row for row in csv.DictReader(io.StringIO(output))}
    assert "bytes" in result["consensus"]
    assert rows["feature", "bytes"]["selected"] == "true"
    assert float(rows["method", "pmfo"]["accuracy"]) == result["methods"][0]["accuracy"]
    assert float(rows["method", "pmfo"]["mcc_low"]) == result["methods"][0]["mcc_ci"][0]
    assert rows["study", "data_sha256"]["value"] == result["data_sha256"]
    assert rows["version", "numpy"]["value"] == result["versions"]["numpy"]
    assert result["data_sha256"] in text
    assert result["data_sha256"] in (tmp_path / "study.html").read_text()


def test_tables_for_a_paper(flowmoth, table):
    options = [*SMALL, "--max-features", 1, "--time", "none", "--format"]
    assert "| greedy forward | 1.0 | " in flowmoth("select", table, *options, "markdown").stdout
    assert "greedy forward & 1.0 & " in flowmoth("select", table, *options, "latex").stdout


def test_a_classifier_rivals_and_limits_of_the_users_own(flowmoth, table):
    tree = "sklearn.tree:DecisionTreeClassifier(max_depth=2)"
    best = "sklearn.feature_selection:SelectKBest(k=1)"
    options = ["--classifier", tree, "--rival", best, "--rival", f"Xu (2020)={best}"]
    options += ["--subset", "mine=Bytes", "--keep", "bytes", *SMALL]
    result = json.loads(flowmoth("select", table, *options, "--format", "json").stdout)
    assert result["settings"]["classifier"] == tree
    assert result["settings"]["rivals"] == {"SelectKBest": best, "Xu (2020)": best}
    assert result["settings"]["subsets"] == {"mine": ["bytes"]}
    assert tree in flowmoth("select", table, *options).stdout
    assert "needs a name" in flowmoth("select", table, "--subset", "bytes", status=2).stderr


def test_ctrl_c_reports_the_finished_runs(flowmoth, table, monkeypatch):
    def interrupted(*arguments, do_run=workflow.do_run):
        run = do_run(*arguments)
        if run is not None:
            signal.raise_signal(signal.SIGINT)
        return run

    monkeypatch.setattr(workflow, "do_run", interrupted)
    result = flowmoth("select", table, *SMALL, status=130)
    assert "1 run of the 2 asked for" in result.stdout
    assert "stopped early" in result.stderr


def test_an_unreadable_file_in_a_folder_makes_the_result_partial(flowmoth, write_table, tmp_path):
    write_table(tmp_path / "monday.csv")
    (tmp_path / "tuesday.csv").write_bytes(b"%PDF-1.7")
    result = flowmoth("select", tmp_path, *SMALL, "--format", "json", status=3)
    assert json.loads(result.stdout)["rows"] == 600
    assert "tuesday.csv is a PDF document" in result.stderr


def test_a_checkpoint_never_overwrites_an_input(flowmoth, table):
    result = flowmoth("select", table, "--checkpoint", table, status=2)
    assert "is one of the inputs" in result.stderr
