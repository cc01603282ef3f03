"""A state and a site file that flowmoth 0.2.0 used must open whole in every later release.

Never write the files in `format-1-office` again. They hold a simulated office:

- `site.toml` has every option but `cluster`, which is in `cluster.toml`. It names two feeds, an
  ignore list, a baseline, and a detection that judges single connections.
- `state` is what three runs of `detect` left, one on each folder in `read`: eleven days, of which
  the first four have been pruned.
- `further` has the next two days.
- `expected` has what 0.2.0 printed for each of the steps that the tests take, cut to a few fields.

| Host      | What the state holds of it                                                  |
|-----------|-----------------------------------------------------------------------------|
| 10.0.1.50 | A beacon, named by ssl.log, that began in the pruned days and goes on       |
| 10.0.1.51 | A beacon, named by http.log, that lies wholly in the held days              |
| 10.0.1.52 | An upload that goes on                                                      |
| 10.0.1.53 | A DNS tunnel that goes on                                                   |
| 10.0.1.54 | A dismissed beacon that began in the pruned days and goes on                |
| 10.0.1.55 | A beacon to the site's own `domain`, which is no incident                   |
| 10.0.1.56 | A connection to an address in a feed                                        |
| 10.0.1.57 | The name of an upload whose connection comes only with the further traffic  |
| 10.0.1.58 | A connection that is still open                                             |
| 10.0.1.59 | Suricata alerts that go on                                                  |
| 10.0.1.60 | Two incidents of the site's own detection, of which one is pruned           |
| 10.0.1.66 | A port scan that is wholly pruned. So is that of 10.0.1.69                  |
| 10.0.1.67 | A port scan that is dismissed and pruned. It scans again in `further`       |
| 10.0.1.9  | What the baseline found unusual, both in its connections and in its hour    |
| 10.0.0.7  | A port scan that the ignore list hides                                      |
| 10.0.0.10 | A guessed password, by ssh.log                                              |
"""

import gzip
import json
import shutil
from pathlib import Path

import pytest

import flowmoth
from tests.commands import run_flowmoth

OFFICE = Path(__file__).with_name("format-1-office")


@pytest.fixture
def office(tmp_path):
    return Path(shutil.copytree(OFFICE, tmp_path / "office"))


def printed(*arguments):
    return [json.loads(line) for line in run_flowmoth(*arguments).stdout.splitlines()]


def listed(office, *options):
    return printed("incidents", "--state", office / "state", "--format", "json", *options)


def expected(name):
    lines = (OFFICE / "expected" / f"{name}.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def assert_as_released(found, name):
    """Compare the fields that were kept of the released output. The order may change."""
    wanted = sorted(expected(name), key=lambda one: one["id"])
    found = sorted(found, key=lambda one: one["id"])
    assert [one["id"] for one in found] == [one["id"] for one in wanted]
    for one, released in zip(found, wanted, strict=True):
        times = {
            key: pytest.approx(released[key], abs=1e-3)
            for key in ("start", "end")
            if key in released
        }
        assert {key: one[key] for key in released} == released | times


def test_the_stored_incidents_and_dismissals_are_listed(office):
    assert_as_released(listed(office), "stored")
    assert_as_released(listed(office, "--dismissed"), "dismissals")


def test_incidents_go_on_with_their_ids_and_dismissals_can_be_undone(office):
    site = office / "site.toml"
    assert_as_released(printed("detect", office / "further", "--site", site), "news")
    assert "cloud-updates.example" in (office / "report.html").read_text(encoding="utf-8")
    assert_as_released(listed(office), "afterwards")
    assert_as_released(listed(office, "--dismissed"), "dismissals")
    for dismissal in expected("dismissals"):
        assert flowmoth.dismiss(dismissal["id"], site=site, undo=True).note == dismissal["note"]
    flowmoth.detect(office / "further", site=site)
    assert_as_released(listed(office), "undismissed")


def test_files_and_records_that_were_read_before_count_once(office):
    """The copy lacks its first record, so that only its records give it away."""
    lines = gzip.decompress((office / "read/3/conn.log.gz").read_bytes()).splitlines(keepends=True)
    (office / "copy.log").write_bytes(b"".join(lines[:3] + lines[4:]))
    inputs = [office / "read", office / "copy.log"]
    assert flowmoth.detect(inputs, site=office / "site.toml") == []
    assert_as_released(listed(office), "stored")


@pytest.mark.parametrize("name", ["site.toml", "cluster.toml"])
def test_every_option_of_a_site_file_is_accepted(office, name):
    assert_as_released(listed(office, "--site", office / name), "stored")
