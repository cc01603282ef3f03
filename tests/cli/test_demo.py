import re
from pathlib import Path

import pytest

from flowmoth import detect
from flowmoth.simulate.intrusion import CONTROLLER_NAME


def test_demo(flowmoth, demo, monkeypatch):
    folder, text = demo
    monkeypatch.chdir(folder)
    incidents, alerts = text.split("Part 2")
    assert "simulated" in text.splitlines()[0]
    first = " ".join(incidents.split("\n2. ")[0].split())
    assert re.search(r"1\. 10\.0\.1\.\d+ .*beacon .*lateral movement .*upload", first)
    assert CONTROLLER_NAME in first
    assert re.search(r"p-value .*\n  - .*similar\s+normal\s+row", alerts)
    assert Path("flowmoth-demo.html").read_text() == "mine"
    assert "simulated" in Path("flowmoth-demo-2.html").read_text()
    suggested = re.findall(r"^    flowmoth (.*)", alerts, re.MULTILINE)
    assert len(suggested) == 3
    for command in suggested:
        assert flowmoth(*command.split()).stdout


@pytest.mark.parametrize("name", ["office.pcap", "office-logs"])
def test_the_demos_traffic_gives_its_story_and_nothing_false(demo, name):
    incidents = detect(demo[0] / "sample" / name)
    families = sorted(incident.family for incident in incidents)
    assert families == [
        "beacon", "beacon", "lateral movement", "password guessing", "port scan", "upload",
    ]  # fmt: skip
    assert {incident.family for incident in incidents[-2:]} == {"password guessing", "port scan"}
