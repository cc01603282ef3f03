"""Reaching a Dask scheduler, or starting one on this machine."""

import logging
import socket
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from typing import Any

from flowmoth.errors import FlowmothError

LOCAL = "local"

_CLOSING_SECONDS = 5
_CLIENT_CONFIG = {"distributed.admin.large-graph-warning-threshold": "1 TB"}


class ClusterError(FlowmothError):
    """The cluster cannot be reached, or cannot do the work."""


@contextmanager
def connected(address: str, n_jobs: int | None, timeout: float) -> Iterator[Any]:
    """A Dask client for the block, and for `LOCAL` a cluster too."""
    if find_spec("distributed") is None:
        raise ClusterError("a cluster needs Dask: pip install 'flowmoth[dask]'")
    import dask.config

    with ExitStack() as stack:
        stack.enter_context(_dask_silenced())
        stack.enter_context(dask.config.set(_CLIENT_CONFIG))
        if address == LOCAL:
            local = _start_local(stack, n_jobs)
            client = _connect(local.scheduler_address, timeout, local.security)
        else:
            client = _connect(address, timeout)
        try:
            yield client
        finally:
            with suppress(OSError):  # A scheduler that has gone must not hide the real error.
                client.close(timeout=_CLOSING_SECONDS)


def _connect(address: str, timeout: float, security: Any = None) -> Any:
    """Without `security`, Dask's own settings say which credentials to use."""
    from distributed import Client
    from distributed.versions import VersionMismatchWarning

    try:
        _await_greeting(address, timeout)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", VersionMismatchWarning)
            client = Client(address, timeout=timeout, set_as_default=False, security=security)
    except (ValueError, OverflowError) as error:
        raise ClusterError(
            f"{address!r} is no cluster address: give tcp://HOST:PORT or {LOCAL}"
        ) from error
    except OSError as error:
        cause = ", or it does not take these credentials" if address.startswith("tls:") else ""
        raise ClusterError(f"no Dask scheduler answers at {address}{cause}") from error
    except Exception as error:  # such as for a worker's address, or TLS that is not set up
        cause = str(error).partition("\n")[0]
        raise ClusterError(f"cannot use {address} as a Dask scheduler: {cause}") from error
    if any(warning.category is VersionMismatchWarning for warning in caught):
        logging.getLogger("flowmoth").warning(
            "the cluster has other versions of Python or its libraries, so results may differ"
        )
    return client


def _await_greeting(address: str, timeout: float) -> None:
    """A scheduler speaks first, and its client would wait for ever at a port where none does."""
    from distributed.comm import get_address_host_port, parse_address

    host, port = get_address_host_port(address)
    if not host or not 0 < port < 1 << 16:
        raise ValueError(address)
    if parse_address(address)[0] == "tcp":
        with socket.create_connection((host, port), timeout) as probe:
            length = int.from_bytes(probe.recv(8, socket.MSG_WAITALL), "little")
        if not 0 < length < 1 << 16:
            raise ConnectionError


def _start_local(stack: ExitStack, n_jobs: int | None) -> Any:
    from flowmoth.cluster.local import local_cluster

    try:
        return stack.enter_context(local_cluster(n_jobs))
    except (RuntimeError, OSError) as error:
        raise ClusterError(
            "cannot start local workers; a script must start them under "
            '`if __name__ == "__main__":`'
        ) from error


@contextmanager
def _dask_silenced() -> Iterator[None]:
    """Dask logs pages of traceback about what `ClusterError` says in a line."""
    import distributed  # It sets its log levels when imported.

    names = (distributed.__name__, "distributed.client", "distributed.gc", "tornado.application")
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    for logger in levels:
        logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
