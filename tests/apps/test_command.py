"""The `tfrl` command, and the help that an agent gives."""

import pydoc
import re

import pytest

import tfrl
from tests.toys import ROOT, python
from tfrl.agent.registry import AGENTS


def without_tensorflow(*arguments):
    program = "import sys; sys.modules['tensorflow'] = None; from apps.__main__ import main; main()"
    return python("-c", program, *arguments)


def test_the_help_lists_every_program_without_loading_tensorflow():
    listed = set(re.findall(r"^  (\w+) +[A-Z]", without_tensorflow("--help").stdout, re.M))
    assert listed == {path.stem for path in ROOT.glob("apps/[a-z]*.py")}


def test_a_mistyped_command_gets_one_line():
    done = without_tensorflow("trian")
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "Did you mean train?" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "meant"),
    [("train --algo=ppo --stepz=5", "steps"), ("serve --model-name x", "model_name")],
)
def test_a_mistyped_flag_gets_one_line(arguments, meant, command):
    done = command(*arguments.split())
    assert (done.status, len(done.err.splitlines())) == (2, 1)
    assert meant in done.err.partition("Did you mean")[2]


def test_a_command_gets_its_flags_from_a_file(tmp_path, monkeypatch):
    # TensorFlow then announces oneDNN, which must not come before the error.
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "1")
    (tmp_path / "run.flags").write_text("# A comment\n--algo=ppo\n--clip_ratio=-1\n")
    done = python("-m", "apps", "train", f"--flagfile={tmp_path / 'run.flags'}")
    assert done.stderr == "error: --clip_ratio must be above 0, not -1.0.\n"


@pytest.mark.parametrize("algo", AGENTS)
def test_an_agents_help_gives_the_paper_and_every_default(algo):
    text, defaults = pydoc.getdoc(AGENTS[algo]), vars(AGENTS[algo].config_class())
    assert re.search(r"(19|20)\d\d, \"", text)
    assert [name for name, value in defaults.items() if f"{name}={value!r}:" not in text] == []


def test_the_help_shows_a_default_that_an_algorithm_restates():
    assert "gae_lambda=0.95:" in tfrl.TRPO.__doc__
    assert "gae_lambda=0.9:" in tfrl.PPO.__doc__
