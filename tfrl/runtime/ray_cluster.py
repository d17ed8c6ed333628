"""Starting a Ray that stays on loopback, or joining a cluster, by Ray's public settings alone."""

import contextlib
import importlib.util
import logging
import os
import socket
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from tfrl.errors import InputError
from tfrl.runtime import extras

LOOPBACK = "127.0.0.1"
# tfrl passes only small messages, and Ray would otherwise set aside 30% of the memory for them.
_OBJECT_STORE_BYTES = 200 * 2**20
# Outside its single-machine mode, Ray swaps 127.0.0.1 for an address that it finds by a socket to
# a public DNS server. It reads this switch as it is first imported.
_CLUSTER_MODE = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"


def require_installed(extra: str, needed_for: str) -> None:
    """Name the missing extra, without importing Ray before its mode is chosen."""
    if not importlib.util.find_spec("ray"):
        raise extras.missing(needed_for, extra)


def choose_mode(address: str | None) -> None:
    """For a Ray on this machine, this process and its children stay in single-machine mode."""
    if not address or address.startswith((f"{LOOPBACK}:", "localhost:")):
        if "ray" in sys.modules and os.environ.get(_CLUSTER_MODE) != "0":
            raise InputError(
                f"Ray was imported too early to be kept on loopback. Set {_CLUSTER_MODE}=0 first."
            )
        os.environ |= {_CLUSTER_MODE: "0", "RAY_USAGE_STATS_ENABLED": "0"}


@contextlib.contextmanager
def loopback_node() -> Iterator[dict[str, Any]]:
    """Arguments for a node that contacts no other address. Start it inside the block.

    Ray's API server asks cloud metadata addresses where it runs, even with the dashboard and usage
    reports off. Nothing here needs it, and Ray goes on without it if its port is taken. On finding
    a TPU, Ray would ask a metadata address too.
    """
    with socket.create_server((LOOPBACK, 0)) as taken:
        yield {
            "include_dashboard": False,
            "dashboard_host": LOOPBACK,
            "dashboard_port": taken.getsockname()[1],
            "object_store_memory": _OBJECT_STORE_BYTES,
            "resources": {"TPU": 0},
        }


@contextlib.contextmanager
def joined(
    address: str | None,
    extra: str,
    cores: int | None = None,
    variables: Mapping[str, str] | None = None,
) -> Iterator[ModuleType]:
    """Yield Ray, connected to `address`, or else to a new local node with that many `cores`."""
    if address and address != "auto":
        _require_listening(address)
    choose_mode(address)
    ray = extras.require("ray", extra, "Ray")
    options: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}
    options |= {"runtime_env": {"env_vars": dict(variables)}} if variables else {}
    try:
        try:
            if address:
                ray.init(address, **options)
            else:
                with loopback_node() as node:
                    ray.init("local", num_cpus=cores, **node, **options)
        except (ConnectionError, RuntimeError, ray.exceptions.AuthenticationError) as error:
            raise InputError(f"Cannot connect to Ray: {error}") from error
        yield ray
    finally:
        ray.shutdown()


def _require_listening(address: str) -> None:
    """Refuse a wrong address at once, where Ray itself would retry for minutes."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) >= 2**16:
        raise InputError(f"`address` takes HOST:PORT or auto, not {address!r}.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except OSError as error:
        raise InputError(f"No Ray cluster answers at {address}: {error}") from error
