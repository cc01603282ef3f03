"""A Wireshark display filter for an incident."""

import ipaddress
import re
from collections.abc import Collection, Sequence

_MOST = 8
_PLAIN_NAME = re.compile(r"[a-z0-9_.-]+")


def display_filter(
    sources: Sequence[str],
    targets: Sequence[str],
    ports: Sequence[int],
    protocols: Collection[str],
    domains: Sequence[str] = (),
) -> str:
    """Both directions of the traffic. A side with many hosts is left open, unless both are so.

    `domains` narrow it to their look-ups.
    """
    sides = [side for side in (sources, targets) if len(side) <= _MOST] or [targets[:_MOST]]
    tests = [[test for address in side if (test := _address_test(address))] for side in sides]
    transports = [name for name in ("tcp", "udp") if name in protocols]
    if 0 < len(ports) <= _MOST:
        transports = [f"{name}.port == {port}" for name in transports for port in ports]
    if set(protocols) <= {"tcp", "udp", "icmp"}:
        tests.append(transports + (["icmp", "icmpv6"] if "icmp" in protocols else []))
    # A log's text must not reach a filter as it is.
    if len(domains) <= _MOST and all(map(_PLAIN_NAME.fullmatch, domains)):
        tests.append([f'lower(dns.qry.name) contains "{domain}"' for domain in domains])
    either = (one[0] if len(one) == 1 else f"({' || '.join(one)})" for one in tests if one)
    return " && ".join(either)


def _address_test(address: str) -> str | None:
    try:
        parsed = ipaddress.ip_address(address.partition("%")[0])
    except ValueError:
        return None
    return f"{'ip' if parsed.version == 4 else 'ipv6'}.addr == {parsed}"
