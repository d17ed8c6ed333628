"""The free memory that the guards go by, on made-up control groups."""

import types

import psutil
import pytest

from tfrl.runtime import memory

V2 = {"memory.max": 1000, "memory.current": 700, "memory.stat": "anon 9\ninactive_file 50"}
V1 = {
    "memory.limit_in_bytes": 1000,
    "memory.usage_in_bytes": 700,
    "memory.stat": "inactive_file 1\ntotal_inactive_file 50\ntotal_active_file 20",
}


@pytest.mark.parametrize(
    ("membership", "groups", "expected"),
    [
        (None, {}, 5000),
        ("0::/", {"": V2}, 350),
        ("0::/", {"": V2 | {"memory.max": "max"}}, 5000),
        ("0::/", {"": V2 | {"memory.max": 10**6}}, 5000),
        ("0::/", {"": V2 | {"memory.max": 100}}, 0),
        ("0::/pod/job", {"pod": V2, "pod/job": V2 | {"memory.max": 2000}}, 350),
        ("5:cpu:/\n4:memory:/docker/abc\n0::/", {"memory": V1}, 370),
    ],
)
def test_the_tightest_limit_counts(membership, groups, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(available=5000))
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_MOUNT", tmp_path)
    if membership:
        (tmp_path / "cgroup").write_text(membership)
    for group, files in groups.items():
        (tmp_path / group).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (tmp_path / group / name).write_text(f"{content}\n")
    assert memory.available_memory() == expected
