"""Compiled programs are found again, and only where they are sound and fit."""

import gc
import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context

import tfrl
from tests.toys import python
from tfrl.runtime.compile_cache import enabling, target
from tfrl.runtime.compile_cache.store import Store
from tfrl.runtime.direct_call import DirectCall

FIT = """
import json, os, signal, sys
import tensorflow as tf
import tfrl
from tests.toys import small
from tfrl.runtime.compile_cache import enabling

folder = tfrl.enable_compile_cache()
tf.config.threading.set_intra_op_parallelism_threads(1)
view = enabling._cache.store.view
if not os.fork():
    sys.exit()
os.wait()
report = {"kept": view.exists(), "flags": os.environ["TF_XLA_FLAGS"], "weights": {}}
for seed, steps in json.loads(sys.argv[1]):
    agent = small("a2c", seed=seed)
    agent.fit("CartPole-v1", steps=steps, verbose=0)
    report["weights"][seed] = [each.tolist() for each in agent.get_weights()]
print(json.dumps(report), flush=True)
if sys.argv[2] == "kill":
    os.kill(os.getpid(), signal.SIGKILL)
"""


def listing(folder):
    """A program that was compiled again would be stored again, as a new file."""
    return {path.name: path.stat().st_mtime_ns for path in folder.iterdir()}


def test_later_runs_load_what_a_killed_one_compiled_and_learn_the_same(tmp_path):
    odd = tmp_path / "a \"b\" 'c' \\d"
    (odd / "tmp").mkdir(parents=True)
    flags = "--tf_xla_persistent_cache_prefix=mine"
    variables = {"XDG_CACHE_HOME": str(odd), "TMPDIR": str(odd / "tmp"), "TF_XLA_FLAGS": flags}
    variables = os.environ | variables | {"TFRL_CACHE_DIR": ""}
    folder = odd / "tfrl/xla"

    first = python("-c", FIT, "[[0, 32]]", "kill", env=variables)
    assert first.returncode == -signal.SIGKILL, first.stderr
    cold, stored = json.loads(first.stdout), listing(folder)
    assert stored and all(".mine_" in name for name in stored)
    assert cold["kept"] and cold["flags"] == flags
    assert list(odd.glob("tmp/tfrl-xla-*"))

    second = python("-c", FIT, "[[1, 64], [0, 32]]", "exit", env=variables)
    assert second.returncode == 0, second.stderr
    warm = json.loads(second.stdout)
    assert listing(folder) == stored
    assert cold["weights"]["0"] == warm["weights"]["0"] != warm["weights"]["1"]
    assert not list(odd.glob("tmp/tfrl-xla-*"))


def doubler(scale, nested=False):
    """A new layer, with a new automatic name, in a loop."""
    layer = keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant(2))
    layer.build((1, 1))

    def function(x):
        return tf.while_loop(lambda x: x[0, 0] < 100, lambda x: [layer(x) * scale], [x])

    if not nested:
        return DirectCall(function, True)
    inner = tf.function(function, jit_compile=True, autograph=False)
    return DirectCall(lambda x: tf.cond(x[0, 0] > 0, lambda: inner(x), lambda: [x]), False)


@pytest.mark.parametrize(("nested", "scale", "answer"), [(False, 3, 216), (True, 7, 196)])
def test_only_a_different_graph_is_compiled_again(nested, scale, answer):
    folder, one = tfrl.enable_compile_cache(), np.ones((1, 1), "float32")
    view = enabling._cache.store.view

    def compiled_here():
        return {path.name for path in view.iterdir() if not is_loaded(path)}

    def is_loaded(path):
        return path.is_symlink() or path.stat().st_nlink > 1

    before = compiled_here()
    assert doubler(scale, nested)(one) == [answer]
    (name,) = compiled_here() - before
    assert list(folder.glob(f"*.{name}"))
    assert doubler(scale, nested)(one) == [answer]
    assert compiled_here() - before == {name}
    assert doubler(scale * 10, nested)(one) == [(scale * 20) ** (1 if nested else 2)]
    assert len(compiled_here() - before) == 2


def test_a_shared_function_lives_as_long_as_its_last_user():
    first, second, one = doubler(5), doubler(5), np.ones((1, 1), "float32")
    first(one), second(one)
    call = context.get_function_def(first._name).node_def[0]
    name = call.attr["f"].func.name
    assert context.context().has_function(name)
    del first
    gc.collect()
    assert second(one) == [100]
    del second
    gc.collect()
    assert not context.context().has_function(name)


def test_an_op_that_xla_refuses_is_traced_to_its_line():
    def uncompilable(x):
        return [tf.strings.length(tf.strings.as_string(x))]

    with pytest.raises(tf.errors.InvalidArgumentError, match=r"test_compile_cache\.py"):
        DirectCall(uncompilable, True)(np.float32(1))


@pytest.fixture
def open_store(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return lambda **options: Store(tmp_path / "xla", **options)


def put(store, name, content=b"machine code", target="here"):
    (store.view / f"{name}.pb").write_bytes(content)
    store.publish(target)


def fetched(store, target="here"):
    store.fetch(target)
    return {path.stem: path.read_bytes() for path in store.view.iterdir()}


@pytest.mark.parametrize("damaged", [b"", b"machine", b"machine codd"])
def test_a_damaged_entry_is_dropped_and_replaced(open_store, damaged):
    writer, reader = open_store(), open_store()
    put(writer, "sound"), put(writer, "hurt")
    (entry,) = writer.folder.glob("*.hurt.pb")
    entry.write_bytes(damaged)
    assert fetched(reader).keys() == {"sound"}
    assert not entry.exists()
    put(reader, "hurt")
    assert fetched(open_store())["hurt"] == b"machine code"


def test_other_targets_and_unfinished_programs_stay_apart(open_store):
    writer = open_store()
    (writer.view / "half.pb-host.tmp").write_bytes(b"mach")
    put(writer, "ours"), put(writer, "theirs", target="there")
    assert fetched(open_store()).keys() == {"ours"}


def test_the_oldest_of_any_target_are_evicted_but_stay_with_their_readers(open_store):
    writer, reader = open_store(max_bytes=25), open_store()
    (writer.folder / "notes.txt").write_text("not an entry" * 10)
    for age, name in enumerate("abc"):
        put(writer, name, bytes(10), target=name)
        os.utime(next(writer.folder.glob(f"{name}.*")), (age, age))
        reader.fetch(name)
    put(writer, "huge", bytes(26))
    assert {name.split(".")[0] for name in listing(writer.folder)} == {"b", "c", "notes"}
    assert fetched(reader).keys() == {"a", "b", "c"}


def test_entries_are_linked_across_file_systems(open_store, monkeypatch):
    def refuse(*_):
        raise OSError("Invalid cross-device link")

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    put(open_store(), "far")
    assert fetched(open_store()) == {"far": b"machine code"}


def test_the_folders_are_private(open_store, tmp_path, monkeypatch):
    (tmp_path / "xla").mkdir()
    (tmp_path / "xla").chmod(0o777)
    store = open_store()
    assert {each.stat().st_mode & 0o777 for each in (store.folder, store.view.parent)} == {0o700}
    monkeypatch.setattr(os, "geteuid", lambda: store.folder.stat().st_uid + 1)
    with pytest.raises(PermissionError, match="another user"):
        open_store()


@pytest.fixture
def cache(open_store):
    cache = enabling._Cache(open_store())
    cache.sync()
    (cache.store.view / "new.pb").write_bytes(b"machine code")
    return cache


def test_a_folder_that_takes_no_more_warns_once(cache):
    cache.store.folder.rmdir()
    cache.store.folder.touch()
    with pytest.warns(RuntimeWarning, match="cannot store") as caught:
        cache.sync()
        (cache.store.view / "newer.pb").touch()
        cache.sync()
    assert len(caught) == 1


def test_flags_that_change_midway_stop_the_cache(cache, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    with pytest.warns(RuntimeWarning, match="changed"):
        cache.sync()
    assert listing(cache.store.folder) == listing(cache.store.view) == {}


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.setattr(tf.version, "GIT_VERSION", "another"),
        lambda patch: patch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true"),
        lambda patch: patch.setenv("TF_NUM_INTRAOP_THREADS", "7"),
        lambda patch: patch.setattr(
            tf.config.threading, "get_intra_op_parallelism_threads", lambda: 7
        ),
        lambda patch: patch.setattr(os, "sched_getaffinity", lambda _: range(999), raising=False),
        lambda patch: patch.setattr(target, "_ask_nvidia_smi", lambda: ["NVIDIA T4, 550.1"]),
    ],
    ids=["build", "flags", "thread variable", "threads", "cores", "driver"],
)
def test_the_target_follows(change, monkeypatch, tmp_path):
    monkeypatch.setattr(target, "_NVIDIA", tmp_path)
    before = target.fingerprint()
    change(monkeypatch)
    assert target.fingerprint() != before


def test_the_target_follows_the_visible_gpus(monkeypatch):
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: {"name": gpu})
    found = set()
    for visible in ([], ["T4"], ["H100"], ["H100"]):
        monkeypatch.setattr(tf.config, "get_visible_devices", {"GPU": visible}.get)
        found.add(target.fingerprint())
    assert len(found) == 3


def test_the_target_follows_a_processors_features_and_not_its_speed(monkeypatch):
    def fingerprint(text):
        monkeypatch.setattr(target, "_read", lambda path: text if path.name == "cpuinfo" else "")
        return target.fingerprint()

    first = fingerprint("cpu MHz\t: 800\nflags\t\t: avx\n")
    assert first == fingerprint("cpu MHz\t: 3000\nflags\t\t: avx\n")
    assert first != fingerprint("cpu MHz\t: 800\nflags\t\t: avx avx2\n")


@pytest.fixture
def not_enabled(open_store, monkeypatch):
    tf.constant(0)
    monkeypatch.setattr(enabling, "_cache", None)


def test_a_late_call_says_so(not_enabled, tmp_path):
    with pytest.warns(RuntimeWarning, match="already started"):
        assert tfrl.enable_compile_cache(tmp_path) is None
    assert listing(tmp_path / "tmp") == {}
    assert "TF_XLA_FLAGS" not in os.environ


def test_an_unusable_folder_only_warns(not_enabled, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.warns(RuntimeWarning, match="Not a directory"):
        assert tfrl.enable_compile_cache(tmp_path / "file") is None
    full = shutil.disk_usage(tmp_path)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    with pytest.warns(RuntimeWarning, match="nearly full"):
        assert tfrl.enable_compile_cache(tmp_path) is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("how", ["off", "flag", "flag file"])
def test_the_user_can_turn_it_off_or_bring_their_own(how, not_enabled, tmp_path, monkeypatch):
    flag = f"--tf_xla_persistent_cache_directory={tmp_path}/own"
    (tmp_path / "flags").write_text(flag)
    if how == "off":
        monkeypatch.setenv("TFRL_CACHE_DIR", "off")
    else:
        monkeypatch.setenv("TF_XLA_FLAGS", flag if how == "flag" else str(tmp_path / "flags"))
    assert tfrl.enable_compile_cache(tmp_path) is None
    assert not (tmp_path / "xla").exists()


def test_a_second_call_cannot_move_it(tmp_path):
    with pytest.warns(RuntimeWarning, match="stays in"):
        assert tfrl.enable_compile_cache(tmp_path) == Path(os.environ["TFRL_CACHE_DIR"], "xla")
