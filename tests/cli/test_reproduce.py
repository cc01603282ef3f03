import json
from pathlib import Path

import pytest

from flowmoth.papers import catalog
from flowmoth.papers.datasets import GLASS, IRIS, WINE
from flowmoth.papers.experiment import Chart, Experiment, Figure, Result, Series, Table


def describing_its_settings(settings):
    settings.progress("working", 0.5)
    rows = [[settings.scale, settings.seed, "wide " * 20 + "end"]]
    return Result([Table("Settings", ["Scale", "Seed", "Words"], rows, "A note.")])


def drawing(settings):
    chart = Chart("Rows", "", "", [Series("iris", [0], [len(settings.data.read(IRIS))])])
    return Result([], [Figure("rows", "Rows", [chart])])


@pytest.fixture
def experiments(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("data/deep").mkdir(parents=True)
    Path("data/deep/IRIS.data").write_text("1,2,3,4,a\n2,3,4,5,b\n")
    made = [
        Experiment("free", "Needs nothing", describing_its_settings),
        Experiment("any", "Needs one file", drawing, [IRIS, WINE], needs_all=False),
        Experiment("all", "Needs both files", drawing, [IRIS, GLASS]),
    ]
    monkeypatch.setattr(catalog, "EXPERIMENTS", {each.name: each for each in made})


def test_help_lists_every_experiment(flowmoth):
    lines = flowmoth("reproduce", "--help").stdout.splitlines()
    assert set(catalog.EXPERIMENTS) <= {line.split()[0] for line in lines if line.strip()}


def test_it_runs_what_it_can_and_says_where_the_rest_is_published(flowmoth, experiments):
    done = flowmoth("reproduce", "--data", "data", "--quick", "--seed", 4, "--format", "json")
    result = json.loads(done.stdout)
    free, drawn = result["experiments"]
    assert list(free["tables"][0]["rows"][0].values())[:2] == ["quick", 4]
    assert "<svg" in Path(drawn["figures"][0]).read_text()
    assert result["skipped"] == ["all"]
    assert [missing["file"] for missing in result["missing"]] == ["wine.data", "glass.data"]
    assert GLASS.published_at in done.stderr


def test_text_is_never_wrapped_and_names_the_figures(flowmoth, experiments):
    printed = flowmoth("reproduce", "free", "any", "--data", "data", "--figures", "a/b").stdout
    assert f"  full      0  {'wide ' * 20}end\n" in printed
    assert "Figure: a/b/rows.svg" in printed
    assert Path("a/b/rows.svg").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["moth"], "choose from free, any, all"),
        (
            ["free", "all", "--data", "data"],
            f"glass.data (Glass), published at {GLASS.published_at}",
        ),
        (["any"], "--data"),
        (["--data", "nowhere"], "nowhere is not a folder"),
        (["free", "--figures", "data/deep/IRIS.data"], "is not a folder"),
    ],
)
def test_a_mistake_is_named_before_any_work(flowmoth, experiments, arguments, message):
    done = flowmoth("reproduce", *arguments, status=2)
    assert message in done.stderr
    assert not done.stdout


def test_a_page_keeps_the_sections_that_are_not_run_again(flowmoth, experiments):
    flowmoth("reproduce", "--data", "data", "--page", "data/results.md", "--figures", "my figures")
    flowmoth("reproduce", "free", "--quick", "--seed", 4, "--page", "data/results.md")
    page = Path("data/results.md").read_text()
    assert page.count("## free") == page.count("## any") == 1
    assert "| Scale | Seed | Words |\n|---|--:|---|\n| quick | 4 | wide" in page
    assert "| full |" not in page
    assert "![Rows](../my%20figures/rows.svg)" in page


@pytest.mark.parametrize("page", ["notes.md", "data", "absent/results.md"])
def test_a_page_that_cannot_be_written_is_refused_before_any_work(flowmoth, experiments, page):
    Path("notes.md").write_text("# Mine")
    assert page in flowmoth("reproduce", "free", "--page", page, status=2).stderr
    assert Path("notes.md").read_text() == "# Mine"
    assert not Path("flowmoth-figures").exists()
