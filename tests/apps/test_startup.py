"""What is settled before Keras and TensorFlow load."""

import pytest

from tests.toys import ROOT, python

# Stops at the import of Keras, which takes seconds.
SHOW_ONEDNN = """
import os, platform, sys
class Stop:
    def find_spec(self, name, *_):
        if name == "keras":
            print(os.environ.get("TF_ENABLE_ONEDNN_OPTS"))
            sys.exit()
sys.meta_path.insert(0, Stop())
platform.machine = lambda: sys.argv[2]
try:
    __import__(sys.argv[1])
finally:
    print(os.environ.get("TF_ENABLE_ONEDNN_OPTS"))
"""


@pytest.mark.parametrize(
    ("module", "machine", "users", "loading", "afterwards"),
    [
        ("tfrl", "x86_64", None, "1", "None"),
        ("tfrl", "x86_64", "0", "0", "0"),
        ("tfrl", "aarch64", None, "None", "None"),
        ("apps.train", "x86_64", None, "1", "None"),
        ("apps.serve", "x86_64", None, "0", "0"),
        ("apps.serve", "x86_64", "1", "1", "1"),
    ],
)
def test_onednn(module, machine, users, loading, afterwards, monkeypatch):
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS", raising=False)
    if users:
        monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", users)
    assert python("-c", SHOW_ONEDNN, module, machine).stdout.split() == [loading, afterwards]


def test_what_an_import_writes_is_shown_except_for_the_banner(tmp_path, monkeypatch):
    written = b"oneDNN custom operations are on.\nNo CUDA here.\n"
    (tmp_path / "keras.py").write_text(f"import os; os.write(2, {written!r}); raise SystemExit")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert python("-m", "apps.train").stderr == "No CUDA here.\n"


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("apps/[a-z]*.py")))
def test_a_backend_that_is_not_installed_gets_one_line(name, tmp_path, monkeypatch):
    (tmp_path / "keras.py").write_text("raise ModuleNotFoundError(name='torch')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    finished = python("-m", f"apps.{name}")
    (line,) = finished.stderr.splitlines()
    assert line.startswith("error: tfrl needs Keras's TensorFlow backend")
    assert "'torch'" in line
    assert finished.returncode == 1


def test_another_backend_in_keras_json_gets_one_line(tmp_path, monkeypatch):
    (tmp_path / "keras.json").write_text('{"backend": "jax"}')
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    (line,) = python("-m", "apps.train").stderr.splitlines()
    assert line.endswith("keras.json chooses 'jax'. Start Python with KERAS_BACKEND=tensorflow.")
