"""Imports point one way, as docs/architecture.md says."""

import re

import pytest

from tests.toys import ROOT, python

CORE = {"ops", "envs", "datasets", "data", "networks", "training", "serving", "estimation"}
ALLOWED = {
    "ops": set(),
    "envs": {"ops"},
    "datasets": {"ops", "envs"},
    "data": {"ops", "envs", "datasets"},
    "networks": {"ops", "envs"},
    "training": {"ops", "envs", "datasets", "data", "networks"},
    "estimation": {"ops", "envs", "datasets", "data", "networks"},
    "serving": {"ops", "envs"},
    "agents": CORE,
    "runs": CORE | {"agents"},
    "sweeps": CORE | {"agents", "runs"},
}


@pytest.mark.parametrize("package", ALLOWED)
def test_a_package_imports_only_those_below_it(package):
    source = "".join(path.read_text() for path in (ROOT / "tfrl" / package).glob("*.py"))
    imported = set(re.findall(r"(?:from|import) tfrl\.(\w+)", source)) & ALLOWED.keys()
    assert imported - {package} <= ALLOWED[package]
    assert not re.search(r"(from|import) apps\b", source)


def test_importing_tfrl_loads_no_table_plotting_or_serving_library():
    heavy = ["onnx", "optuna", "ray", "starlette", "tensorflow_serving", "uvicorn"]
    done = python("-c", f"import sys, tfrl; print(sorted(sys.modules.keys() & {heavy}))")
    assert done.stdout == "[]\n", done.stderr
