"""Input past a limit gets its message, in a process whose memory and time are capped."""

import gzip
import json
import re
import struct
import subprocess
import sys

import pytest
import xlsxwriter

from tests.io.logs.samples import json_lines, zeek_header, zeek_objects, zeek_tsv
from tests.io.packets import traces

READ_EACH = """
import json, pathlib, resource, sys
# This also counts the pages that the flow meter reserves and never touches.
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
import flowmoth
from flowmoth.errors import InputError
from flowmoth.io.sources import Source
from flowmoth.io.traffic import read_traffic
from flowmoth.core.schema import ReadOptions
from flowmoth.core.tally import Tally
results = {}
for path in pathlib.Path(sys.argv[1]).iterdir():
    try:
        tally = Tally()
        if path.suffix:
            rows = sum(len(part) for part in read_traffic([Source(path)], ReadOptions(), tally))
        else:
            rows = len(flowmoth.read(path))
        said = [*tally.unreadable, *tally.warnings]
        results[path.name] = f"read {rows} rows; {said}"
    except InputError as error:
        results[path.name] = str(error)
status = pathlib.Path("/proc/self/status")
if status.exists():
    peak_kilobytes = int(status.read_text().split("VmHWM:")[1].split()[0])
    assert peak_kilobytes < 1 << 20, peak_kilobytes
print(json.dumps(results))
"""
READ_CAPTURE = "import flowmoth, sys; flowmoth.read(sys.argv[1])"
EXPECTED = {
    "endless-line": "a line longer than the limit of 16 MiB",
    "long-field": "longer than the limit of 131,072 characters",
    "many-columns": "has 200,000 columns; the limit is 10,000",
    "many-labels": "more than 1,000 different values",
    "far-cell": "spans more than the limit of 30,000,000 cells",
    "wide-and-blank": "read 2 rows",
    "endless-line.log": "read 3 rows.*a line longer than the limit of 16 MiB",
    "many-fields.log": "more than the limit of 2000 fields",
    "deep.json": "read 3 rows.*nested deeper than the limit of 64 levels",
    "deep-pretty.json": "not valid JSON in the record that begins on line 1",
    "endless-record.json": "a record longer than the limit of 16 MiB",
    "long-packet.pcap": "read 1 rows.*over 1,048,576 bytes",
    "long-block.pcapng": "read 1 rows.*the limit is 16,777,216",
    "many-interfaces.pcapng": "read 1 rows.*over 4,096 interfaces",
}


def endless(start, piece):
    """Members of a gzip file follow each other, so this unpacks to 4 GiB."""
    return gzip.compress(start) + gzip.compress(piece * ((4 << 20) // len(piece))) * 1024


def traffic_files():
    packet, huge, deep = [traces.ip(17, traces.udp())], 0xFFFFFFF0, "[" * 10**6 + "]" * 10**6
    pcap, pcapng = traces.pcap(packet), traces.pcapng(packet)
    return {
        "endless-line.log": endless(zeek_tsv().encode(), b"x"),
        "many-fields.log": zeek_header("ts " * 500_000).encode(),
        "deep.json": f'{json_lines(zeek_objects())}{{"conn_state":{deep}}}\n'.encode(),
        "deep-pretty.json": f'{{\n"ts":\n{deep}\n}}\n'.encode(),
        "endless-record.json": endless(b'{\n"ts": [\n', b'"' + b"x" * 1000 + b'",\n'),
        "long-packet.pcap": endless(pcap + struct.pack("<4I", traces.START, 0, huge, huge), b"x"),
        "long-block.pcapng": endless(pcapng + struct.pack("<2I", 6, huge), b"x"),
        "many-interfaces.pcapng": endless(pcapng, traces.interface()),
    }


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    for name, content in traffic_files().items():
        (folder / name).write_bytes(content)
    (folder / "endless-line").write_bytes(endless(b"", b"1,"))
    (folder / "long-field").write_text(f"a,label\n{'x' * 200_000},normal\n")
    (folder / "many-columns").write_text((",".join(["1"] * 200_000) + "\n") * 3)
    (folder / "many-labels").write_text("a,label\n" + "".join(f"1,x{n}\n" for n in range(1500)))
    wide = ",".join(f"c{n}" for n in range(400)) + "\n" + (",".join(["1"] * 400) + "\n") * 2
    (folder / "wide-and-blank").write_text(wide + "\n" * 400_000)
    with xlsxwriter.Workbook(folder / "far-cell") as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "a")
        sheet.write(1_000_000, 16_000, 1)
    command = [sys.executable, "-c", READ_EACH, str(folder)]
    environment = {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
    # Compiling the packet kernels, once after an install, must not count against the limits.
    small = tmp_path_factory.mktemp("warm-up") / "small.pcap"
    small.write_bytes(traces.pcap([traces.ip(17, traces.udp())]))
    warm_up = [sys.executable, "-c", READ_CAPTURE, str(small)]
    subprocess.run(warm_up, env=environment, timeout=300, check=True)
    return json.loads(subprocess.check_output(command, env=environment, timeout=300))


@pytest.mark.parametrize("name", EXPECTED)
def test_input_past_a_limit(results, name):
    assert re.search(EXPECTED[name], results[name])
