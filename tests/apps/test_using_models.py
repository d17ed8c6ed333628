"""apps.evaluate, apps.export and apps.collect."""

import json
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pytest

import tfrl
from tests.toys import small

pytestmark = pytest.mark.quick

PENDULUM = ("--env=Pendulum-v1", "--max_episode_steps=10")


@pytest.fixture
def agent(command):
    agent = small("a2c")
    agent.build("Pendulum-v1")
    agent.save("agent.keras")
    return agent


@pytest.mark.parametrize("sample", [False, True])
def test_a_keras_file_and_its_export_score_the_same(agent, sample, command):
    for version in (1, 2):
        assert (
            f"models/{version}"
            in command("export", "--model=agent.keras", "--export_dir=models").out
        )
    expected = agent.evaluate(
        tfrl.EnvConfig("Pendulum-v1", max_episode_steps=10), episodes=3, sample=sample
    )
    for model in ("agent.keras", "models", "models/1"):
        flags = (f"--model={model}", "--episodes=3", "--json", f"--sample={sample}")
        scores = json.loads(command("evaluate", *flags, *PENDULUM).out)
        assert (scores["return"], scores["length"]) == pytest.approx((expected, 10))


def test_watching_and_recording(agent, command):
    flags = ("--model=agent.keras", "--episodes=1", "--render", "--video=play.mp4")
    assert "Score: " in command("evaluate", *flags, *PENDULUM).out
    with imageio.get_reader("play.mp4") as reader:
        assert reader.count_frames() == 10


def test_exporting_for_litert(agent, command):
    flags = ("--model=agent.keras", "--export_dir=out", "--format=litert")
    assert command("export", *flags).status == 0
    assert Path("out/agent.tflite").read_bytes()[4:8] == b"TFL3"
    assert "already exists" in command("export", *flags).err


def test_a_failed_export_leaves_no_version(agent, command, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("tfrl.serving.warmup.write_warmup_requests", fail)
    assert "No space left" in command("export", "--model=agent.keras", "--export_dir=models").err
    assert not list(Path("models").iterdir())


@pytest.mark.parametrize("out", ["log.npz", "log.csv", "minari/pendulum-v0"])
def test_collecting_with_noise_and_random_episodes(agent, out, command):
    flags = ("--model=agent.keras", "--steps=200", "--noise=0.05", "--random_share=0.5")
    assert "episodes:     20" in command("collect", *flags, *PENDULUM, f"--out={out}").out
    log = tfrl.load_dataset(out)
    gaps = (log.actions - agent.predict(log.observations)).reshape(10, 2, 10)
    assert gaps.std(axis=(0, 2)) == pytest.approx([0.1, 4 / np.sqrt(12)], rel=0.2)
    assert log.truncated.sum() == 20


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate --env=Pendulum-v1", "--model is needed"),
        ("evaluate --model=agent.keras", "--env is needed"),
        ("evaluate --model=none.keras --env=Pendulum-v1", "is not a file"),
        ("evaluate --model=agent.keras --env=CartPole-v1", "The agent observes"),
        ("evaluate --model=agent.keras --env=Pendulum-v1 --video=x.txt", "ends in one of"),
        ("export --model=agent.keras", "--export_dir=DIR are needed"),
        ("collect --env=Pendulum-v1 --out=agent.keras", "cannot save a dataset as .keras"),
        ("collect --env=Pendulum-v1 --out=log.npz --steps=1e12", "GB"),
    ],
)
def test_a_mistake_gets_one_line(agent, line, message, command):
    status, _, err = command(*line.split())
    assert (status, len(err.splitlines())) == (1, 1)
    assert message in err
