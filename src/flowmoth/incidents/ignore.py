"""The ignore list: a TOML file that says which alerts are not to become incidents."""

import ipaddress
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_, or_
from pathlib import Path
from typing import Any

import polars as pl

from flowmoth.core.schema import name_key
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.io.text import utf8_lines

MAX_FILE_BYTES = 4 * 2**20
_MAX_PORT = 65535
_ENDS = {
    "addresses": ("id.orig_h", "id.resp_h"),
    "networks": ("id.orig_h", "id.resp_h"),
    "sources": ("id.orig_h",),
    "targets": ("id.resp_h",),
}
_KEYS = (*_ENDS, "ports", "families")


class IgnoreList:
    """An alert is hidden if it matches any key at the top, or all the keys of one `[[rule]]`.

    The file is read again whenever it changes, so that an edit applies to a running job.
    """

    def __init__(self, path: str | os.PathLike[str], families: Sequence[str], tally: Tally) -> None:
        """`families` are those that can occur. Any other in the file is taken for a slip."""
        self._path, self._families, self._tally = Path(path), families, tally
        self._stamp = self._current_stamp()
        self._rules = self._read()

    def apply(self, alerts: pl.DataFrame) -> pl.DataFrame:
        """The alerts that are left. The tally counts the others."""
        self._refresh()
        if not self._rules or alerts.is_empty():
            return alerts
        hidden = reduce(
            or_, (reduce(and_, (t.holds(alerts) for t in rule)) for rule in self._rules)
        )
        self._tally.add("hidden", "alerts on the ignore list", int(hidden.sum()))
        return alerts.filter(~hidden)

    def _refresh(self) -> None:
        stamp = self._current_stamp()
        if stamp is None or stamp == self._stamp:
            return
        self._stamp = stamp
        try:
            self._rules = self._read()
        except InputError as error:
            self._tally.warn(f"{error}; the list as it was before stays in force")

    def _current_stamp(self) -> tuple[int, int] | None:
        """None for a pipe, which can be read only once, and while an editor replaces the file."""
        try:
            status = self._path.stat()
        except OSError:
            return None
        return (status.st_mtime_ns, status.st_size) if self._path.is_file() else None

    def _read(self) -> list[list["_Test"]]:
        try:
            with self._path.open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
            if len(data) > MAX_FILE_BYTES:
                raise InputError(f"it is larger than {MAX_FILE_BYTES // 2**20} MiB")
            text = b"".join(utf8_lines([data], "it")).decode()
            return _parse(tomllib.loads(text), self._families)
        except OSError as error:
            problem = error.strerror or str(error)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            problem = f"it is not valid TOML: {error}"
        except InputError as error:
            problem = str(error)
        raise InputError(f"cannot use the ignore list {self._path}: {problem}")


@dataclass(frozen=True)
class _Hosts:
    columns: tuple[str, ...]
    prefixes: frozenset[tuple[int, int, int]]
    """Each network's IP version, host bits, and address without those bits."""

    def holds(self, alerts: pl.DataFrame) -> pl.Series:
        shapes = {prefix[:2] for prefix in self.prefixes}

        def listed(text: str) -> bool:
            try:
                address = ipaddress.ip_address(text)
            except ValueError:
                return False
            return any(
                (address.version, bits, int(address) >> bits) in self.prefixes for _, bits in shapes
            )

        ends = [alerts[column] for column in self.columns]
        hits = pl.Series(list(filter(listed, pl.concat(ends).unique())), dtype=pl.String)
        return reduce(or_, (end.is_in(hits.implode()) for end in ends))


@dataclass(frozen=True)
class _Columns:
    test: pl.Expr

    def holds(self, alerts: pl.DataFrame) -> pl.Series:
        return alerts.select(self.test.fill_null(False)).to_series()


_Test = _Hosts | _Columns


def _parse(document: dict[str, Any], families: Sequence[str]) -> list[list[_Test]]:
    tables = document.pop("rule", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError("write each rule under a line [[rule]]")
    if not all(tables):
        raise InputError("a [[rule]] without keys would hide everything")
    alone = [[test] for test in _tests(document, families)]
    return alone + [_tests(table, families) for table in tables]


def _tests(table: Mapping[str, Any], families: Sequence[str]) -> list[_Test]:
    tests: list[_Test] = []
    for key, given in table.items():
        values = given if isinstance(given, list) else [given]
        if key in _ENDS:
            tests.append(_Hosts(_ENDS[key], frozenset(map(_prefix, values))))
        elif key == "ports":
            ports = sorted({port for span in set(map(_port_range, values)) for port in span})
            has_ports = pl.col("proto").is_in(["tcp", "udp"])
            tests.append(_Columns(has_ports & pl.col("id.resp_p").is_in(ports)))
        elif key == "families":
            names = [_family(value, families) for value in values]
            tests.append(_Columns(pl.col("family").is_in(names)))
        else:
            raise InputError(f"{key!r} is not a key; use {', '.join(_KEYS)} or [[rule]]")
    return tests


def _prefix(value: Any) -> tuple[int, int, int]:
    try:
        network = ipaddress.ip_network(value.strip(), strict=False)
    except (ValueError, AttributeError):
        raise InputError(
            f'{value!r} is not an address or a network, such as "10.0.0.5" or "10.0.0.0/24"'
        ) from None
    bits = network.max_prefixlen - network.prefixlen
    return network.version, bits, int(network.network_address) >> bits


def _port_range(value: Any) -> range:
    found = re.fullmatch(r"(\d{1,5})(?: *- *(\d{1,5}))?", str(value).strip())
    if found and int(found[1]) <= int(found[2] or found[1]) <= _MAX_PORT:
        return range(int(found[1]), int(found[2] or found[1]) + 1)
    raise InputError(f'{value!r} is not a port or a range of ports, such as 443 or "8000-8100"')


def _family(value: Any, families: Sequence[str]) -> str:
    def key(name: str) -> str:
        return name_key(name.replace("-", " "))

    for family in families:
        if key(family) == key(str(value)):
            return family
    raise InputError(f"{value!r} is not a family; choose from {', '.join(families)}")
