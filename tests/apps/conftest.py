import runpy
import sys
import warnings
from typing import NamedTuple

import pytest
from absl import flags
from absl.testing import flagsaver


class Finished(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `python -m apps.NAME ...` in an empty folder, in this process to save its start-up."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        with flagsaver.flagsaver(), pytest.raises(SystemExit) as stop:
            runpy.run_module(f"apps.{name}", run_name="__main__")
        flags.FLAGS.unparse_flags()
        return Finished(stop.value.code or 0, *capsys.readouterr())

    return run
