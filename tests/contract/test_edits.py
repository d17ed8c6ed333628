"""An edit takes effect, or is an error that says how to make it."""

import dataclasses
import json
import os
import types

import gymnasium
import jax.numpy as jnp
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gymnasium.spaces import Box

import tfrl
from tests.toys import Match, Pays, small

LINE = Box(-1, 1, (1,))
LEVELS = {"global": 1}


class Level(tfrl.TensorEnv):
    """Pays for four steps, from whichever place a test edits."""

    observation_space = action_space = LINE
    max_episode_steps, of_class = 4, 1

    def __init__(self):
        self.level, self.table, self.traces = 1, np.ones(3, "f"), []

    def reset(self, seeds):
        return tfrl.noise.uniform(seeds, 1, -1.0, 1.0)

    def step(self, state, action, seeds):
        self.traces.append(1)
        pay = self.level * self.of_class * self.table[1] * LEVELS["global"]
        return state, pay + 0 * state[:, 0], tf.zeros_like(state[:, 0], tf.bool)


def returns(agent, env, **arguments):
    """Of training, of validation and of `evaluate`."""
    logs = agent.fit(env, steps=16, validation_data=env, verbose=0, **arguments).history
    return [logs["return"][-1], logs["val_return"][-1], agent.evaluate(env, episodes=1)]


def at_epoch_end(edit):
    return [keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: edit())]


def test_an_edited_tensor_env_is_traced_anew_and_no_other(monkeypatch):
    agent, env = small("a2c", "graph"), Level()
    assert returns(agent, env) == [4] * 3
    env.level = 10
    assert returns(agent, env) == [40] * 3
    env.table[1] = 2
    monkeypatch.setattr(Level, "of_class", 3)
    assert returns(agent, env) == [240] * 3
    monkeypatch.setitem(LEVELS, "global", 0.5)
    assert agent.fit(env, steps=16, verbose=0).history["return"] == [120]
    traces = len(env.traces)
    agent.fit(env, steps=16, epochs=2, callbacks=at_epoch_end(lambda: None), verbose=0)
    assert len(env.traces) == traces


@pytest.mark.parametrize("algo", ["a2c", "td3"])
def test_a_callbacks_edit_reaches_the_next_epoch(algo, tmp_path):
    env, agent = Level(), small(algo, "graph")
    callbacks = [*at_epoch_end(lambda: setattr(env, "level", 10)), tfrl.Resume(tmp_path)]
    source = tfrl.EnvConfig(env, max_episode_steps=2)
    history = agent.fit(
        source, steps=32, epochs=2, validation_data=source, callbacks=callbacks, verbose=0
    ).history
    assert history["return"] == history["val_return"] == [2, 20]
    assert history["steps"] == [16, 32]
    assert max(tmp_path.glob("step-*")).stem.endswith("032")


def test_an_edit_after_validation_reaches_the_next_epoch():
    env = Level()
    edit = keras.callbacks.LambdaCallback(on_test_end=lambda _: setattr(env, "level", 10))
    arguments = {"steps": 16, "epochs": 2, "validation_data": env, "callbacks": [edit]}
    assert small("a2c", "graph").fit(env, **arguments, verbose=0).history["return"] == [4, 40]


def test_an_edit_after_a_batch_reaches_the_same_epoch():
    env = Level()
    edit = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: setattr(env, "level", 3)
    )
    agent = small("td3", "graph", warmup_steps=9999, updates_per_step=1)
    history = agent.fit(env, steps=512, callbacks=[edit], verbose=0).history
    assert (history["steps"], history["return"]) == ([512], [(4 + 12) / 2])


def test_a_jax_envs_closure_is_read_anew():
    level = 1.0
    env = tfrl.JaxEnv(
        lambda key: jnp.zeros(1),
        lambda state, action, key: (state, jnp.float32(level), jnp.bool_(False)),
        LINE,
        LINE,
        max_episode_steps=4,
    )
    agent = small("a2c", "graph")
    assert agent.fit(env, steps=16, verbose=0).history["return"] == [4]
    level = 10.0
    assert returns(agent, env) == [40] * 3


def test_open_environments_are_kept_only_while_their_source_is_the_same():
    agent, arguments, pay = small("a2c", "eager"), {"pay": 1}, 5
    assert returns(agent, tfrl.EnvConfig("Pays-v0", arguments)) == [4] * 3
    opened = agent.trainer.loop
    returns(agent, tfrl.EnvConfig("Pays-v0", {"pay": 1}))
    assert agent.trainer.loop is opened
    arguments["pay"] = 7
    assert returns(agent, tfrl.EnvConfig("Pays-v0", arguments)) == [28] * 3

    def make():
        return gymnasium.make("Pays-v0", pay=pay)

    assert returns(agent, make) == [20] * 3
    pay = 6
    assert returns(agent, make) == [24] * 3


def test_a_factory_may_read_a_table_of_lists_and_name_a_closed_file(tmp_path):
    np.savez(tmp_path / "pay.npz", pay=1)
    with np.load(tmp_path / "pay.npz") as closed:
        table = pd.DataFrame({"pays": [[int(closed["pay"])]]})

    def make():
        return gymnasium.make("Pays-v0", pay=table.pays[0][0], unused=closed.files)

    agent = small("a2c", "eager")
    assert agent.fit(make, steps=8, verbose=0).history["return"] == [4]
    table.pays[0][0] = 2
    assert agent.fit(make, steps=8, verbose=0).history["return"] == [8]


def test_a_factory_depends_only_on_the_attributes_that_it_reads():
    experiment, agent = types.SimpleNamespace(pay=1), small("a2c", "eager")

    def make():
        return gymnasium.make("Pays-v0", pay=experiment.pay)

    experiment.history = agent.fit(make, steps=8, verbose=0).history
    opened = agent.trainer.loop
    assert agent.trainer.open(make) is opened
    experiment.pay = 2
    assert agent.fit(make, steps=8, verbose=0).history["return"] == [8]


def test_one_live_environment_leaves_num_envs_as_it_was_asked_for():
    agent = small("a2c", "eager", num_envs=3)
    assert agent.fit(gymnasium.make("Pays-v0"), steps=1, verbose=0).history["steps"] == [4]
    assert agent.fit("Pays-v0", steps=1, verbose=0).history["steps"] == [4 + 3 * 4]


def test_a_checkpoint_counts_the_copies_that_were_open(tmp_path):
    def fit(env, num_envs):
        agent = small("a2c", "eager", num_envs=num_envs)
        return agent.fit(env, steps=4, callbacks=[tfrl.Resume(tmp_path)], verbose=0)

    fit(gymnasium.make("Pays-v0"), 1)
    assert fit(gymnasium.make("Pays-v0"), 3).epoch == []
    with pytest.raises(tfrl.InputError, match="`num_envs` was 1, not 3"):
        fit("Pays-v0", 3)


def test_an_edited_log_is_read_anew():
    zeros = np.zeros((8, 1))
    log = tfrl.Dataset(
        observations=zeros,
        actions=zeros + 0.5,
        rewards=zeros[:, 0],
        next_observations=zeros,
        terminated=zeros[:, 0],
        truncated=zeros[:, 0],
        observation_space=LINE,
        action_space=LINE,
    )
    agent = small("bc", "graph", learning_rate=0.05)
    agent.fit(log, steps=30, verbose=0)
    log.actions[:] = -0.5
    agent.fit(log, steps=100, verbose=0)
    assert agent.act([0.0]) < 0


def test_a_body_that_is_frozen_after_a_fit_stops_learning():
    body = keras.Sequential([keras.Input((1,)), keras.layers.Dense(2)])
    agent, env = small("a2c", "graph", bodies={"actor": body}), Match()
    agent.fit(env, steps=8, verbose=0)
    body.trainable, before = False, body.get_weights()
    agent.fit(env, steps=8, verbose=0)
    np.testing.assert_equal(body.get_weights(), before)


@pytest.mark.parametrize("algo", ["a2c", "ppo"])
def test_a_configured_setting_is_the_one_that_trains(algo, tmp_path):
    def widening():
        before = float(agent.actor.head.log_std[0])
        agent.fit(env, steps=8, verbose=0)
        return float(agent.actor.head.log_std[0]) - before

    options = {"optimizer": "sgd", "learning_rate": 1e-6, "max_gradient_norm": None}
    options |= {"update_epochs": 1} if algo == "ppo" else {}
    # The bonus's gradient is its weight, and dwarfs the rest.
    agent, env = small(algo, "graph", **options), Match()
    agent.build(env)
    assert widening() == pytest.approx(0, abs=1e-4)
    agent.configure(entropy_weight=1e4)
    assert widening() == pytest.approx(0.01, abs=1e-4)
    loop = agent.trainer.loop
    agent.config = dataclasses.replace(agent.config, entropy_weight=2e4, learning_rate=2e-6)
    assert widening() == pytest.approx(0.04, abs=1e-4)
    assert agent.trainer.loop is loop
    agent.configure(entropy_weight=keras.optimizers.schedules.PolynomialDecay(4e4, 32, 0.0))
    assert widening() == pytest.approx(0.06, abs=1e-4)
    agent.save(tmp_path / "agent.keras")
    agent = keras.saving.load_model(tmp_path / "agent.keras")
    assert widening() == pytest.approx(0.04, abs=1e-4)


@pytest.mark.parametrize("parts", ["bodies", "torsos"])
def test_a_body_or_torso_cannot_be_replaced(parts):
    first, second = (keras.Sequential([keras.layers.Dense(2)]) for _ in range(2))
    agent = small("a2c", **{parts: {"actor": first}})
    agent.build(Match())
    with pytest.raises(tfrl.InputError, match="Give them to a new agent"):
        getattr(agent, parts)["actor"] = second
    with pytest.raises(tfrl.InputError, match="Give them to a new agent"):
        setattr(agent, parts, {"actor": second})
    assert getattr(agent, parts) == {"actor": first}


def test_an_export_describes_the_optimizers_that_trained(tmp_path):
    agent = small("a2c", optimizer="adam", learning_rate=0.123456789, decay_steps=100)
    agent.build(Match())
    assert agent.settings_in_force() == agent.config.to_dict()
    agent.compile({"actor": keras.optimizers.SGD(0.2), "critic": keras.optimizers.SGD(0.4)})
    agent.optimizer.learning_rate = 0.1
    agent.export(tmp_path)
    described = json.loads((tmp_path / "assets.extra/tfrl.json").read_text())["config"]
    assert described == agent.config.to_dict() | {
        **{"optimizer": "sgd", "learning_rate": 0.1, "critic_learning_rate": 0.2},
        **{"decay_steps": None, "max_gradient_norm": None},
    }


def test_configure_brings_back_a_rate_that_the_optimizer_has_left():
    agent = small("a2c", learning_rate=0.5)
    agent.build(Match())
    agent.optimizer.learning_rate = 0.1
    agent.configure(learning_rate=0.5)
    assert float(agent.optimizer.learning_rate) == 0.5


def test_an_optimizer_that_would_be_ignored_is_refused():
    agent = small("a2c")
    with pytest.raises(tfrl.InputError, match="give it to compile"):
        agent.optimizer = keras.optimizers.SGD()
    agent.compile("sgd")
    with pytest.raises(tfrl.InputError, match="takes the place of `learning_rate`"):
        agent.configure(learning_rate=0.5)


def test_a_callback_can_compile():
    agent = small("a2c", "eager")
    halt = at_epoch_end(lambda: agent.compile(keras.optimizers.SGD(0.0), run_eagerly=True))
    seen = []
    watch = at_epoch_end(lambda: seen.append(agent.actor.get_weights()))
    agent.fit(Match(), steps=16, epochs=2, callbacks=[*halt, *watch], verbose=0)
    np.testing.assert_equal(seen[1], seen[0])


def test_a_setting_that_cannot_change_is_refused_by_name():
    agent = small("ppo")
    with pytest.raises(tfrl.InputError, match=r"configure\(entropy_weight=0.1\)"):
        agent.entropy_weight = 0.1
    agent.configure(reward_scale=0.5)
    agent.build(Match())
    with pytest.raises(tfrl.InputError, match=r"`reward_scale` cannot change.*init_from"):
        agent.config = dataclasses.replace(agent.config, reward_scale=0.9, clip_ratio=0.1)
    assert (agent.config.reward_scale, agent.config.clip_ratio) == (0.5, 0.2)


def test_exploration_that_is_asked_for_starts_at_its_beginning():
    earlier = small("dqn")
    earlier.build(Match(discrete=True))
    earlier.clock.steps.assign(2048)
    asked, plain = tfrl.DQN(initial_epsilon=0.5, exploration_steps=2000), tfrl.DQN()
    for agent in (asked, plain):
        agent.init_from(earlier)
        agent.clock.steps.assign_add(1000)
    assert float(asked.epsilon_greedy.epsilon()) == pytest.approx((0.5 + 0.15) / 2)
    assert float(plain.epsilon_greedy.epsilon()) == pytest.approx(1 - 0.85 * 3048 / 30_000)


@pytest.mark.parametrize(
    ("algo", "settings"), [("ppo", {"target_kl": 1e-12, "update_epochs": 8}), ("reinforce", {})]
)
def test_a_rate_decays_by_steps_however_few_the_updates(algo, settings):
    agent = small(algo, "eager", learning_rate=0.1, decay_steps=32, **settings)
    agent.fit(tfrl.EnvConfig(Pays, max_episode_steps=4), steps=16, verbose=0)
    assert float(agent.optimizer.learning_rate) == pytest.approx(0.0505)


def test_a_schedule_stays_within_its_settings_bounds():
    decay, env = keras.optimizers.schedules.PolynomialDecay, Match()
    agent = small("ppo", clip_ratio=decay(0.2, 64, -0.2), update_epochs=1)
    with pytest.raises(tfrl.InputError, match=r"`clip_ratio` must stay from 0 .*step 34"):
        agent.fit(env, steps=64, verbose=0)
    assert int(agent.clock.steps) == 0
    with pytest.raises(tfrl.InputError, match=r"`gae_lambda` must stay from 0 to 1, .* 5 at"):
        agent.configure(gae_lambda=decay(5.0, 4, 5.0))
    rising = at_epoch_end(lambda: agent.configure(gae_lambda=decay(0.5, 4, 2.0)))
    with pytest.raises(tfrl.InputError, match="`gae_lambda` must stay"):
        agent.fit(env, steps=32, epochs=2, callbacks=rising, verbose=0)
    agent.clock.steps.assign(64)
    assert agent.current("clip_ratio") == 0
    with pytest.raises(tfrl.InputError, match=r"not 'seed'. Read .* from `config`"):
        agent.current("seed")


VISITS, COUNTS = [], {"steps": 0}


class Recorded(Pays):
    def step(self, action):
        VISITS.append(action)
        COUNTS["steps"] += 1
        return super().step(action)


@pytest.mark.parametrize("between_epochs", ["evaluate", "clear"])
def test_what_an_environment_records_is_no_edit(between_epochs):
    agent = small("a2c", "eager", num_envs=2, rollout_steps=4)
    env = tfrl.EnvConfig(Recorded, max_episode_steps=10)
    act = VISITS.clear if between_epochs == "clear" else lambda: agent.evaluate(env, episodes=1)
    history = agent.fit(env, steps=32, epochs=4, callbacks=at_epoch_end(act), verbose=0).history
    assert history["episodes"] == [0, 0, 2, 0]


def test_an_environment_variable_is_followed(monkeypatch):
    def make():
        return gymnasium.make("Pays-v0", pay=int(os.environ["PAY"]))

    agent = small("a2c", "eager")
    for pay in (1, 2):
        monkeypatch.setenv("PAY", str(pay))
        assert returns(agent, make) == [4 * pay] * 3
