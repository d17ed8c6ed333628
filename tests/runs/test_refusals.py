"""What is lost, damaged or not to be trusted is refused in one line, and nothing changes."""

import errno
import json
import os
import resource
import shlex
import shutil
import signal
import sys
from pathlib import Path

import keras
import pytest

import tfrl
from tests.processes import in_new_process
from tfrl.errors import WriteError, without_secrets
from tfrl.runs import training, video
from tfrl.runs.best import save_whole
from tfrl.runs.plan import Plan
from tfrl.training import checkpoint_file

DEEP = "[" * 900 + "]" * 900


def contents():
    paths = (path for path in Path().rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in paths}


@pytest.fixture
def refusal(command):
    def refused(*arguments):
        before, (status, _, err) = contents(), command(*arguments)
        assert (status in (1, 2), len(err.splitlines()), contents() == before) == (True, 1, True)
        assert "own_room" not in sys.modules
        return err

    return refused


def edit(path, keys, value):
    """Set the value at a dotted path of keys, or delete it if that is `...`."""
    content = inner = json.loads(Path(path).read_text())
    *outer, last = keys.split(".")
    for key in outer:
        inner = inner[key]
    inner[last] = value
    if value is ...:
        del inner[last]
    Path(path).write_text(json.dumps(content).replace('"DEEP"', DEEP))


def cut_short(folder):
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes()[:500])


def swap(folder):
    shutil.rmtree(folder)
    shutil.copytree("interrupted/checkpoints", folder)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (shutil.rmtree, "--algo=a2c --init_from=wrapped/final.keras"),
        (cut_short, "--algo=a2c --init_from=wrapped/final.keras"),
        (swap, "trained PPO, not A2C"),
        (lambda folder: (folder.parent / "metrics.csv").unlink(), "a worse agent might replace"),
    ],
)
def test_trained_work_with_no_usable_checkpoint(harm, message, stored, refusal):
    harm(Path("wrapped/checkpoints"))
    assert message in refusal("train", "--resume=wrapped", "--steps=64")


@pytest.mark.parametrize(
    ("file", "keys", "value", "message"),
    [
        ("config", "run", ..., "it has no 'run'"),
        ("config", "run.steps", ..., "it has no 'steps'"),
        ("config", "run.env_kwargs", {"g": "DEEP"}, "nested more than 64 deep"),
        ("config", "format_version", "1", "'format_version' cannot be '1'"),
        ("config", "algo", 5, "'algo' cannot be 5"),
        ("config", "agent.bodies", {"actor": 1}, "no setting 'bodies'"),
        ("config", "run.steps", 10**400, "config.json is damaged"),
        ("ending", "export_id", "*/../../log", "ending.json is damaged"),
        ("config", "algo", "own_room:Room", "'own_room:Room' in --algo"),
        ("config", "run.env", "own_room:Pendulum-v1", "in --env,"),
        ("config", "run.training_wrappers", "own_room.Bonus(1)", "in --training_wrappers"),
        ("config", "run.wrappers", "RecordVideo('videos')", "'RecordVideo' in --wrappers"),
        ("config", "run.env_kwargs", {"xml_file": "a"}, "'xml_file' in --env_kwargs"),
        ("config", "execution.address", "me:pass@127.0.0.1:1", "'***@127.0.0.1:1' in --address"),
        (
            "config",
            "agent.learning_rate",
            {"module": "own_room", "class_name": "Room", "config": {}},
            "'Room' is no schedule",
        ),
    ],
)
def test_an_edited_run_folder(file, keys, value, message, stored, refusal):
    edit(f"wrapped/{file}.json", keys, value)
    assert message in refusal("train", "--resume=wrapped", "--steps=64")


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        ("algo", "own_room:Room", "in --algo"),
        ("flags.env", "own_room:Room", "in --env,"),
        ("candidates", [{}, {}, {"wrappers": "own_room.Bonus(1)"}], "in --wrappers"),
        ("flags.wrappers", 5, "--wrappers must be text"),
        ("flags.env_kwargs", {"g": "DEEP"}, "nested more than 64 deep"),
        ("seeds", ["/../x"], "seeds must be whole numbers"),
        ("total", 10**12, "from 1 to 10,000 trials"),
        ("candidates", ..., "it has no 'candidates'"),
    ],
)
def test_an_edited_sweep(keys, value, message, stored, refusal):
    edit("half-sweep/sweep.json", keys, value)
    assert message in refusal("sweep", "--resume=half-sweep")


def test_other_damage(stored, refusal):
    assert "nested more" in refusal("train", "--algo=a2c", f"--env_kwargs=g={DEEP}")
    edit("wrapped/result.json", "return_std", ...)
    assert "result.json is damaged" in refusal("train", "--resume=wrapped")
    Path("wrapped/metrics.csv").write_text("val_return\n1\n")
    assert "metrics.csv is damaged" in refusal("plot", "wrapped")


def test_a_picture_or_a_video_replaces_only_one_of_tfrls(stored, command, refusal):
    play = ("evaluate", "--model=interrupted/best.keras", "--episodes=1")
    for name, arguments in (
        ("mine.pdf", ("plot", "wrapped", "--out=mine.pdf")),
        ("mine.gif", (*play, "--video=mine.gif")),
    ):
        assert [command(*arguments).status for _ in range(2)] == [0, 0]
        Path(name).write_text("my own")
        assert "already exists" in command(*arguments).err
        assert Path(name).read_text() == "my own"


def test_init_from_takes_the_earlier_task_under_the_same_rule(stored, refusal):
    run = Plan.make("a2c", {"init_from": "wrapped/final.keras"}).run
    taken = run.env, run.env_kwargs, run.frame_stack, run.max_episode_steps
    assert (*taken, "ClipReward" in run.wrappers) == ("Pendulum-v1", {"g": 2.0}, 2, 6, True)
    assert "--trust" in refusal("train", "--algo=a2c", "--init_from=own/final.keras")
    flags = {"init_from": "own/final.keras", "env_kwargs": {"city": "Rome"}}
    assert Plan.make("a2c", flags, trust=True).run.wrappers == "own_room.Bonus(amount=1)"


def test_the_resume_line_of_the_users_own_code_works_as_it_is(stored, command):
    stop = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: signal.raise_signal(signal.SIGINT)
    )
    plain = {"jit_compile": False}
    with pytest.raises(tfrl.Interrupted) as stopped:
        training.resume("own", 48, [stop], verbose=False, flags=plain, trust=True)
    flags = shlex.split(stopped.value.__notes__[0].partition("apps.train")[2])
    assert (flags, "trust" in Path("own/config.json").read_text()) == (
        ["--resume=own", "--trust"],
        False,
    )
    assert "Score: 15.0" in command("train", *flags).out


def test_a_run_on_a_full_disk_names_the_checkpoint_that_is_left(stored, command, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(checkpoint_file, "write", fail)
    err = command("train", "--resume=interrupted", "--nojit_compile").err
    assert "016.npz is still whole. To go on: python -m apps.train --resume=interrupted\n" in err


def write_without_room(folder):
    agent = tfrl.A2C(hidden_units=[4])
    agent.build(env := tfrl.EnvConfig("CartPole-v1"))
    video.check_recordable(env)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
    for name, write in {
        "model": agent.export,
        "a.keras": lambda path: save_whole(agent, path),
        "a.mp4": lambda path: video.record(agent.policy(), env, path),
        "a.gif": lambda path: video.record(agent.policy(), env, path),
    }.items():
        with pytest.raises(WriteError, match=f"{name}: File too large"):
            write(folder / name)
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


def test_a_full_disk_is_named_and_leaves_no_file(tmp_path):
    assert in_new_process(write_without_room, tmp_path) == 0
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at http://me:p/a@s#s@host:1/v1: no", "at http://***@host:1/v1: no"),
        ("got 'https://token@host/v1?key=abc&x=1'.", "got 'https://***@host/v1?***'."),
        ("no model at me:pass@host/v1", "no model at ***@host/v1"),
        ("http://me:who?@host", "http://***"),
        ("/home/http:/me:pass@host/log.csv", "/home/http:/***@host/log.csv"),
        ("me@host, module:Class, C:/a@b and what?", "me@host, module:Class, C:/a@b and what?"),
    ],
)
def test_no_message_shows_a_urls_secrets(text, shown):
    assert without_secrets(text) == str(tfrl.InputError(text)) == shown


def test_a_holdout_that_can_give_no_estimate_is_refused(refusal):
    rows = "".join(f"{k},{k % 2},{k // 2}\n" for k in range(12))
    Path("log.csv").write_text(f"obs,action,episode\n{rows}")
    said = refusal("train", "--algo=bc", "--dataset=log.csv", "--holdout=0.3", "--steps=2")
    assert "no rewards" in said
    assert "--holdout" in said
