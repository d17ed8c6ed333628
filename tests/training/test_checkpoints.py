import errno
import os
import signal
import time

import keras
import numpy as np
import pytest

import tfrl
from tests.toys import Counter, Match, small
from tfrl.runtime import signals


def fit(folder, *callbacks, algo="a2c", **options):
    agent = small(algo, "eager")
    saver = tfrl.Resume(folder, **options)
    history = agent.fit(Match(), steps=48, epochs=3, callbacks=[*callbacks, saver], verbose=0)
    return agent, history


def saved_steps(folder):
    return sorted(int(path.stem[5:]) for path in folder.glob("*.npz"))


def test_only_the_newest_are_kept(tmp_path):
    fit(tmp_path, keep=2)
    assert saved_steps(tmp_path) == [32, 48]


def test_a_finished_fit_has_nothing_left_to_do(tmp_path):
    (first, _), (second, history) = fit(tmp_path), fit(tmp_path)
    assert history.epoch == []
    np.testing.assert_equal(second.get_weights(), first.get_weights())


@pytest.mark.parametrize(
    "damage", [lambda data: data[:500], lambda data: data[:200] + b"?" + data[201:]]
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(damage, tmp_path):
    first, _ = fit(tmp_path)
    newest = max(tmp_path.iterdir())
    newest.write_bytes(damage(newest.read_bytes()))
    with pytest.warns(UserWarning, match="is damaged"):
        second, history = fit(tmp_path)
    assert history.epoch == [2]
    np.testing.assert_equal(second.get_weights(), first.get_weights())


def test_a_full_disk_leaves_the_one_before(tmp_path, monkeypatch):
    def fail(file, *_, **__):
        file.write(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    fill_up = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, _: (
            epoch and monkeypatch.setattr(np.lib.format, "write_array", fail)
        )
    )
    with pytest.raises(tfrl.TfrlError, match=r"No space left on device; .*016\.npz is still whole"):
        fit(tmp_path, fill_up)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_in_the_middle_of_an_epoch(number, tmp_path):
    unbroken, logs = fit(tmp_path / "unbroken")
    handler = signal.getsignal(number)
    send = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: signal.raise_signal(number)
    )
    with pytest.raises(tfrl.Interrupted, match="saved at step 8"):
        fit(tmp_path, send)
    assert signal.getsignal(number) is handler
    resumed, resumed_logs = fit(tmp_path)
    np.testing.assert_equal(resumed.get_weights(), unbroken.get_weights())
    assert resumed_logs.history == logs.history


class Signalled(Counter):
    """On its tenth step it gets Ctrl-C, and `then` happens."""

    def __init__(self, then):
        super().__init__()
        self.then, self.steps = then, 0

    def step(self, action):
        self.steps += 1
        if self.steps == 10:
            signal.raise_signal(signal.SIGINT)
            self.then()
        return super().step(action)


def hear_an_echo():
    signal.raise_signal(signal.SIGINT)


def lose_a_child_process():
    raise BrokenPipeError


def hang_until_a_second_ctrl_c():
    time.sleep(0.2)
    signal.raise_signal(signal.SIGINT)
    pytest.fail("the step went on")


@pytest.mark.parametrize(
    ("then", "message", "saved"),
    [
        (hear_an_echo, "saved at step 12", [12]),
        (lose_a_child_process, "saved at step 8", [8]),
        (hang_until_a_second_ctrl_c, "Stopped by SIGINT", []),
    ],
)
def test_what_follows_a_signal(then, message, saved, tmp_path, monkeypatch):
    monkeypatch.setattr(signals, "ECHO_SECONDS", 60 if then is hear_an_echo else 0.1)
    agent, handler = small("a2c", "eager", num_envs=1), signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt, match=message):
        agent.fit(Signalled(then), steps=12, callbacks=[tfrl.Resume(tmp_path)], verbose=0)
    assert saved_steps(tmp_path) == saved
    assert signal.getsignal(signal.SIGINT) is handler


def test_another_runs_checkpoints_are_refused_and_kept(tmp_path):
    fit(tmp_path)
    with pytest.raises(tfrl.InputError, match="trained A2C, not TD3"):
        fit(tmp_path, algo="td3")
    assert saved_steps(tmp_path) == [16, 32, 48]


def test_a_checkpoint_names_its_state_and_holds_only_the_rows_written(tmp_path):
    agent = small("td3", "eager", replay_capacity=10**6)
    agent.fit(Match(), steps=16, callbacks=[tfrl.Resume(tmp_path)], verbose=0)
    (path,) = tmp_path.iterdir()
    assert path.stat().st_size < 100_000
    with np.load(path) as stored:
        assert (stored["agent/clock/steps"], stored["agent/clock/updates"]) == (16, 2)
        assert stored["loop/replay/reward@0"].shape == (16,)
        np.testing.assert_array_equal(
            stored["agent/actor/tower/top/bias"], agent.actor.tower.top.bias
        )


def test_updates_go_on_past_two_to_the_thirty_one():
    agent = small("td3", "eager", updates_per_step=1.0, warmup_steps=0)
    agent.fit(env := Match(), steps=8, verbose=0)
    agent.trainer.replays.replay.storage.start_at(np.full(2, 2**31))
    agent.clock.updates.assign(2**31 - 2)
    assert agent.fit(env, steps=8, verbose=0).history["updates"] == [8]
    assert int(agent.actor.optimizer.iterations) == 8
