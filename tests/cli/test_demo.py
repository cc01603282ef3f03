import re
from pathlib import Path


def test_demo(flowmoth, demo, monkeypatch):
    folder, text = demo
    monkeypatch.chdir(folder)
    incidents, alerts = text.split("Part 2")
    assert "simulated" in text.splitlines()[0]
    found = sorted(re.findall(r"^\d+\. (.+?)  ", incidents, re.MULTILINE))
    assert found == ["beacon", "flood", "host sweep", "password guessing", "port scan"]
    assert re.search(r"p-value .*\n  - .*similar\s+normal\s+row", alerts)
    assert Path("flowmoth-demo.html").read_text() == "mine"
    assert "simulated" in Path("flowmoth-demo-2.html").read_text()
    suggested = re.findall(r"^    flowmoth (.*)", alerts, re.MULTILINE)
    assert len(suggested) == 3
    for command in suggested:
        assert flowmoth(*command.split()).stdout
