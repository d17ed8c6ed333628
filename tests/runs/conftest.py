import shutil
import sys

import pytest

from tests.toys import ROOT


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Works in a copy of the folders that a release wrote, whose own module is not yet imported."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "tests/stored")
    shutil.copytree(ROOT / "tests/stored/2/folders", tmp_path, dirs_exist_ok=True)
    yield tmp_path
    sys.modules.pop("own_room", None)
