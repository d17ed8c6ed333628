import socket

import pytest

from tests.toys import python
from tfrl.errors import InputError
from tfrl.sweeps.cluster import Resources, concurrency, connected

NODES = [{"CPU": 8, "GPU": 1}, {"CPU": 3}]


def test_a_ray_that_was_imported_too_early_is_refused_and_one_in_time_keeps_loopback():
    program = """
import os, sys, tfrl.runtime.ray_cluster
os.environ.pop("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", None)
sys.modules["ray"] = object()
try:
    tfrl.runtime.ray_cluster.choose_mode(None)
except tfrl.InputError as error:
    print(error)
del sys.modules["ray"]
tfrl.runtime.ray_cluster.choose_mode(None)
from ray._private import services
services.node_ip_address_from_perspective = lambda _: "looked for a route"
print(services.resolve_ip_for_localhost("127.0.0.1"))
"""
    refusal, address = python("-c", program).stdout.splitlines()
    assert "too early" in refusal
    assert address == "127.0.0.1"


@pytest.mark.parametrize(
    ("asked", "expected"),
    [({}, 11), ({"cpus": 2}, 5), ({"gpus": 0.25}, 4), ({"address": "auto", "workers": 30}, 30)],
)
def test_how_many_trials_fit(asked, expected):
    assert concurrency(Resources(**asked), NODES) == expected


def test_a_trial_that_fits_no_node_is_refused():
    with pytest.raises(InputError, match="3 cores and 0 GPUs"):
        concurrency(Resources(gpus=0.5), NODES[1:])


def test_an_address_where_nothing_listens():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        resources = Resources(address=f"127.0.0.1:{unused.getsockname()[1]}")
        with pytest.raises(InputError, match="No Ray cluster answers"), connected(resources):
            pass


def test_an_address_without_a_port():
    with pytest.raises(InputError, match="HOST:PORT"), connected(Resources(address="127.0.0.1")):
        pass
