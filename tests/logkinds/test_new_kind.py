"""A log kind is one file. These tests add files to the package, in a process of their own."""

import json
import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"
CERTIFICATES = """
import polars as pl
from flowmoth.logkinds.declaration import Field, Hourly, LogKind, Zeek

KIND = LogKind(
    "certificates",
    {"ts": Field("time", "timestamp"), "cert.names": Field("list", "cert/names")},
    alike=("cert.names",),
    zeek=Zeek(("certs",), known_by=("cert.names",)),
    eve="cert",
    rollup=Hourly("certs", source=pl.lit(""), key={"names": pl.col("cert.names")}),
)
"""
PROGRAM = """
import flowmoth.logkinds
flowmoth.logkinds.__path__.append("logkinds")

import polars as pl
from flowmoth import extract
from flowmoth.core.schema import ReadOptions
from flowmoth.core.tally import Tally
from flowmoth.features.rollups.records import roll_up
from flowmoth.features.rollups.store import RollupStore
from flowmoth.features.subjects.census import take_census
from flowmoth.core.site import Site
from flowmoth.pipeline.inputs import open_inputs

for log in ("software", "certs"):
    extract("logs", f"{log}.parquet", log=log)
store = RollupStore(most_rows=1)
for step in open_inputs("logs", ReadOptions(), Tally()).events():
    store.add(roll_up(step))
assert take_census(store.parts(), Site()) is None
for name in ("programs", "certs"):
    rows = pl.concat(part[name] for part in store.parts().map_sources(dict))
    rows.write_parquet(f"rollup-{name}.parquet")
"""
START = 1_700_000_000.25
SOFTWARE = [
    {"ts": START + at, "host": host, "software_type": "HTTP::BROWSER", "unparsed_version": name}
    for at, host, name in (
        (0, "10.0.0.5", "curl/8.5"),
        (60, "10.0.0.5", "curl/8.5"),
        (90, "10.0.0.6", "null"),
    )
]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    example = re.search(r"```python\n# (logkinds/\w+\.py)\n(.*?)```", PAGE.read_text(), re.DOTALL)
    rows = ["\t".join(map(str, record.values())) for record in SOFTWARE]
    event = {"timestamp": "2023-11-14T22:14:00.5+0000", "event_type": "cert"}
    files = {
        example[1]: [example[2]],
        "logkinds/certs.py": [CERTIFICATES],
        "logs/software.log": ["#path\tsoftware", "\t".join(["#fields", *SOFTWARE[0]]), *rows],
        "logs/again.json": map(json.dumps, SOFTWARE),
        "logs/certs.json": [json.dumps({"ts": START, "cert.names": ["a.example", "b,c"]})],
        "logs/eve.json": [json.dumps(event | {"cert": {"names": ["a.example", "b,c"]}})],
    }
    for name, lines in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("\n".join(lines) + "\n")
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=folder, check=True)
    return lambda name: pl.read_parquet(folder / f"{name}.parquet")


def test_the_manuals_example_is_read_once_and_rolled_up(written):
    assert written("software").to_dicts() == SOFTWARE
    rollup = written("rollup-programs").sort("source")
    assert rollup.select("source", "program", "connections", "start", "end").rows() == [
        ("10.0.0.5", "curl/8.5", 2, START, START + 60),
        ("10.0.0.6", "null", 1, START + 90, START + 90),
    ]


def test_a_log_without_any_address_is_read_from_zeek_and_suricata(written):
    assert written("certs")["cert.names"].to_list() == [r"a.example,b\x2cc"] * 2
    rollup = written("rollup-certs")
    assert rollup.select("source", "connections").rows() == [("", 2)]
    assert "target" not in rollup.columns
