"""Which format a source holds, judged by its content alone."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal, get_args
from weakref import WeakKeyDictionary

import polars as pl

from flowmoth.errors import InputError
from flowmoth.io.sources import ZIP_MAGIC, Source, is_tar
from flowmoth.io.text import utf8_lines

Format = Literal[
    "pcap",
    "pcapng",
    "zeek-tsv",
    "zeek-json",
    "eve",
    "argus",
    "nfdump",
    "nfdump-json",
    "aws",
    "azure",
    "connections",
    "csv",
    "arff",
    "parquet",
    "xlsx",
]

TRAFFIC_FORMATS = frozenset(get_args(Format)) - {"csv", "arff", "parquet", "xlsx"}
PARQUET_MAGIC = b"PAR1"
LOG_CHUNK_BYTES = 8 << 20  # each parse has a fixed cost of some milliseconds

# Microsecond, nanosecond and Kuznetzov's patched captures, in either byte order.
_PCAP_MAGIC = tuple(
    magic.to_bytes(4, order)
    for magic in (0xA1B2C3D4, 0xA1B23C4D, 0xA1B2CD34)
    for order in ("big", "little")
)
_PCAPNG_MAGIC = b"\n\r\r\n"
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")
# NUL alone is no proof: exports from fixed-width fields pad text with it.
_BINARY = re.compile(rb"\A\0|\0.*[\1-\10\16-\31]|[\1-\10\16-\31].*\0", re.DOTALL)
_UNSUPPORTED = {
    rb"\x04\x22\x4d\x18": "compressed with LZ4: pipe it through `lz4 -dc`",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7-Zip or RAR archive: unpack it first",
    rb"\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed twice: unpack it once",
    rb"\xd0\xcf\x11\xe0": "an xls or password-protected workbook: save it as plain xlsx or CSV",
    rb"\x0c\xa5[\1\2]\0": "a binary nfcapd file: convert it with `nfdump -R FOLDER -o json`",
    rb"(?:[ -~]\0){8}|(?:\0[ -~]){8}": "UTF-16 without a byte-order mark: save it as UTF-8",
    rb"[-+\d.]+(?: \d+:[-+\d.eE]+){2}": "in LIBSVM's sparse format: save it as CSV",
    rb"%PDF-": "a PDF document",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page or XML, perhaps from a failed download",
    rb"version https://git-lfs": "a Git LFS pointer: fetch the data with `git lfs pull`",
}
_HEADERS: tuple[tuple[Format, set[str]], ...] = (
    ("connections", {"ts", "id_orig_h", "id_resp_h"}),
    ("nfdump", {"ts", "sa", "da"}),
    ("nfdump", {"firstseen", "srcaddr", "dstaddr"}),
    ("argus", {"starttime", "srcaddr", "dstaddr"}),
    ("aws", {"start", "srcaddr", "dstaddr"}),
    ("aws", {"start", "pkt_srcaddr", "pkt_dstaddr"}),
)
_JSON_KEYS: dict[Format, str] = {
    "eve": "event_type",
    "azure": "flowTuples|flowLogVersion",
    "nfdump-json": "src[46]_addr|export_sysid",
    "zeek-json": "ts|_path|id[._]orig_h",
}
_AWS_WITHOUT_HEADER = re.compile(r"\s*(\d{4}-\S+ )?2 \w+ eni-\w+( +\S+){11} *$", re.MULTILINE)
_AWS_CUSTOM = re.compile(r".*\beni-[0-9a-f]{8,17} .*\b(ACCEPT|REJECT|NODATA)\b")
_HEADER_LINES = 30
_detected: WeakKeyDictionary[Source, Format] = WeakKeyDictionary()


def detect_format(source: Source) -> Format:
    """The format of a source. Text that is nothing else is `csv`, whatever its delimiter."""
    if source not in _detected:
        _detected[source] = _format_of(source)
    return _detected[source]


def _format_of(source: Source) -> Format:
    head = source.head
    if head.startswith(_PCAP_MAGIC):
        return "pcap"
    if head.startswith(_PCAPNG_MAGIC) and b"\0" in head[:24]:
        return "pcapng"
    if head.startswith(PARQUET_MAGIC) and b"\0" in head:
        found = _by_names(parquet_schema(source))
        return found if found in ("connections", "aws") else "parquet"
    if head.startswith(ZIP_MAGIC) or is_tar(head):
        if is_tar(head) or (source.member is not None and source.members()[0].member is not None):
            raise InputError(f"{source.name} is an archive inside an archive: unpack it first")
        return "xlsx"
    for pattern, what in _UNSUPPORTED.items():
        if re.match(pattern, head):
            raise InputError(f"{source.name} is {what}")
    if _BINARY.search(head, 0, 1024) and not head.startswith(_UTF16_MARKS):
        raise InputError(
            f"{source.name} is not a capture, a connection log or a table: its content is binary"
        )
    return _text_format(next(utf8_lines([head], source.name), b"").decode(), source.name)


def text_chunks(source: Source, format: Format) -> Iterator[bytes]:
    """Runs of whole lines. Azure writes a whole file on one, which is broken between strings."""
    if format != "azure":
        return source.text_chunks(LOG_CHUNK_BYTES)
    return utf8_lines((b'",\n"'.join(c.rsplit(b'","', 1)) for c in source.chunks()), source.name)


def parquet_schema(source: Source) -> dict[str, pl.DataType]:
    try:
        with open(str(source.on_disk().path), "rb") as file:  # noqa: PTH123
            return dict(pl.read_parquet_schema(file))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"{source.name} is a damaged Parquet file, or was cut short") from error


def _text_format(text: str, name: str) -> Format:
    if re.search(r'^"?#(separator|fields)\s', text, re.MULTILINE):
        return "zeek-tsv"
    if re.search(r"^[ \t]*@(relation|attribute)\s", text, re.MULTILINE | re.IGNORECASE):
        return "arff"
    # A log that was cut from a longer one may begin inside a record.
    if re.match(r'([^\n]*\n)??[\s\[]*\{\s*"', text):
        for format, keys in _JSON_KEYS.items():
            if re.search(rf'"({keys})\\?"\s*:', text):
                return format
        raise InputError(f"{name} is JSON, but no log of Zeek, Suricata, nfdump or Azure")
    if _AWS_WITHOUT_HEADER.match(text):
        return "aws"
    if _AWS_CUSTOM.match(text[:2000]):
        raise InputError(f"{name} is a VPC flow log in a custom format: put its field names first")
    for line in text.split("\n", _HEADER_LINES)[:_HEADER_LINES]:
        if found := _by_names(re.findall(r"[\w.]+", line)):
            return found
    return "csv"


def _by_names(names: Iterable[str]) -> Format | None:
    given = {name.strip().casefold().replace(".", "_").replace("-", "_") for name in names}
    return next((found for found, needed in _HEADERS if needed <= given), None)
