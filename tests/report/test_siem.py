"""Names, types and values are those of Suricata's etc/schema.json and of the ECS reference."""

import re
import tomllib
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path

from flowmoth.report.attack import technique_name
from flowmoth.report.siem import ecs_event, eve_alert

PING = {"proto": "icmp", "id.orig_h": "2001:db8::1", "id.orig_p": 128, "id.resp_p": 0}


def test_eve_alert(incident):
    event = eve_alert(incident())
    metadata = event["alert"].pop("metadata")
    assert 0 < event.pop("flow_id") < 2**53
    assert event == {
        "timestamp": "2024-03-04T09:00:00.250000+0000",
        "event_type": "alert",
        "src_ip": "203.0.113.5",
        "src_port": 40000,
        "dest_ip": "10.0.0.12",
        "dest_port": 22,
        "proto": "TCP",
        "alert": {
            "action": "allowed",
            "gid": 1,
            "signature_id": 1900000,
            "rev": 1,
            "signature": "flowmoth port scan",
            "category": "Potentially Bad Traffic",
            "severity": 2,
        },
    }
    assert metadata["flowmoth_connections"] == ["1200"]
    assert metadata["flowmoth_reasons"][0].startswith("996 ports on one host")
    assert {type(value) for values in metadata.values() for value in values} == {str}


def test_eve_timestamp_keeps_its_fraction_on_a_whole_second(incident):
    pattern = r"\d{4}-\d{2}-\d{2}T\d{2}:\d{2}:\d{2}\.\d+[+\-]\d+"
    assert re.fullmatch(pattern, eve_alert(incident(start=0.0))["timestamp"])


def test_opening_and_closing_share_a_flow_id(incident):
    opened, closed, other = incident(status="open"), incident(), incident(id="other")
    assert (
        eve_alert(opened)["flow_id"] == eve_alert(closed)["flow_id"] != eve_alert(other)["flow_id"]
    )


def test_icmp_has_a_type_and_a_code_and_no_ports(incident):
    eve, ecs = eve_alert(incident(PING)), ecs_event(incident(PING))
    assert (eve["proto"], eve["icmp_type"], eve["icmp_code"]) == ("IPv6-ICMP", 128, 0)
    assert not {"src_port", "dest_port"} & set(eve)
    assert ecs["network"] == {"transport": "ipv6-icmp", "direction": "external"}
    assert "port" not in ecs["source"] | ecs["destination"]


def test_ecs_event(incident):
    event = ecs_event(incident())
    assert event["@timestamp"] == event["event"]["start"] == "2024-03-04T09:00:00.250000Z"
    assert event["ecs"] == {"version": "8.11.0"}
    assert event["event"]["kind"] == "alert"
    assert event["event"]["category"] == ["intrusion_detection", "network"]
    assert event["event"]["type"] == ["info"]
    assert event["event"]["duration"] == 23_250_000_000
    assert event["event"]["risk_score_norm"] == 93
    assert event["source"] == {"address": "203.0.113.5", "ip": "203.0.113.5", "port": 40000}
    assert event["destination"] == {"address": "10.0.0.12", "ip": "10.0.0.12", "port": 22}
    assert event["related"] == {"ip": ["203.0.113.5", "10.0.0.12"]}
    assert event["rule"]["id"] == "1900000"


def test_ecs_ip_fields_hold_only_addresses(incident):
    event = ecs_event(incident({"id.orig_h": "laptop-7"}, sources=("laptop-7",)))
    assert event["source"] == {"address": "laptop-7", "port": 40000}
    assert event["related"] == {"ip": ["10.0.0.12"]}


def test_both_formats_carry_host_names_and_techniques(infection):
    tunnel = infection.incidents[1]
    metadata = eve_alert(tunnel)["alert"]["metadata"]
    assert {name: metadata[f"flowmoth_{name}"] for name in ("host", "direction", "names")} == {
        "host": ["10.0.0.5"],
        "direction": ["outbound"],
        "names": ["tunnel.example"],
    }
    assert metadata["mitre_technique_id"] == ["T1071.004", "T1572"]
    ecs = ecs_event(tunnel)
    assert metadata["flowmoth_raised_by"] == list(ecs["flowmoth"]["raised_by"]) == ["dns-tunnel"]
    assert (ecs["host"], ecs["network"]["direction"]) == ({"ip": ["10.0.0.5"]}, "outbound")
    assert ecs["related"]["hosts"] == ["tunnel.example"]
    assert ecs["dns"]["question"]["name"].endswith("b2.tunnel.example")
    assert "domain" not in ecs["destination"]
    assert ecs_event(infection.incidents[0])["destination"]["domain"] == "cdn.evil.example"
    assert ecs["threat"] == {
        "framework": "MITRE ATT&CK",
        "technique": {
            "id": ["T1071", "T1572"],
            "name": ["Application Layer Protocol", "Protocol Tunneling"],
            "subtechnique": {"id": ["T1071.004"]},
        },
        "tactic": {"id": ["TA0011"], "name": ["Command and Control"]},
    }


def test_a_technique_that_is_not_known_here_keeps_its_id(incident):
    threat = ecs_event(incident(techniques=("T9999",)))["threat"]
    assert threat == {"framework": "MITRE ATT&CK", "technique": {"id": ["T9999"]}}
    assert "threat" not in ecs_event(incident())


def test_ecs_says_when_the_event_was_made(incident):
    before = datetime.now(UTC).replace(microsecond=0)
    assert before <= datetime.fromisoformat(ecs_event(incident())["event"]["created"])


def test_built_in_detections_have_the_manuals_signatures_and_named_techniques():
    manual = (Path(__file__).parents[2] / "docs/outputs.md").read_text()
    documents = [
        tomllib.loads(file.read_text())
        for file in (files("flowmoth.detections") / "builtin").iterdir()
        if file.name.endswith(".toml")
    ]
    detections = [document for document in documents if "family" in document]
    assert len(detections) > 10
    for detection in detections:
        assert (
            "| {family} | {signature_id} | {category} | {priority} |".format(**detection) in manual
        )
        assert all(map(technique_name, detection.get("techniques", ())))
