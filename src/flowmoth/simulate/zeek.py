"""Writing connections as Zeek's conn.log, and names as its other logs."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, Literal

import polars as pl

from flowmoth.core.atomic import atomic_write
from flowmoth.core.events import Events
from flowmoth.core.schema import NORMAL
from flowmoth.simulate.records import end_time

_FIELDS = {
    "ts": "time",
    "uid": "string",
    "id.orig_h": "addr",
    "id.orig_p": "port",
    "id.resp_h": "addr",
    "id.resp_p": "port",
    "proto": "enum",
    "service": "string",
    "duration": "interval",
    "orig_bytes": "count",
    "resp_bytes": "count",
    "conn_state": "string",
    "missed_bytes": "count",
    "orig_pkts": "count",
    "orig_ip_bytes": "count",
    "resp_pkts": "count",
    "resp_ip_bytes": "count",
}
# As in the Stratosphere Lab's labelled logs.
_LABEL_FIELDS = {"label": "string", "detailed-label": "string"}
_PREAMBLE = "#separator \\x09\n#set_separator\t,\n#empty_field\t(empty)\n#unset_field\t-\n"


def write_zeek(
    connections: pl.DataFrame | Iterable[pl.DataFrame],
    path: str | os.PathLike[str],
    *,
    format: Literal["tsv", "json"] = "tsv",
    labels: bool = False,
) -> None:
    """Write one frame, or consecutive pieces, in the order in which Zeek would expire them."""
    fields = _FIELDS | _LABEL_FIELDS if labels else _FIELDS
    pieces = [connections] if isinstance(connections, pl.DataFrame) else connections
    with atomic_write(path) as file:
        if format == "tsv":
            file.write(_header("conn", fields))
        for piece in _in_expiry_order(pieces):
            rows = _with_zeek_fields(piece).select(list(fields))
            (_write_tsv if format == "tsv" else _write_json)(rows, file)


def write_zeek_folder(
    events: Events, folder: str | os.PathLike[str], *, format: Literal["tsv", "json"] = "tsv"
) -> None:
    """Write conn.log, and dns.log, ssl.log and http.log where there are such records."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    write_zeek(events.conn, Path(folder, "conn.log"), format=format)
    for log, records in events.logs():
        if log not in ("dns", "ssl", "http"):
            continue
        rows = records if log == "dns" else records.drop("proto")
        with atomic_write(Path(folder, f"{log}.log")) as file:
            if format == "tsv":
                types = _FIELDS | {"answers": "vector[string]"}
                file.write(_header(log, {name: types.get(name, "string") for name in rows.columns}))
                _write_tsv(rows, file)
            else:
                _write_json(rows.with_columns(pl.col("^answers$").str.split(",")), file)


def _header(log: str, fields: dict[str, str]) -> bytes:
    names, types = "\t".join(fields), "\t".join(fields.values())
    return f"{_PREAMBLE}#path\t{log}\n#fields\t{names}\n#types\t{types}\n".encode()


def _in_expiry_order(pieces: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    wait = pl.when(pl.col("proto") != "tcp").then(60).when(conn_state="S1").then(300).otherwise(5)
    expiry = end_time() + wait
    held: list[pl.DataFrame] = []
    for piece in pieces:
        rows = pl.concat([*held, piece]).sort(expiry, maintain_order=True)
        due = rows.select((expiry <= pl.col("ts").max()).sum()).item()
        yield rows[:due]
        held = [rows[due:]]
    yield from held


def _with_zeek_fields(rows: pl.DataFrame) -> pl.DataFrame:
    headers = pl.when(proto="tcp").then(40).otherwise(28)
    normal = pl.col("family") == NORMAL
    return rows.with_columns(
        *(
            (pl.col(f"{side}_bytes").fill_null(0) + headers * pl.col(f"{side}_pkts")).alias(
                f"{side}_ip_bytes"
            )
            for side in ("orig", "resp")
        ),
        pl.when(~normal).then("label").alias("detailed-label"),
        label=pl.when(normal).then(pl.lit("Benign")).when(~normal).then(pl.lit("Malicious")),
        missed_bytes=0,
    )


def _write_tsv(rows: pl.DataFrame, file: BinaryIO) -> None:
    rows.write_csv(
        file,
        include_header=False,
        separator="\t",
        null_value="-",
        float_precision=6,
        float_scientific=False,
        quote_style="never",
    )


def _write_json(rows: pl.DataFrame, file: BinaryIO) -> None:
    # Zeek omits unset keys. The first key, ts, is always set.
    line = pl.struct(pl.all()).struct.json_encode().str.replace_all(r',"[\w.-]+":null', "")
    rows.select(line).write_csv(file, include_header=False, quote_style="never")
