"""How much memory this process can still take, which in a container is less than the machine's."""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIP = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")
# For cgroup v2 (whose controller has no name) and v1: the file of the limit, the file of the usage,
# and the prefix of the keys in memory.stat that count a group's children too.
_LAYOUTS = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def available_memory() -> int:
    """In bytes: the least that the machine, or any control group around this process, has left."""
    return max(min([int(psutil.virtual_memory().available), *_left_in_groups()]), 0)


def _left_in_groups() -> Iterator[int]:
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controller, name = line.split(":", 2)
        if controller in _LAYOUTS:
            # A container may see its own group at the mount's root, whatever the group's name.
            group = PurePosixPath(name.lstrip("/"))
            for each in (group, *group.parents):
                # A group without a limit has no such file, or holds "max" in it.
                with contextlib.suppress(OSError, ValueError):
                    yield _left_in(_MOUNT / controller / each, *_LAYOUTS[controller])


def _left_in(group: Path, limit: str, usage: str, prefix: str) -> int:
    left = int((group / limit).read_text()) - int((group / usage).read_text())
    statistics = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    # Cached files count as used, but the kernel drops them to make room.
    return left + sum(int(statistics.get(f"{prefix}{k}_file", 0)) for k in ("active", "inactive"))
