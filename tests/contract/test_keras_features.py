"""What Keras offers any model works for an agent, or is refused in one line."""

import contextlib
import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete
from tensorflow.core.protobuf import saved_model_pb2

import tfrl
from tests.contract.test_own_networks import (
    OBSERVATIONS,
    action_space_of,
    actions_of,
    body_names,
    flat,
    shaped,
    stepwise,
    update,
)
from tests.toys import OFFLINE, Match, Strict, random_log, small
from tfrl.agent.registry import AGENTS
from tfrl.serving.saved_policy import SavedPolicy

RAW = {"normalize_observations": False, "normalize_rewards": False}


def env_for(algo):
    return Strict(action_space=action_space_of(algo))


def weights_of(agent):
    return {
        name: np.concatenate([np.ravel(weight.numpy()) for weight in network.trainable_weights])
        for name, network in agent.networks.items()
    }


class Fixed(Strict):
    """Episodes of one step from one observation, which pay `reward`, or else the action."""

    def __init__(self, action_space=None, reward=None):
        super().__init__(action_space=action_space)
        self.reward = reward

    def observe(self):
        return np.float32([0.5, -0.25, 1.0])

    def step(self, action):
        seen, paid, *_ = super().step(action)
        return seen, paid if self.reward is None else self.reward, True, False, {}


# Precision.


@contextlib.contextmanager
def dtype_policy(name):
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy("float32")


def first_step(agent, algo):
    """How one update changes each network."""
    agent.build(env := env_for(algo))
    before = weights_of(agent)
    update(agent, algo, env)
    return {name: after - before[name] for name, after in weights_of(agent).items()}


@functools.cache
def plain_step(algo):
    return first_step(stepwise(algo), algo)


def assert_near(found, expected, share):
    for name in expected:
        error = np.linalg.norm(found[name] - expected[name])
        assert error < share * np.linalg.norm(expected[name]), name


@pytest.mark.parametrize("algo", AGENTS)
def test_float16_with_a_fixed_loss_scale_takes_the_step_of_float32(algo):
    with dtype_policy("mixed_float16"):
        agent = stepwise(algo)
        rate = agent.config.learning_rate
        agent.compile(keras.optimizers.SGD(rate, loss_scale_factor=64), run_eagerly=True)
        step = first_step(agent, algo)
    assert_near(step, plain_step(algo), 0.05)
    assert any(np.any(step[name] != plain_step(algo)[name]) for name in step)


def test_a_loss_scale_is_undone_exactly_whichever_networks_have_one():
    agent = stepwise("a2c")
    scaled = keras.optimizers.SGD(agent.config.learning_rate, loss_scale_factor=1024)
    agent.compile({"critic": scaled}, run_eagerly=True)
    assert_near(first_step(agent, "a2c"), plain_step("a2c"), 1e-5)


def test_float16_scales_a_loss_whose_gradient_would_round_to_zero():
    def tiny(targets, values):
        return 1e-9 * keras.losses.mean_squared_error(targets, values)

    with dtype_policy("mixed_float16"):
        agent = stepwise("a2c", critic_learning_rate=1e9 * stepwise("a2c").config.learning_rate)
        agent.compile(loss={"critic": tiny}, run_eagerly=True)
        step = first_step(agent, "a2c")
    assert_near(step, {"critic": plain_step("a2c")["critic"]}, 0.05)


@pytest.mark.parametrize(
    ("algo", "policy", "how"),
    [("ppo", "mixed_float16", "xla"), ("sac", "mixed_bfloat16", "eager")],
)
def test_mixed_precision_trains_and_exports_float32(algo, policy, how, tmp_path):
    with dtype_policy(policy):
        body = keras.Sequential([keras.layers.Dense(7, "tanh")])
        agent = stepwise(algo, how, bodies={"actor": body}, optimizer="adam")
        agent.build(env := Strict())
        before = weights_of(agent)
        # A dynamic loss scale may skip its first steps while it falls.
        update(agent, algo, env, count=8 if policy == "mixed_float16" else 1)
        agent.export(tmp_path / "1")
        served = SavedPolicy(tmp_path / "1")({"observation": OBSERVATIONS})["action"]
        np.testing.assert_allclose(served, actions_of(agent), atol=1e-6)

    assert body.layers[0].dtype_policy.name == policy
    for name, after in weights_of(agent).items():
        assert after.dtype == np.float32 and np.any(after != before[name]), name
    model = saved_model_pb2.SavedModel.FromString((tmp_path / "1/saved_model.pb").read_bytes())
    functions = model.meta_graphs[0].graph_def.library.function
    dtypes = {value.type for f in functions for node in f.node_def for value in node.attr.values()}
    assert tf.float32.as_datatype_enum in dtypes
    assert not dtypes & {tf.float16.as_datatype_enum, tf.bfloat16.as_datatype_enum}


@contextlib.contextmanager
def backend(name):
    """Keras picks its backend once, on import, and the tests install no other."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(keras.backend, "backend", lambda: name)
        patch.setattr(keras.config, "backend", lambda: name)
        yield


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (lambda: dtype_policy("float64"), "float64"),
        (lambda: tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope(), "MirroredStrategy"),
        (lambda: backend("jax"), "jax"),
    ],
    ids=["float64", "replicas", "backend"],
)
def test_what_cannot_work_is_refused_in_one_line(setting, message):
    for algo in AGENTS:
        env = env_for(algo)
        source = random_log(env, 5) if algo in OFFLINE else env
        with setting(), pytest.raises(tfrl.InputError, match=message) as caught:
            small(algo, "eager").fit(source, steps=4, verbose=0)
        assert "\n" not in str(caught.value)


# Weight averaging.


def averaging(algo):
    # Keras averages a weight before its constraint is applied, and before PPO steps back.
    agent = stepwise(algo, unit_norm=False, **({"step_back": False} if algo == "ppo" else {}))
    agent.compile(keras.optimizers.Adam(0.05, use_ema=True, ema_momentum=0.75), run_eagerly=True)
    return agent


def recorder(agent, record):
    return keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: record.append(weights_of(agent)))


@functools.cache
def two_averaged_updates(algo):
    """Each network's weights after the first update and the second, and when `fit` has ended."""
    agent, record = averaging(algo), []
    update(agent, algo, env_for(algo), count=2, callbacks=[recorder(agent, record)])
    return *record, weights_of(agent)


@pytest.mark.parametrize("algo", ["ppo", "trpo", "cvae", "sac", "bcq"])
def test_each_network_ends_on_its_own_average(algo):
    first, second, final = two_averaged_updates(algo)
    for name in final:
        # No optimizer moves TRPO's actor, so it has no average.
        kept = 0 if (algo, name) == ("trpo", "actor") else 0.75
        assert np.abs(first[name] - second[name]).max() > 1e-3
        expected = kept * first[name] + (1 - kept) * second[name]
        np.testing.assert_allclose(final[name], expected, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("algo", ["trpo", "sac"])
def test_swapping_shows_later_callbacks_every_average_and_leaves_learning_alone(algo):
    agent, record = averaging(algo), []
    callbacks = [keras.callbacks.SwapEMAWeights(swap_on_epoch=True), recorder(agent, record)]
    update(agent, algo, env_for(algo), count=2, callbacks=callbacks)
    for found in (record[-1], weights_of(agent)):
        for name, expected in two_averaged_updates(algo)[-1].items():
            np.testing.assert_allclose(found[name], expected, atol=1e-4, err_msg=name)


def test_swapping_validates_the_average():
    agent, record = averaging("a2c"), []
    callbacks = [keras.callbacks.SwapEMAWeights(), recorder(agent, record)]
    validation = {"validation_data": Fixed, "validation_episodes": 1}
    logs = update(agent, "a2c", Strict(), count=2, callbacks=callbacks, **validation)
    assert np.abs(record[-1]["actor"] - weights_of(agent)["actor"]).max() > 1e-3
    assert logs["val_return"][-1] == pytest.approx(agent.evaluate(Fixed, episodes=1), abs=1e-5)


# Going on after a crash.


class Crash(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 2:
            raise ZeroDivisionError


@pytest.mark.parametrize("algo", ["a2c", "td3", "bc"])
def test_backup_and_restore_runs_only_the_remaining_steps(algo, tmp_path):
    def run(agent, env, *callbacks):
        callbacks = [keras.callbacks.BackupAndRestore(tmp_path / "backup"), *callbacks]
        return update(agent, algo, env, count=4, callbacks=callbacks)

    crashed, again, env, restored = stepwise(algo), stepwise(algo), Strict(), []
    with pytest.raises(ZeroDivisionError):
        run(crashed, Strict(), Crash())
    keep = keras.callbacks.LambdaCallback(on_train_begin=lambda _: restored.append(flat(again)))
    logs = run(again, env, keep)

    assert len(logs["steps"]) == 2
    assert algo in OFFLINE or len(env.taken) == 8
    assert {int(network.optimizer.iterations) for network in again.networks.values()} == {4}
    # But for the count of seeds drawn, which a reset of the environment moves.
    assert np.sum(restored[0] != flat(crashed)) <= 1


@pytest.mark.parametrize(
    ("algo", "settings", "names"),
    [
        ("ppo", {}, ["A2C", "PPO"]),
        ("a2c", {"activation": "tanh"}, ["activation", "tanh", "relu"]),
        ("a2c", {"gamma": 0.5}, ["gamma", "0.99", "0.5"]),
    ],
)
def test_resume_refuses_another_runs_checkpoint_of_equal_shapes(algo, settings, names, tmp_path):
    update(stepwise("a2c"), "a2c", Strict(), callbacks=[tfrl.Resume(tmp_path)])
    files, env = {path: path.read_bytes() for path in tmp_path.iterdir()}, Strict()
    with pytest.raises(tfrl.InputError) as caught:
        update(stepwise(algo, **settings), algo, env, 2, callbacks=[tfrl.Resume(tmp_path)])
    message = str(caught.value).replace(str(tmp_path), "")
    assert all(name in message for name in names), message
    assert not env.taken
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files


# Large numbers.


class Costly(Match):
    def step(self, state, action, seeds):
        state, reward, terminated = super().step(state, action, seeds)
        return state, tf.fill(tf.shape(reward), -1e19), terminated


@pytest.mark.parametrize("algo", ["a2c", "td3"])
def test_rewards_whose_squares_overflow_are_learned_from(algo):
    agent = small(algo, "eager")
    logs = agent.fit(Costly(), steps=16, verbose=0).history
    assert logs["steps"] == [16]
    assert logs["return"] == pytest.approx([-1e19])
    assert 0 < logs["critic_loss"][0] < 100


# Losses, metrics and learning rates.


@pytest.mark.quick
@pytest.mark.parametrize("algo", AGENTS)
def test_compile_takes_a_loss_and_metrics_by_network_name(algo):
    if "critic" not in body_names(algo):
        pytest.skip("it has no critic")
    agent, env = stepwise(algo, learning_rate=1e-4, **RAW), Fixed(action_space_of(algo), reward=5.0)
    agent.compile(loss={"critic": "huber"}, metrics={"critic": ["mae"]}, run_eagerly=True)
    agent.build(env)
    agent.critic.set_weights([0 * weight for weight in agent.critic.get_weights()])
    logs = update(agent, algo, env)
    # Every estimate is 0 and every target 5. There Huber's loss is 4.5, with a slope of 1.
    assert logs["critic_loss"] == pytest.approx([4.5], rel=1e-3)
    assert logs["critic_mae"] == pytest.approx([5], rel=1e-3)
    assert flat(agent.critic).sum() == pytest.approx(1e-4, rel=1e-3)


@pytest.mark.parametrize("argument", ["loss", "metrics"])
def test_compile_names_a_network_that_does_not_exist(argument):
    agent = small("a2c")
    agent.build(Strict())
    with pytest.raises(tfrl.InputError, match="crtic"):
        agent.compile(**{argument: {"crtic": "mae" if argument == "loss" else ["mae"]}})


@pytest.mark.parametrize("how", ["set", "assign"])
@pytest.mark.parametrize("algo", ["a2c", "sac"])
def test_the_agents_learning_rate_scales_every_networks(algo, how):
    def rates():
        return [float(network.optimizer.learning_rate) for network in agent.networks.values()]

    agent, env = stepwise(algo, learning_rate=0.01, critic_learning_rate=0.04), Strict()
    agent.build(env)
    before = rates()
    if how == "set":
        agent.optimizer.learning_rate = 0.0025
    else:
        agent.optimizer.learning_rate.assign(0.0025)
    update(agent, algo, env)
    assert sorted(set(before)) == pytest.approx([0.01, 0.04])
    assert rates() == pytest.approx([rate / 4 for rate in before])


# The default networks.


@pytest.mark.parametrize(
    "algo", [algo for algo, kind in AGENTS.items() if "trunk_units" in kind.config_class.options()]
)
def test_trunk_units_are_layers_that_the_networks_share(algo, tmp_path):
    agent, names = stepwise(algo, trunk_units=(5, 6)), body_names(algo)
    agent.build(env := env_for(algo))
    kernels = [shaped(agent.networks[name], (5, 6))[0] for name in names]
    before = kernels[0].numpy()
    update(agent, algo, env)
    assert len(set(map(id, kernels))) == 1
    assert np.any(kernels[0].numpy() != before)


def test_agents_with_an_actor_and_a_state_critic_have_trunk_units():
    for algo in ("a2c", "ppo", "trpo"):
        assert "trunk_units" in AGENTS[algo].config_class.options()


@pytest.mark.parametrize("algo", AGENTS)
def test_layer_norm_is_in_every_network(algo):
    agent = small(algo, layer_norm=True, hidden_units=(9,))
    agent.build(env_for(algo))
    for name in body_names(algo):
        weights = shaped(agent.networks[name], (9,))
        kinds = [weight.name for weight in weights]
        assert kinds.count("gamma") == kinds.count("bias") > 0, name


@pytest.mark.parametrize("algo", ["a2c", "dqn", "pqn"])
def test_layer_norm_does_not_hide_how_large_a_lone_reading_is(algo):
    agent = small(algo, "eager", layer_norm=True, activation="relu", normalize_observations=False)
    agent.build((Box(0, 9, (1,)), Discrete(2)))
    features = agent.critic.towers[0].hidden[0](tf.constant([[1.0], [3.0]]))
    assert np.abs(features[0] - features[1]).max() > 0.1


def test_layer_norm_comes_between_a_hidden_layer_and_its_activation(tmp_path):
    agent = small("bc", layer_norm=True, activation="tanh", normalize_observations=False)
    agent.build((Box(-1, 1, (3,)), Box(-1, 1, (1,))))
    random = np.random.default_rng(0)
    agent.actor.set_weights([random.uniform(-0.3, 0.3, w.shape) for w in agent.actor.weights])
    kernel, bias, gamma, beta, top, top_bias = agent.actor.tower.get_weights()
    hidden = OBSERVATIONS @ kernel + bias
    hidden = (hidden - hidden.mean(1, keepdims=True)) / hidden.std(1, keepdims=True)
    agent.save(tmp_path / "agent.keras")
    found = keras.saving.load_model(tmp_path / "agent.keras").predict(OBSERVATIONS)
    np.testing.assert_allclose(found, np.tanh(gamma * hidden + beta) @ top + top_bias, atol=1e-3)
