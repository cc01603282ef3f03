import json
import random
import re

import numpy as np
import pytest

from flowmoth.errors import InputError, ModelError
from flowmoth.fuzzy import rulebase
from flowmoth.fuzzy.rulebase import RuleBase
from flowmoth.fuzzy.sentences import fact

ROWS = [[50, 0.7, 0, "tcp"], [1, 0, 60, "udp"], [5000, 1, 0, "icmp"]]


def test_version_1_files_keep_their_meaning(fixtures):
    np.testing.assert_allclose(
        RuleBase.load(fixtures / "classes-v1.json").probabilities(ROWS),
        [[0.0643, 0.9357, 0.0], [0.1759, 0.0, 0.8241], [1.0, 0.0, 0.0]],
        atol=1e-4,
    )
    outputs = RuleBase.load(fixtures / "numbers-v1.json").outputs([[0.4], [0.6]])
    np.testing.assert_allclose(outputs, [1.848903, -1.809602], atol=1e-6)


@pytest.mark.parametrize("name", ["classes-v1.json", "numbers-v1.json"])
def test_saving_gives_back_the_same_text(fixtures, tmp_path, name):
    RuleBase.load(fixtures / name).save(tmp_path / name)
    assert (tmp_path / name).read_text() == (fixtures / name).read_text()


@pytest.mark.parametrize("classes", [(), ("a", 'é\n"')])
@pytest.mark.parametrize("seed", range(5))
def test_any_rule_base_survives_its_file(random_case, tmp_path, seed, classes):
    base, _ = random_case(seed, classes=classes)
    base.save(tmp_path / "rules.json")
    assert RuleBase.load(tmp_path / "rules.json") == base


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(document, tmp_path, encoding):
    document["inputs"][2]["unit"] = "µs"
    text = json.dumps(document, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "rules.json").write_bytes(text.encode(encoding))
    assert RuleBase.load(tmp_path / "rules.json") == RuleBase.from_dict(document)


def test_sentences(fixtures):
    assert RuleBase.load(fixtures / "classes-v1.json").sentences() == [
        "If the spread on one host is 100 ports or more and failed is 0.8 or more and proto is "
        "not icmp, then port-scan.",
        "If gap is about 60 s (30 to 120) and the spread on one host is 1 to 2 ports and proto is "
        "tcp or udp, then beacon.",
        "Otherwise, normal.",
    ]
    assert RuleBase.load(fixtures / "numbers-v1.json").sentences()[1:] == [
        "If x is about 0.6, then -3.",
        "If x is about 0.9 (0.8 to 1), then 5 - 1 * x.",
    ]


@pytest.mark.parametrize(
    ("unit", "tests", "phrase"),
    [
        ("bytes", [{"at_least": 1}], "1 byte or more"),
        ("bytes", [{"at_most": 0, "if_missing": 1}], "0 bytes (or missing)"),
        ("", [{"at_least": 2, "if_missing": 1}], "missing"),
        ("ms", [{"at_least": 1}, {"at_most": 1}], "1 ms"),
        ("ms", [{"at_least": 3}, {"at_most": 2}], "about 2 to 3 ms"),
        ("", [{"at_most": 1234567}], "1,234,567 or less"),
        ("share", [{"at_least": 0.25}, {"at_most": 0.6}], "25% to 60%"),
        ("share", [{"at_least": 1}], "100%"),
    ],
)
def test_bounds_read_as_people_say_them(document, unit, tests, phrase):
    document["inputs"][1]["unit"] = unit
    document["rules"][0]["if"] = [{"input": "failed", **test} for test in tests]
    assert RuleBase.from_dict(document).sentences()[0] == f"If failed is {phrase}, then port-scan."


@pytest.mark.parametrize(
    ("about", "tests", "phrase"),
    [
        ("the ends are near", [{"at_least": 0.5}], "the ends are near"),
        ("the ends are near", [{"at_most": 0}], "the ends are not near"),
        ("it has failed", [{"about": 0}], "it has not failed"),
        ("refused", [{"at_least": 0}, {"at_most": 0.2}], "not refused"),
        ("refused", [{"at_least": 1, "if_missing": 1}], "refused (or that is unknown)"),
        ("refused", [{"at_most": 1}], "refused (0 or 1) is 1 or less"),
    ],
)
def test_a_yes_or_no_input_reads_as_a_statement(document, about, tests, phrase):
    document["inputs"][1]["description"] = f"{about} (0 or 1)"
    document["rules"][0]["if"] = [{"input": "failed", **test} for test in tests]
    assert RuleBase.from_dict(document).sentences()[0] == f"If {phrase}, then port-scan."


def test_a_rows_value_reads_as_a_fact():
    assert fact("the connection is empty (0 or 1)", 0.0, "") == "the connection is not empty"
    assert fact("data sent", 1.0, "bytes") == "data sent is 1 byte"


def test_several_rules_without_conditions_give_their_shares(document):
    document["rules"][0] |= {"if": [], "weight": 3 * document["rules"][2].get("weight", 1)}
    first, _, last = RuleBase.from_dict(document).sentences()
    assert (first, last) == ("Otherwise, port-scan (75%).", "Otherwise, normal (25%).")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"input": "gap"', '"input": "gaps"', "rule 'steady calls': condition 1: 'gaps' is not a"),
        ("[30, 60, 120]", "[60, 30, 120]", "rule 'steady calls': condition 1: \"about\" must be"),
        ("[30, 60, 120]", "[30, 60]", "rule 'steady calls': condition 1: \"about\": expected"),
        ('"half_at": 30', '"half_at": 300', "rule 'many ports': condition 1: \"half_at\" must be"),
        ('"half_at": 4', '"half_at": 1', 'condition 3: "half_at" must be above'),
        ('"half_at": 30', '"halfat": 30', "did you mean 'half_at'?"),
        ('"at_least": 1}', '"at_least": 1, "at_most": 2}', "a span is two conditions"),
        ('"at_least": 100', '"at_least": "100"', "expected a number, not '100'"),
        ('"at_least": 100', '"at_least": NaN', "rule 'many ports': condition 1"),
        ('"is": ["tcp", "udp"]', '"is": ["TCP"]', "'TCP' is not a known category of 'proto'"),
        ('"is": ["tcp", "udp"]', '"at_most": 3', "'proto' is a category"),
        ('"is": ["tcp", "udp"]', '"is": []', "names no category"),
        ('"at_least": 1}', '"is": "tcp"}', "'ports' is a number"),
        ('"otherwise": 0', '"otherwise": 1', '"otherwise" must be'),
        ('"if_missing": 0.5', '"if_missing": 2', '"if_missing" must be'),
        (
            '"then": "beacon"',
            '"then": "bacon"',
            "rule 'steady calls': 'bacon' is not a known class",
        ),
        ('"then": "beacon"', '"then": 3', "rule 'steady calls': \"then\" must be one of"),
        ('"then": "beacon",', "", "rule 'steady calls': \"then\" is missing"),
        ('"weight": 5', '"weight": 0', "rule 'steady calls': \"weight\" must be above 0"),
        ('"weight": 5', '"weight": 5, "weight": 6', "rule 'steady calls': 'weight' is given twice"),
        ('"name": "steady calls",', "", 'rule 2: "name" is missing'),
        ('"steady calls"', '"many ports"', "rule 'many ports': the name is used twice"),
        ("[0, 65536]", "[5, 5]", "input 'ports': \"range\" must run"),
        ('"product"', '"max"', '"t_norm" must be'),
        ('"version": 1', '"version": 3', "needs a newer flowmoth"),
        ('"flowmoth-rules"', '"other"', "not a rule file"),
        ('"weight": 5', '"weight": 5,', "not valid JSON at line 3"),
        ('"weight": 5', '"weight": ' + "[" * 100_000, "not a JSON file"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_named_with_its_place(fixtures, tmp_path, old, new, message):
    path, text = tmp_path / "rules.json", (fixtures / "classes-v1.json").read_text()
    path.write_text(text.replace(old, new))
    with pytest.raises(ModelError, match=re.escape(message)) as caught:
        RuleBase.load(path)
    assert str(caught.value).startswith(f"{path}: ")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ModelError, match=r"cannot read .*absent\.json"):
        RuleBase.load(tmp_path / "absent.json")


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("MAX_RULES", "to 2 rules, not 3"),
        ("MAX_INPUTS", "to 2 inputs, not 4"),
        ("MAX_CLASSES", "to 2 classes, not 3"),
        ("MAX_CONDITIONS", "to 2 conditions, not 7"),
        ("MAX_FILE_BYTES", "holds at most"),
    ],
)
def test_limits(fixtures, monkeypatch, limit, message):
    monkeypatch.setattr(rulebase, limit, 2)
    with pytest.raises(ModelError, match=message):
        RuleBase.load(fixtures / "classes-v1.json")


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def test_a_mangled_file_is_refused_or_gives_probabilities(document):
    rng, text, refused = random.Random(0), json.dumps(document), 0
    odd = [
        None,
        True,
        -1,
        0,
        1e-320,
        1e100,
        -1e100,
        10**400,
        "",
        "tcp",
        [],
        [[]],
        {},
        [1e99, 1e100],
    ]
    for _ in range(600):
        mangled = json.loads(text)
        node, key = rng.choice(list(places(mangled)))
        node[key] = rng.choice(odd)
        try:
            probabilities = RuleBase.from_dict(mangled).probabilities(ROWS, n_jobs=1)
        except (ModelError, InputError):
            refused += 1
        else:
            np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert 300 < refused < 590
