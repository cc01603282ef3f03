"""What the page's filter knows of an incident or lead, packed so that a sweep stays small."""

import socket
from collections.abc import Iterable
from typing import Any

from flowmoth.report.wording import printable


def search_index(
    addresses: Iterable[str], services: Iterable[str] = (), words: Iterable[str] = ()
) -> dict[str, Any]:
    """`v4` and each protocol's `ports` are `runs`, `v6` is hex, and `words` is matched in part.

    A service is as in `22/tcp`, or a port alone. What is no address or port counts as a word.
    """
    v4, v6, rest = [], [], list(words)
    for address in set(addresses):
        try:
            if ":" in address:
                v6.append(socket.inet_pton(socket.AF_INET6, address.partition("%")[0]).hex())
            else:
                v4.append(int.from_bytes(socket.inet_pton(socket.AF_INET, address)))
        except (OSError, ValueError):
            rest.append(address)
    ports: dict[str, list[int]] = {}
    for service in set(services):
        port, _, protocol = service.partition("/")
        if port.isdecimal():
            ports.setdefault(protocol, []).append(int(port))
        else:
            rest.append(service)
    index = {
        "v4": runs(v4),
        "v6": sorted(v6),
        "ports": {protocol: runs(ports[protocol]) for protocol in sorted(ports)},
        "words": printable(" ".join(sorted(set(filter(None, rest))))).lower(),
    }
    return {name: part for name, part in index.items() if part}


def runs(numbers: Iterable[int]) -> list[int]:
    """Each run of consecutive numbers as how many to skip and how many to take: 3, 4, 9 is
    [3, 2, 4, 1]."""
    packed: list[int] = []
    end = 0
    for number in sorted(set(numbers)):
        if packed and number == end:
            packed[-1] += 1
        else:
            packed += [number - end, 1]
        end = number + 1
    return packed
