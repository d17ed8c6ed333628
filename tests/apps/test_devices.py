"""Which device a command takes. The GPU is a stand-in, and all the work is on the CPU."""

import os

import gymnasium
import pytest
import tensorflow as tf
from gymnasium.spaces import Box

import tfrl
from tests.toys import ROOT, Strict, python
from tfrl.errors import InputError
from tfrl.runs.placement import place
from tfrl.runs.plan import Plan
from tfrl.runtime import devices
from tfrl.serving import server
from tfrl.serving.saved_policy import SavedModel, SavedPolicy
from tfrl.sweeps.cluster import Resources
from tfrl.training import evaluation

ZOO = ROOT / "saved_models/zoo/a2c"
tf32_is_on = tf.config.experimental.tensor_float_32_execution_enabled


@pytest.fixture
def gpus(monkeypatch):
    """The list of visible GPUs, which starts with one."""
    visible = ["card"]
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: list(visible))
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda chosen, kind: visible.clear())
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: {})
    # Set first, so that whatever a test leaves in it is undone.
    monkeypatch.setenv("XLA_FLAGS", "")
    monkeypatch.delenv("XLA_FLAGS")
    return visible


@pytest.mark.parametrize(
    ("algo", "flags", "expected"),
    [
        ("sac", {"twin": False}, "CPU, which is faster for small networks on a Python simulator"),
        ("a2c", {}, "CPU, which is faster for small networks on a few environments"),
        ("a2c", {"num_envs": 4096}, "GPU"),
        ("a2c", {"twin": False, "critic_units": [256]}, "GPU"),
        ("a2c", {"env": "Pixels-v0"}, "GPU"),
        ("a2c", {"twin": False, "device": "gpu"}, "GPU"),
        ("sac", {}, "GPU"),
        ("sac", {"device": "cpu"}, "CPU"),
        ("bc", {"dataset": "log.npz", "env": "MountainCar-v0"}, "GPU"),
    ],
)
def test_a_run_is_placed(algo, flags, expected, gpus, monkeypatch):
    pixels = gymnasium.envs.registration.EnvSpec("Pixels-v0", lambda: Strict(Box(0, 1, (8, 8, 3))))
    monkeypatch.setitem(gymnasium.registry, pixels.id, pixels)
    assert place(Plan.make(algo, flags)).startswith(f"Device: {expected}")
    assert os.environ.get("XLA_FLAGS") == (devices.COMMAND_BUFFERS if gpus else None)


def test_choosing_does_not_start_tensorflow_and_xla_still_reads_its_flags(monkeypatch, tmp_path):
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    script = """
import sys, tensorflow as tf, tfrl
from tfrl.runtime import devices
from tfrl.runs import placement, plan
tfrl.enable_compile_cache(sys.argv[1])
devices.has_gpu = lambda: bool(tf.config.get_visible_devices())
devices.COMMAND_BUFFERS += f" --xla_dump_to={sys.argv[1]}/dump"
print(placement.place(plan.Plan.make("a2c", {"twin": False})))
tf.config.threading.set_intra_op_parallelism_threads(3)  # It raises once TensorFlow has started.
print(tf.function(lambda x: x * 2, jit_compile=True)(tf.constant(21)))
"""
    finished = python("-c", script, tmp_path)
    assert "Python simulator" in finished.stdout, finished.stderr
    assert "tf.Tensor(42" in finished.stdout, finished.stderr
    assert any((tmp_path / "dump").iterdir())


def test_threads_and_device_are_set_before_an_earlier_agent_starts_tensorflow(gpus, monkeypatch):
    threads, seen = [], []
    monkeypatch.setattr(tf.config.threading, "set_intra_op_parallelism_threads", threads.append)

    def load(*arguments):
        seen.append((list(threads), list(gpus)))
        return tfrl.load_agent(*arguments)

    monkeypatch.setattr("tfrl.runs.plan.load_agent", load)
    Plan.make("a2c", {"init_from": f"{ZOO}.keras", "threads": 3, "device": "cpu"})
    assert seen == [([3], [])]


@pytest.mark.parametrize("flags", ["", "--xla_dump_to=here"])
def test_a_users_xla_flags_are_left_alone(flags, gpus, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", flags)
    devices.take("gpu")
    assert os.environ["XLA_FLAGS"] == flags


def test_a_gpu_that_can_no_longer_be_hidden(gpus, monkeypatch):
    def refuse(*_):
        raise RuntimeError("Visible devices cannot be modified after being initialized")

    monkeypatch.setattr(tf.config, "set_visible_devices", refuse)
    assert place(Plan.make("a2c", {})) == "Device: GPU:0"
    with pytest.raises(InputError, match="too late"):
        place(Plan.make("a2c", {"device": "cpu"}))


@pytest.mark.parametrize(
    "arguments",
    [
        "train --algo=a2c",
        "evaluate --model=any --env=CartPole-v1",
        "collect --env=CartPole-v1 --out=log.npz",
        "serve --model_base_path=any",
    ],
)
def test_asking_for_a_missing_gpu_gets_one_line(arguments, command, gpus, tmp_path):
    gpus.clear()
    status, _, err = command(*arguments.split(), "--device=gpu")
    (line,) = err.splitlines()
    assert status == 1
    assert line.startswith("error: --device=gpu was asked for, but TensorFlow finds no GPU")
    assert not any(tmp_path.iterdir())


def test_a_sweeps_device_follows_its_gpus(command):
    assert [Resources(gpus=share).on("gpu").gpus for share in (0, 0.25)] == [1, 0.25]
    assert [Resources(gpus=share).on("auto").device for share in (0, 0.25)] == ["cpu", "gpu"]
    for flags, message in [
        ("--algo=a2c --device=cpu --gpus=0.5", "--device=cpu has no use for --gpus=0.5"),
        ("--algo=a2c --grid=device=cpu,gpu", "cannot be swept"),
        ("--resume=any --deterministic", "--resume takes only"),
    ]:
        assert message in command("sweep", *flags.split()).err


def spy_on(monkeypatch, owner, name):
    """A set that says whether TensorFloat-32 was on in the calls of `owner.name`."""
    seen, original = set(), getattr(owner, name)

    def spy(*arguments, **options):
        seen.add(tf32_is_on())
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, spy)
    return seen


def test_a_saved_policy_acts_without_tensorfloat_32(monkeypatch):
    seen = spy_on(monkeypatch, SavedModel, "run")
    SavedPolicy(ZOO)({"observation": [[0, 0, 0, 0]]})
    assert (seen, tf32_is_on()) == ({False}, True)


def test_a_server_is_without_it_from_the_start(monkeypatch, tmp_path):
    seen = spy_on(monkeypatch, server, "ModelStore")
    with pytest.raises(InputError):
        server.serve(server.ServerConfig(model_base_path=str(tmp_path), rest_api_port=0))
    assert seen == {False}


@pytest.mark.parametrize(
    "arguments",
    [
        "train --algo=a2c --steps=128 --hidden_units=8 --eval_episodes=0 --final_episodes=1",
        f"evaluate --model={ZOO} --env=CartPole-v1 --episodes=1 --max_episode_steps=3",
        "collect --env=CartPole-v1 --steps=3 --out=log.npz",
    ],
)
def test_scoring_and_collecting_are_without_it(arguments, command, monkeypatch):
    seen = spy_on(monkeypatch, evaluation.Player, "choose")
    assert command(*arguments.split()).status == 0
    assert (seen, tf32_is_on()) == ({False}, True)
