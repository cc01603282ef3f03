import json
from dataclasses import replace

import pytest

from flowmoth.cli.findings import Printer
from flowmoth.cli.job import running
from flowmoth.errors import InputError


class Found:
    kind = "traffic"
    everything = None

    def __init__(self, overview, live):
        self._overview, self.live, self._ended = overview, live, False

    def __iter__(self):
        yield from self._overview.incidents
        self._ended = True

    def overview(self):
        assert self._ended
        return self._overview


@pytest.fixture
def output(capfd, infection):
    def run(output_format, by=None, live=False, overview=infection):
        with running(quiet=True) as job:
            job.tally.not_run["upload"] = "a.log has no byte counts"
            Printer(job, output_format, None, (), None, by).print(Found(overview, live))
        return capfd.readouterr()

    return run


@pytest.mark.parametrize("live", [False, True])
def test_json_has_a_line_an_incident_or_a_host(output, live):
    def column(name, by):
        return [json.loads(line)[name] for line in output("json", by, live).out.splitlines()]

    assert column("id", None) == column("id", "incident") == ["beac01", "tunn02", "a1b2c3"]
    assert column("incidents", "host") == [["tunn02", "beac01"], ["beac01"]]


@pytest.mark.parametrize("live", [False, True])
def test_text_has_the_hosts_unless_incidents_are_asked_for(output, live):
    assert "\n1. 10.0.0.5  score" in output("text", None, live).out
    flat = output("text", "incident", live).out
    assert "\n3. port scan" in flat
    assert "It tunnels" not in flat


@pytest.mark.parametrize("output_format", ["text", "json", "eve", "ecs"])
def test_what_was_not_looked_for_is_said_once_even_when_quiet(output, output_format):
    sentence = "Could not look for upload: a.log has no byte counts."
    said = [sentence in stream for stream in output(output_format)]
    assert said == [output_format == "text", output_format != "text"]


def test_a_withdrawn_incident_is_marked_and_not_summed_up(output, infection, incident):
    overview = replace(infection, incidents=(*infection.incidents, incident(withdrawn=True)))
    text, eve, ecs = (output(name, None, True, overview).out for name in ("text", "eve", "ecs"))
    assert "\nwithdrawn: port scan" in text
    assert "3 incidents in all" in text
    assert eve.count('"flowmoth_withdrawn":["true"]') == ecs.count('"withdrawn":true') == 1


def test_siem_formats_have_no_hosts():
    with pytest.raises(InputError, match="--format json"):
        Printer(None, "eve", None, (), None, "host")
