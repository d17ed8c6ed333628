"""`make quick` keeps reaching every folder of tests and every agent."""

import re

import pytest

from tests.toys import ROOT

pytestmark = pytest.mark.quick

FILES = sorted((ROOT / "tests").rglob("test_*.py"))


def test_every_folder_has_a_quick_test():
    marked = [path for path in FILES if "pytest.mark.quick" in path.read_text()]
    assert {path.parent for path in marked} == {path.parent for path in FILES}


def test_a_quick_contract_test_runs_over_the_whole_registry():
    contract = "".join(path.read_text() for path in FILES if path.parent.name == "contract")
    assert re.search(r'mark\.quick\n@pytest\.mark\.parametrize\("algo", AGENTS\)', contract)
