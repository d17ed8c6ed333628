"""Limits on the costs in `info`, which must hold for the policy as it is exported."""

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium.spaces import Box, Dict, Discrete

import tfrl
from tests.toys import Strict, random_log, small
from tfrl.batches.experience import EpisodeTotals
from tfrl.serving.saved_policy import SavedPolicy

LIMITS = {"wear": 0.5}
SEEN = np.float32([[0.1, -0.3, 0.5]])


class Press(tfrl.TensorEnv):
    """One step, which pays 1000 times the force, and wears by its square. Dust is harmless."""

    observation_space, action_space = Box(0, 2, (1,)), Box(0, 2, (1,))

    def reset(self, seeds):
        return tf.zeros_like(seeds, tf.float32)[:, None]

    def step(self, state, force, seeds):
        return force, 1000 * force[:, 0], tf.ones_like(seeds, tf.bool)

    def info(self, force):
        return {"wear": force[:, 0] ** 2, "dust": force[:, 0]}


class Worn(Strict):
    """Every step wears by 1, and pays `pay`."""

    def __init__(self, *spaces, pay=1.0):
        super().__init__(*spaces)
        self.pay = pay

    def step(self, action):
        self.age += 1
        return self.observe(), self.pay, self.age == 2, False, {"wear": 1.0}


@pytest.mark.parametrize(
    ("algo", "steps", "settings"),
    [
        ("ppo", 60_000, {"batch_size": 64, "update_epochs": 8, "entropy_weight": 0.3}),
        (
            "sac",
            40_000,
            {"batch_size": 32, "atoms": 21, "updates_per_step": 0.5, "amount_entropy": 0},
        ),
    ],
)
def test_the_greedy_policy_ends_at_the_limit_though_exploring_costs_more(algo, steps, settings):
    limits = {"wear": 0.49, "dust": 5}
    agent = small(algo, cost_limits=limits, num_envs=16, learning_rate=3e-3, **settings)
    logs = agent.fit(Press(), steps=steps, epochs=4, verbose=0).history
    greedy, sampled = (agent.episodes(Press(), sample=each)["info_wear"] for each in (False, True))
    assert 0.42 < greedy.mean() < 0.5
    if algo == "sac":  # It keeps its noise, where PPO's dies away.
        assert sampled.mean() > 0.52
    assert logs["trial_wear"][-1] == pytest.approx(greedy.mean(), abs=0.05)
    assert logs["price_dust"][-1] == 0 < logs["price_wear"][-1]


class Heater(Press):
    """Pays best at a force of 1. Most of the fuel that it burns is the weather's doing."""

    def step(self, state, force, seeds):
        weather = tfrl.noise.normal(seeds, 1)
        return force + weather, -1 - 100 * (force[:, 0] - 1) ** 2, tf.ones_like(seeds, tf.bool)

    def observe(self, state):
        return tf.zeros_like(state)

    def info(self, state):
        return {"fuel": 2 + state[:, 0]}


def test_a_policy_that_has_become_narrow_still_gets_under_a_distant_limit():
    agent = tfrl.PPO(cost_limits={"fuel": 2.6}, hidden_units=(8,), initial_log_std=-4.0)
    agent.fit(Heater(), steps=400_000, verbose=0)
    assert agent.act([0.0])[0] < 0.6


def test_a_limit_that_is_out_of_reach_widens_the_policy_only_so_far():
    agent = small("ppo", cost_limits=LIMITS, initial_log_std=-1.0, learning_rate=0.01)
    agent.fit(lambda: Worn(Box(-1, 1, (3,)), Box(-1, 1, (8,))), steps=12_000, verbose=0)
    assert -0.7 < np.mean(agent.actor.head.log_std) < 0.7


@pytest.fixture(scope="module")
def trained():
    agent = small("ppo-memory", "eager", cost_limits=LIMITS, learning_rate=0.03, weight_averaging=1)
    agent.fit(Worn, steps=24, verbose=0)
    return agent


def explored(agent, age, rows=200):
    observation = {"observation": tf.tile(SEEN, [rows, 1])}
    state = tf.pad(tf.fill([rows, 1], float(age)), [[0, 0], [agent.exploration_size - 1, 0]])
    return agent.explore(observation, state, tf.range(rows, dtype=tf.int64))


def test_a_trial_acts_as_the_export_does_until_it_has_gone_on_for_too_long(trained):
    action, state = trained.predict(SEEN)
    trained.weight_average.swap_out()
    try:
        assert not np.allclose(trained.predict(SEEN)[0], action)
        first, later, exploring, stuck = (explored(trained, age) for age in (0, 1, -1, 4))
    finally:
        trained.weight_average.swap_in()
    assert np.mean(first.extras["trial"]) == pytest.approx(0.2, abs=0.08)
    assert np.all(later.extras["trial"]) and not np.any(exploring.extras["trial"])
    np.testing.assert_allclose(later.action[:1], action, atol=1e-6)
    np.testing.assert_allclose(later.state[0], [*state[0], 2], atol=1e-6)
    assert np.std(stuck.action) > 0.1


def test_a_file_keeps_the_prices_and_no_export_holds_them(trained, tmp_path):
    trained.save(tmp_path / "agent.keras")
    loaded = keras.saving.load_model(tmp_path / "agent.keras")
    assert loaded.config.cost_limits == LIMITS and loaded.cost_limiter.prices.numpy() > 0
    np.testing.assert_equal(loaded.cost_limiter.get_weights(), trained.cost_limiter.get_weights())
    assert loaded.evaluate(Worn, episodes=1, return_dict=True)["info_wear"] == 2
    for name in ("tf_saved_model", "litert", "onnx"):
        loaded.export(tmp_path / name, format=name)
    inputs = {"observation": SEEN, "state": np.zeros((1, 4), "f")}
    for found in (
        SavedPolicy(tmp_path / "tf_saved_model")(inputs)["action"],
        Interpreter(str(tmp_path / "litert")).get_signature_runner()(**inputs)["action"],
        onnxruntime.InferenceSession(tmp_path / "onnx").run(["action"], inputs)[0],
    ):
        np.testing.assert_allclose(found, trained.predict(SEEN)[0], atol=1e-5)


@pytest.mark.parametrize("limits", [None, {"wear": 9}, {"dust": 1}])
def test_init_from_takes_the_prices_only_for_the_same_keys(trained, limits):
    heir = tfrl.PPO(cost_limits=limits)
    heir.init_from(trained)
    np.testing.assert_equal(heir.predict(SEEN), trained.predict(SEEN))
    assert not limits or bool(heir.cost_limiter.prices.numpy()) == ("wear" in limits)


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_a_resumed_run_equals_an_unbroken_one(algo, tmp_path):
    agents = [small(algo, "eager", cost_limits=LIMITS) for _ in range(2)]
    for agent in agents:
        agent.fit(Press(), steps=24, epochs=3, callbacks=[tfrl.Resume(tmp_path)], verbose=0)
        max(tmp_path.iterdir()).unlink()
    assert agents[0].cost_limiter.prices.numpy() > 0
    np.testing.assert_equal(*(agent.get_weights() for agent in agents))


def test_costs_count_where_no_reward_ever_comes_and_for_any_spaces():
    spaces = Dict(a=Box(-1, 1, (1,)), b=Discrete(2)), Dict(c=Discrete(2), d=Box(0, 1, (1,)))
    settings = {"critic_only": ["b"], "exploration": "ou", "weight_averaging": 0}
    agent = small("sac", "eager", cost_limits=LIMITS, **settings)
    agent.fit(lambda: Worn(*spaces, pay=0.0), steps=24, verbose=0)
    price = agent.cost_limiter.prices.numpy()[0]
    assert agent.largest_return.size.numpy() > price > 0
    assert agent.scale_rewards(tf.constant(-1.0)) < 0


def test_a_limit_that_costs_nothing_leaves_the_first_update_as_it_was():
    agents = [small("ppo", "eager", cost_limits=limits) for limits in (None, {"wear": 99})]
    plain, limited = (agent.fit(Worn, steps=1, verbose=0).history for agent in agents)
    assert limited["price_wear"] == [0]
    assert limited["critic_loss"] == pytest.approx(plain["critic_loss"], rel=0.01)


def test_rewards_of_zero_keep_no_trace_of_the_charges_that_gave_them_a_scale():
    agent = small("ppo", "eager", cost_limits=LIMITS)
    agent.build(Worn)
    scaler, zeros, valid = agent.scale_rewards, tf.zeros(49), tf.ones(49, tf.bool)
    for charges in np.random.default_rng(0).random((10, 49), "f"):
        scaler.update(zeros, valid)
        assert float(scaler.unit()) == 0
        scaler.fall_back_on(charges)
        assert float(scaler.unit()) == pytest.approx(np.sqrt(np.mean(charges**2)))


def test_an_export_that_jumps_between_two_costs_is_mostly_on_the_safe_side():
    """The price sets the chance of a costly choice, which the export makes if that is over 0.5."""
    agent = small("ppo", cost_limits={"wear": 0.6}, num_envs=100, rollout_steps=1)
    agent.build((Box(-1, 1, (3,)), Discrete(2)))
    agent.clock.updates.assign(1)
    observe, random = tf.function(agent.observe_episodes, autograph=False), np.random.default_rng(0)
    ones, trial = np.ones((1, 100), "f"), np.float32([np.arange(100) < 20])
    average, breaks = 0.0, []
    for step in range(1, 1001):
        chance = 1 / (1 + agent.cost_limiter.prices.numpy()[0] ** 2)
        average += (chance - average) * min(1 / (agent.config.weight_averaging * step), 1)
        costs = np.float32(np.where(trial, average > 0.5, random.random(100) < chance))
        totals = EpisodeTotals(ones > 0, ones, ones, {"wear": costs}, {"trial": trial})
        observe(tf.nest.map_structure(tf.constant, totals))
        breaks.append(average > 0.5)
    assert np.mean(breaks[200:]) < 0.2


@pytest.mark.quick
@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (tfrl.PPO, {"cost_limits": 5}, "names with their values"),
        (tfrl.PPO, {"cost_limits": {"wear": "5"}}, "must be a number"),
        (tfrl.PPO, {"cost_limits": {"wear": np.nan}}, "must be finite"),
        (tfrl.PPO, {"cost_limits": {3: 5}}, "takes keys of info"),
        (tfrl.PPO, {"cost_limits": dict.fromkeys("abcdefghi", 1)}, "at most 8"),
        (tfrl.PPO, {"reward_clip": 10}, "`reward_clip`"),
        (tfrl.SAC, {"hindsight_goals": 4}, "`hindsight_goals`"),
        (tfrl.TD3, {}, "no setting"),
    ],
)
def test_settings_that_cannot_work_are_refused(kind, settings, message):
    with pytest.raises(tfrl.InputError, match=message) as refusal:
        kind(**{"cost_limits": LIMITS} | settings)
    assert "cost_limits" in str(refusal.value)


def test_a_source_without_the_costs_is_refused():
    log = random_log(Worn, 10)
    for use in (lambda agent: agent.fit(log, steps=1), lambda agent: agent.fill_replay(log)):
        with pytest.raises(tfrl.InputError, match=r"`cost_limits` reads .* a dataset has none"):
            use(small("sac", cost_limits=LIMITS))
    with pytest.raises(tfrl.InputError, match="'waer'"):
        small("ppo", cost_limits={"waer": 1}).fit(Press(), steps=8)
