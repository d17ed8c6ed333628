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

ENV = Match()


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


@pytest.mark.quick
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


@pytest.mark.quick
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


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_with_every_checkpoint_damaged_nothing_changes_however_often_it_is_tried(tmp_path):
    fit(tmp_path)
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:500])
    before = contents(tmp_path)
    for _ in range(2):
        with pytest.raises(tfrl.InputError, match=r"Every checkpoint .* use another directory"):
            fit(tmp_path)
    assert contents(tmp_path) == before


def crash_at(step):
    def check(_, logs):
        if logs["steps"] == step:
            raise ZeroDivisionError

    return keras.callbacks.LambdaCallback(on_epoch_end=check)


def train(agent, folder, *callbacks, steps=32):
    callbacks = [*callbacks, tfrl.Resume(folder)] if folder else []
    return agent.fit(ENV, steps=steps, epochs=2, callbacks=callbacks, verbose=0)


@pytest.mark.quick
def test_a_later_fit_trains_on_and_never_rolls_back(tmp_path):
    agent = small("a2c", "eager")
    train(agent, tmp_path / "all")
    train(agent, None)
    assert train(agent, tmp_path / "all").history["steps"] == [80, 96]
    agent.save(tmp_path / "agent.keras")
    loaded = keras.saving.load_model(tmp_path / "agent.keras")
    train(loaded, tmp_path / "all")
    assert int(loaded.clock.steps) == 128

    midway = small("a2c", "eager")
    train(midway, None, steps=48)
    with pytest.raises(tfrl.InputError, match="from step 96 to 128, and this agent is at step 48"):
        train(midway, tmp_path / "all")


@pytest.mark.parametrize(("algo", "crash"), [("a2c", 64), ("a2c", 80), ("td3", 96)])
def test_a_script_of_several_fits_ends_where_an_unbroken_one_does(algo, crash, tmp_path):
    def script(folder, *callbacks):
        agent, between = small(algo, "eager"), []
        for rate in (1e-2, 1e-3, 1e-4):
            agent.configure(learning_rate=rate)
            train(agent, folder, *callbacks)
            between.append((int(agent.clock.steps), agent.get_weights()))
        return between

    unbroken = script(tmp_path / "unbroken")
    assert [steps for steps, _ in unbroken] == [32, 64, 96]
    with pytest.raises(ZeroDivisionError):
        script(tmp_path / "broken", crash_at(crash))
    np.testing.assert_equal(script(tmp_path / "broken"), unbroken)
    with pytest.raises(tfrl.InputError, match="`steps=32`, not 40"):
        train(small(algo, "eager"), tmp_path / "broken", steps=40)


def test_a_call_that_stopped_early_is_over_and_one_that_failed_is_taken_up(tmp_path):
    agent = small("a2c", "eager")
    stop = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: setattr(agent, "stop_training", True)
    )
    train(agent, tmp_path, stop)
    with pytest.raises(ZeroDivisionError):
        train(agent, tmp_path, crash_at(48))
    assert train(agent, tmp_path).history["steps"] == [48]
    again = small("a2c", "eager")
    assert [train(again, tmp_path).epoch for _ in range(2)] == [[], []]
    np.testing.assert_equal(again.get_weights(), agent.get_weights())


def test_what_a_callback_configured_is_resumed(tmp_path):
    def run(folder, *callbacks):
        agent = small("a2c", "eager")
        falling = keras.optimizers.schedules.PolynomialDecay(1.0, 32, 0.0)
        change = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda epoch, _: epoch or agent.configure(entropy_weight=falling)
        )
        train(agent, folder, change, *callbacks)
        return agent.config.to_dict(), agent.clock.starts, agent.get_weights()

    with pytest.raises(ZeroDivisionError):
        run(tmp_path / "broken", crash_at(32))
    np.testing.assert_equal(run(tmp_path / "broken"), run(tmp_path / "unbroken"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kwargs": {"terminates": False, "algo": "a2c"}}, "env kwargs"),
        ({"kwargs": {"algo": "ppo"}}, "text or array arguments"),
        ({"max_episode_steps": 2}, "max episode steps: None, not 2"),
        ({"wrappers": ["ClipReward(0, 0.5)"]}, "wrappers"),
    ],
)
def test_another_tasks_checkpoint_is_refused(change, message, tmp_path):
    def run(**change):
        env = tfrl.EnvConfig(**{"env": Counter, "kwargs": {"algo": "a2c"}} | change)
        small("a2c", "eager").fit(env, steps=8, callbacks=[tfrl.Resume(tmp_path)], verbose=0)

    run()
    with pytest.raises(tfrl.InputError, match=f"its environment differs in {message}"):
        run(**change)


def test_an_array_among_the_arguments_counts_by_its_values(tmp_path):
    def run(price):
        env = tfrl.EnvConfig("Pays-v0", {"tables": {"prices": np.full(2, price), 0: None}})
        return small("a2c", "eager").fit(env, steps=8, callbacks=[tfrl.Resume(tmp_path)], verbose=0)

    assert [run(1).epoch, run(1).epoch] == [[0], []]
    with pytest.raises(tfrl.InputError, match="differs in text or array arguments"):
        run(9)


@pytest.mark.parametrize("way", ["from an agent", "from a file", "loaded"])
def test_a_run_that_started_from_another_agent_is_refused(way, tmp_path):
    def started(seed):
        source, agent = small("a2c", "eager", seed=seed), small("ppo", "eager")
        train(source, None, steps=16)
        source.save(path := tmp_path / "source.keras")
        if way == "loaded":
            return keras.saving.load_model(path)
        agent.init_from(source if way == "from an agent" else path)
        return agent

    assert [train(started(1), tmp_path / "run").epoch for _ in range(2)] == [[0, 1], []]
    other = started(2)
    before = other.get_weights()
    with pytest.raises(tfrl.InputError, match="it started from another agent"):
        train(other, tmp_path / "run")
    np.testing.assert_equal(other.get_weights(), before)


def test_a_pipe_gets_plain_lines(capsys):
    small("a2c", "eager").fit(ENV, steps=16, epochs=2)
    lines = capsys.readouterr().out.splitlines()
    assert (len(lines), all(line.isprintable() for line in lines)) == (4, True)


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


def test_a_run_keeps_the_defaults_that_it_began_with_but_not_what_it_was_given(tmp_path):
    def fit(steps, **settings):
        agent = small("a2c", "eager", **settings)
        agent.fit(Match(), steps=steps, callbacks=[tfrl.Resume(tmp_path)], verbose=0)
        return agent

    former = small("a2c", "eager", gamma=0.5)
    former.take_defaults({"gae_lambda": 0.25})
    former.fit(Match(), steps=8, callbacks=[tfrl.Resume(tmp_path)], verbose=0)
    for steps in (16, 24):
        assert fit(steps, gamma=0.5).config.gae_lambda == 0.25
    with pytest.raises(tfrl.InputError, match="its `gamma` was"):
        fit(32)
