import csv
import io
import re
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from flowmoth.report.outline import Bar, Section
from flowmoth.report.tabular import csv_table, latex_tables, markdown_tables


def section(name):
    return Section("Scores", "A note", (), ["name", ">score", ""], [[name, "0.5", Bar(0.5)]])


@pytest.mark.parametrize(
    "name", ["a|b", "<img src=x>", "[a](b)", "*a* _b_ __c__", "`a`", "a\\|", "&amp;", "src_bytes"]
)
def test_markdown_renders_a_name_as_it_is(name):
    tokens = MarkdownIt().enable("table").parse(markdown_tables([section(name)]))
    parts = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in parts for child in children} == {"text"}
    texts = ["".join(child.content for child in children) for children in parts]
    assert texts == ["Scores", "name", "score", name, "0.5", "A note"]


def test_latex_runs_no_command_of_a_name():
    lines = latex_tables([section("[\\input{x}] 5% a_b &\n")]).splitlines()
    assert r"\begin{tabular}{lr}" in lines
    assert lines[-4].startswith(r"{[}\textbackslash{}input\{x\}{]} 5\% a\_b \&")
    assert lines[-4].endswith(r" & 0.5 \\")


AWKWARD = [
    "δt≥1", "Größe µs", "naïve_čas", "流量", "байты", "a\u0301\u0301 🙂", "W" * 120, '"x"--`y`',
    "Init_Win_bytes_forward_" * 5, "[1]*", "a word " * 40,
]  # fmt: skip


def awkward_sections():
    """Long names, a table wider than a page, and one longer than a page."""
    wide = [[name, *["100.0% (99.9, 100.0)"] * len(AWKWARD)] for name in AWKWARD]
    long = [[f"feature {row}", "0.5"] for row in range(100)]
    return [
        Section("Names", "Of δt≥1 and 流量", (), ["name", "again"], [[n, n] for n in AWKWARD]),
        Section("Wide", "A long note. " * 20, (), ["", *(f">{name}" for name in AWKWARD)], wide),
        Section("Long", "A long note. " * 20, (), ["name", ">score"], long),
    ]


def test_latex_splits_a_large_table_and_labels_each_part():
    text = latex_tables(awkward_sections())
    labels = re.findall(r"\\label\{(.*)\}", text)
    assert len(set(labels)) == len(labels) == text.count(r"\begin{tabular}")
    assert labels[-4:] == ["tab:long", "tab:long:2", "tab:long:3", "tab:long:4"]
    assert text.count("100.0\\% (99.9, 100.0)") == len(AWKWARD) ** 2
    assert re.findall(r"feature (\d+) &", text) == list(map(str, range(100)))
    assert r"$\delta$t$\geq$1 & " in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("layout", ["10pt", "12pt", "twocolumn"])
def test_latex_compiles_and_fits_the_page(layout, tmp_path):
    body = latex_tables(awkward_sections())
    document = rf"\documentclass[{layout}]{{article}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document, "utf-8")
    command = ["pdflatex", "-draftmode", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    log = (tmp_path / "paper.log").read_text("latin-1")
    assert done.returncode == 0, log
    assert not re.findall("Overfull.*|Float too large.*|Missing character.*", log)


def test_csv_keeps_numbers_and_defuses_formulas():
    written = csv_table(["=a", "b", "c", "d"], [["x;@y", -0.125, None, True]])
    assert list(csv.reader(io.StringIO(written))) == [
        ["'=a", "b", "c", "d"],
        ["x;'@y", "-0.125", "", "true"],
    ]
