import csv
import io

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


def test_csv_keeps_numbers_and_defuses_formulas():
    written = csv_table(["=a", "b", "c", "d"], [["x;@y", -0.125, None, True]])
    assert list(csv.reader(io.StringIO(written))) == [
        ["'=a", "b", "c", "d"],
        ["x;'@y", "-0.125", "", "true"],
    ]
