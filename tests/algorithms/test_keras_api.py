"""An agent as a Keras model."""

import csv

import gymnasium
import keras
import numpy as np
import pytest
from gymnasium.spaces import Box

import tfrl
from tests.toys import Counter, Match, Strict, small


def test_stock_callbacks(tmp_path, capsys):
    agent, weights = small("a2c"), []
    callbacks = [
        keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: weights.append(agent.get_weights())),
        keras.callbacks.EarlyStopping(
            "val_return", mode="max", patience=2, restore_best_weights=True
        ),
        keras.callbacks.ModelCheckpoint(
            tmp_path / "best.keras", "val_return", save_best_only=True, mode="max"
        ),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        keras.callbacks.TensorBoard(tmp_path / "events"),
    ]
    history = agent.fit(Counter, steps=240, epochs=10, validation_data=Counter, callbacks=callbacks)

    assert history.history["val_return"] == [3, 3, 3]
    np.testing.assert_equal(agent.get_weights(), weights[0])
    np.testing.assert_equal(
        keras.saving.load_model(tmp_path / "best.keras").get_weights(), weights[0]
    )
    rows = csv.DictReader((tmp_path / "log.csv").read_text().splitlines())
    assert [float(row["steps"]) for row in rows] == [24, 48, 72]
    assert {path.parent.name for path in tmp_path.rglob("*tfevents*")} == {"train", "validation"}
    assert "val_return: 3" in capsys.readouterr().out
    # Restoring the best weights did not rewind the run.
    assert agent.fit(Counter, steps=8, verbose=0).history["steps"] == [80]


def test_two_fits_equal_one():
    once, twice, env = small("a2c", "eager"), small("a2c", "eager"), Match()
    once.fit(env, steps=32, epochs=3, verbose=0)
    for _ in range(2):
        twice.fit(env, steps=16, verbose=0)
    np.testing.assert_equal(once.get_weights(), twice.get_weights())


def rates(agent):
    return [float(network.optimizer.learning_rate) for network in agent.networks.values()]


@pytest.mark.parametrize("how", ["setting", "compile", "decay_steps"])
def test_a_schedule_goes_on_across_saving(how, tmp_path):
    schedule = keras.optimizers.schedules.PolynomialDecay(1.0, 4, 0.01)
    settings = {
        "setting": {"learning_rate": schedule},
        "decay_steps": {"learning_rate": 1, "decay_steps": 32},
    }
    agent = small("a2c", "eager", **settings.get(how, {}))
    if how == "compile":
        agent.compile(keras.optimizers.Adam(schedule), run_eagerly=True)
    agent.fit(Match(), steps=8, verbose=0)
    agent.save(tmp_path / "agent.keras")
    loaded = keras.saving.load_model(tmp_path / "agent.keras")
    loaded.fit(Match(), steps=8, verbose=0)
    assert rates(loaded) == pytest.approx([0.505, 0.505])


def test_a_learning_rate_callback_moves_every_network():
    agent = small("a2c", "eager", learning_rate=0.01, critic_learning_rate=0.04)
    halving = keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2)
    agent.fit(Match(), steps=16, epochs=2, callbacks=[halving], verbose=0)
    assert rates(agent) == pytest.approx([0.0025, 0.01])


def test_optimizers_by_network_name():
    agent = tfrl.A2C()
    agent.compile({"critic": keras.optimizers.SGD(0.5)})
    agent.build("CartPole-v1")
    assert isinstance(agent.critic.optimizer, keras.optimizers.SGD)
    assert rates(agent) == pytest.approx([1e-3, 0.5])
    assert agent.jit_compile
    with pytest.raises(tfrl.InputError, match=r"not \['vae'\]"):
        agent.compile({"vae": "adam"})


def test_a_summary_shows_the_networks(capsys):
    agent = small("sac")
    agent.build(Strict())
    agent.summary()
    shown = capsys.readouterr().out
    assert all(name in shown for name in agent.networks)


class Blur(keras.Layer):
    def call(self, images):
        return keras.ops.mean(keras.ops.conv(images, np.ones((2, 2, 1, 3), "f")), axis=(1, 2))


@pytest.mark.parametrize(
    ("layers", "on_a_gpu", "xla"),
    [
        (None, False, False),
        (None, True, True),
        (lambda: [Blur()], False, False),
        (lambda: [keras.layers.Flatten()], False, True),
        (lambda: [keras.layers.GlobalMaxPooling2D()], False, True),
        (lambda: [keras.layers.GlobalMaxPooling2D()], True, False),
    ],
)
def test_xla_is_left_out_where_it_is_slow_or_wrong(layers, on_a_gpu, xla, monkeypatch):
    monkeypatch.setattr("tfrl.runtime.devices.has_gpu", lambda: on_a_gpu)
    agent = tfrl.BC(bodies={"actor": keras.Sequential(layers())} if layers else None)
    agent.build(Strict(Box(0, 255, (6, 6, 1), np.uint8)))
    assert agent.jit_compile == xla
    agent.compile(jit_compile=True)
    assert agent.jit_compile


@pytest.mark.parametrize(
    ("kind", "unroll", "xla"),
    [(tfrl.TRPO, False, False), (tfrl.TRPO, True, True), (tfrl.PPO, False, True)],
)
def test_xla_is_left_out_where_a_loop_is_differentiated_twice(kind, unroll, xla):
    agent = kind(bodies={"actor": keras.Sequential([keras.layers.GRU(2, unroll=unroll)])})
    agent.build(Strict(Box(-1, 1, (3, 2))))
    assert agent.jit_compile == xla


@pytest.mark.parametrize("shape", [(40, 40), (4, 40, 40), (2, 8, 8, 3)])
def test_images_get_a_cnn(shape):
    agent = small("a2c", "eager")
    agent.fit(Strict(Box(0, 255, shape, np.uint8)), steps=4, verbose=0)
    assert sum(len(weight.shape) == 4 for weight in agent.actor.weights) >= 2


def test_evaluation_plays_the_episodes_of_stock_gymnasium():
    agent, env, returns = small("a2c"), gymnasium.make("CartPole-v1"), np.zeros(30)
    agent.build("CartPole-v1")
    for episode in range(30):
        observation, ended = env.reset(seed=7 + episode)[0], False
        while not ended:
            observation, reward, *flags, _ = env.step(agent.act(observation))
            returns[episode], ended = returns[episode] + reward, any(flags)
    expected = {"return": returns.mean(), "return_std": returns.std(), "length": returns.mean()}
    for given in ("CartPole-v1", env):
        assert agent.evaluate(given, episodes=30, seed=7, return_dict=True) == pytest.approx(
            expected
        )


def test_an_environment_with_no_limit_does_not_hang(monkeypatch):
    monkeypatch.setattr("tfrl.training.evaluation.LONGEST_EPISODE", 20)
    env, agent = Counter(), small("a2c")
    env.step = lambda action: (env.count, 1.0, False, False, {})
    agent.build(env)
    assert agent.evaluate(env, episodes=1) == 20


def test_a_loss_that_is_not_finite_stops_the_run_and_is_never_stored(tmp_path):
    agent = small("a2c", optimizer="sgd", learning_rate=1e30, max_gradient_norm=None)
    with pytest.raises(tfrl.DivergedError, match=r"critic_loss.*finite at step 16\."):
        agent.fit(Match(), steps=800, callbacks=[tfrl.Resume(tmp_path, interval=1)], verbose=0)
    with pytest.raises(tfrl.DivergedError, match="A weight of"):
        agent.export(tmp_path / "1")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda _: tfrl.A2C(gama=0.9), "no setting 'gama'. Did you mean `gamma`"),
        (lambda _: tfrl.A2C(gamma=1.5), "`gamma` must be at most 1, not 1.5"),
        (lambda _: tfrl.A2C(gamma=np.nan), "`gamma` must be finite"),
        (lambda _: tfrl.A2C(num_envs=2.5), "`num_envs` must be a whole number"),
        (lambda _: tfrl.A2C(hidden_units=[8, 0]), "`hidden_units` must be at least 1"),
        (lambda _: tfrl.A2C().predict([[0.0]]), "Call fit or build first"),
        (lambda _: tfrl.A2C(bodies={"actr": keras.Sequential()}).build(Counter()), "actr"),
        (lambda _: tfrl.A2C(rollout_steps=10**12).fit("CartPole-v1", steps=1), "GB"),
        (lambda agent: agent.fit(Counter, steps=0), "`steps` must be a whole number"),
        (lambda agent: agent.fit("CartPole-v1", steps=8), "The agent observes"),
        (lambda agent: agent.fit(Counter, steps=8, validation_data="Nope-v0"), "Cannot make Nope"),
        (lambda agent: agent.fit(np.zeros(3), steps=8), "got ndarray"),
        (lambda agent: agent.predict([0.0]), "predict takes a batch"),
        (lambda agent: agent.act([0.0], action_mask=[1]), "built without action_mask"),
        (lambda agent: agent.evaluate("CartPole-v1"), "The agent observes"),
    ],
)
def test_mistakes_are_named(mistake, message):
    agent = small("a2c")
    agent.build(Counter())
    with pytest.raises(tfrl.InputError, match=message):
        mistake(agent)


def test_predict_shows_tensorflow_few_batch_sizes():
    agent, sizes = small("a2c"), set()
    agent.build("Pendulum-v1")
    observations = np.random.default_rng(0).normal(size=(64, 3))
    expected, policy = agent.predict(observations), agent.policy()
    call = policy._call
    policy._call = lambda batch: sizes.add(len(batch)) or call(batch)
    for rows in range(65):
        np.testing.assert_allclose(agent.predict(observations[:rows]), expected[:rows], atol=1e-6)
    assert sizes == {0, 1, 2, 4, 8, 16, 32, 64}
