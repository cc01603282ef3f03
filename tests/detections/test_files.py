import re
import shutil
from pathlib import Path

import pytest

from flowmoth.core.finding import Signature
from flowmoth.detections.export import export_detections
from flowmoth.detections.library import BUILTIN_FOLDER, load_detections
from flowmoth.detections.measures import TABLE_NAMES
from flowmoth.errors import FlowmothError, ModelError, OutputError
from tests.commands import run_flowmoth
from tests.traffic import DESK, OUTSIDER, REFUSED, SERVER, connections, incidents, lookups, timer

ROOT = Path(__file__).parents[2]
TRAFFIC = (
    connections(timer(60, 40, 0.2)),
    connections(timer(0.1, 50), "10.0.0.66", SERVER, range(1, 51), **REFUSED),
    lookups(timer(5, 60), [f"{n:030x}.t.example" for n in range(60)]),
)
SMALL = """
family = "odd"
table = "channels"
[[rules]]
name = "mine"
if = [{ input = "connections", at_least = 30, half_at = 20 }]
"""


def families(folder):
    return sorted(found.family for found in incidents(*TRAFFIC, detections=folder))


def test_exported_detections_give_the_same_incidents(tmp_path):
    run_flowmoth("inspect", "--export", tmp_path / "mine")
    assert len(builtin := incidents(*TRAFFIC)) == 3
    assert incidents(*TRAFFIC, detections=tmp_path / "mine") == builtin
    guide = (tmp_path / "mine" / "tables.md").read_text()
    assert all(f"## `{table}`" in guide for table in TABLE_NAMES)


def test_an_export_never_replaces_an_edit(tmp_path):
    export_detections(tmp_path)
    export_detections(tmp_path)
    (tmp_path / "beacon.toml").write_text("enabled = false")
    with pytest.raises(OutputError, match=r"beacon\.toml exists and differs"):
        export_detections(tmp_path)
    assert (tmp_path / "beacon.toml").read_text() == "enabled = false"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_switches_off_edits_or_adds(tmp_path, encoding):
    scan = (BUILTIN_FOLDER / "port-scan.toml").read_text().replace('"port scan"', '"probing"')
    for name, text in {"beacon": "enabled = false", "port-scan": scan, "odd": SMALL}.items():
        (tmp_path / f"{name}.toml").write_text(text, encoding, newline="\r\n")
    assert set(families(tmp_path)) == {"dns tunnel", "odd", "probing"}


def test_a_shared_exclusion_can_be_replaced(tmp_path):
    (tmp_path / "exclusions.toml").write_text(
        '[[exclusions]]\nname = "popular peer"\nleaves = 0.1\nif = [{ input = "role", is = "web" }]'
    )
    assert families(tmp_path) == ["dns tunnel", "port scan"]


def test_a_detection_can_read_window_features(tmp_path):
    text = SMALL.replace("channels", "connections").replace(
        '"connections", at', '"pair_ports_minute", at'
    )
    (tmp_path / "odd.toml").write_text(text)
    found = next(one for one in incidents(*TRAFFIC, detections=tmp_path) if one.family == "odd")
    assert (found.host, found.raised_by) == ("10.0.0.66", ("odd",))
    assert 25 < found.connections < 35
    assert found.reasons[-1].feature == "pair_ports_minute"


def test_the_manuals_new_detection_is_short_and_works(tmp_path):
    block = re.search(r"```toml\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)[
        1
    ]
    (tmp_path / "irc.toml").write_text(block)
    chat = connections([0], DESK, OUTSIDER, 6667, duration=400.0)
    assert len(block.splitlines()) < 30
    assert incidents(chat) == []
    (found,) = incidents(chat, detections=tmp_path)
    assert (found.family, found.host, found.peer) == ("irc session", DESK, OUTSIDER)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            '"connections"',
            '"conections"',
            "rule 'mine': condition 1: .* did you mean 'connections'",
        ),
        ("half_at = 20", "half_at = 40", "rule 'mine': condition 1: .*must be below"),
        ('name = "mine"', 'name = "mine"\nweight = 3', "rule 'mine': .*1 at most"),
        ('name = "mine"', 'name = "mine"\nseverity = 7', "rule 'mine': .*from 0 to 1"),
        ('"channels"', '"chanels"', "did you mean 'channels'"),
        ("family", "familly", "did you mean 'family'"),
        ('"odd"', '"odd"\nunless = ["nobody"]', "not a known exclusion"),
        ('"odd"', '"odd"\nunless = ["a mail server"]', "rule 'a mail server'.*'mail_role'"),
        ('"odd"', '"odd"\nsummary = "{perod}"', "did you mean 'period'"),
        ('"odd"', '"odd"\nidle = "soon"', "not a time"),
        ('"odd"', '"odd"\ngroup = []', "at least one"),
        ('"odd"', '"odd"\nversion = 3', "needs a newer flowmoth"),
        ("[[rules]]", "[[rules]", "not valid TOML"),
    ],
)
def test_a_mistake_names_the_file_and_the_rule(tmp_path, old, new, message):
    (tmp_path / "odd.toml").write_text(SMALL.replace(old, new))
    with pytest.raises(ModelError, match=rf"odd\.toml: .*{message}"):
        load_detections(tmp_path)


def test_a_folder_without_detections_is_an_error(tmp_path):
    for folder in (tmp_path, tmp_path / "absent"):
        with pytest.raises(FlowmothError, match="inspect --export"):
            load_detections(folder)


def test_wording_evaluates_nothing(tmp_path):
    (tmp_path / "odd.toml").write_text(
        SMALL.replace('"odd"', '"odd"\nsummary = "{peer.__class__} {peer}"')
    )
    traffic = connections(timer(60, 40)), lookups([0], "{sent}[x].example", answers=OUTSIDER)
    found = next(one for one in incidents(*traffic, detections=tmp_path) if one.family == "odd")
    assert found.reasons[0].text == "{peer.__class__} {sent}[x].example"


def test_each_family_has_its_own_signature_id_and_the_released_ones_stand():
    ids = {one.behaviour.family: one.behaviour.signature.id for one in load_detections()}
    released = [
        "port scan",
        "host sweep",
        "flood",
        "password guessing",
        "beacon",
        "background scan",
    ]
    assert [ids[family] for family in released] == list(range(1_900_001, 1_900_007))
    assert (
        len({*ids.values(), 1_900_007, Signature().id, Signature.of_family("dos").id})
        == len(ids) + 3
    )


def test_no_code_names_a_family():
    names = {one.behaviour.family for one in load_detections()} - {"signature"}
    quoted = re.compile("|".join(f'[=(] ?"{name}"' for name in names))
    packages = ("detections", "features", "incidents", "pipeline", "report", "workflows", "cli")
    sources = [path for name in packages for path in (ROOT / "src/flowmoth" / name).rglob("*.py")]
    # The demo names the attacks that it simulates.
    sources = [path for path in sources if path.name != "demo.py"]
    assert len(sources) > 100
    assert [path.name for path in sources if quoted.search(path.read_text())] == []


def test_detections_stored_with_format_1_still_work(tmp_path):
    shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "stored")
    assert families(tmp_path / "stored") == ["beacon", "dns tunnel", "port scan"]
    stored = (tmp_path / "stored" / "tables.md").read_text().splitlines()
    export_detections(tmp_path / "now")
    measures = {
        line.split("|")[1]
        for line in (tmp_path / "now" / "tables.md").read_text().splitlines()
        if "|" in line
    }
    assert {line.split("|")[1] for line in stored if "|" in line} <= measures
