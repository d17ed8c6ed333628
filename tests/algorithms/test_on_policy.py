"""The options of A2C, REINFORCE, PPO and the CVAE policy."""

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete, Tuple
from scipy import stats
from tensorflow.python.eager import record

import tfrl
from tests.toys import Counter, Match, Strict, small
from tfrl.batches.experience import Experience
from tfrl.runtime import control

pytestmark = pytest.mark.quick

RAW = {"normalize_observations": False, "normalize_rewards": False}


def counting_rollout():
    """Four steps of one environment, from 0 to 4, with rewards 1, 2, 4 and 8."""
    seen, no = tf.reshape(tf.range(5.0), [5, 1, 1]), tf.zeros([4, 1], tf.bool)
    rewards = tf.constant([[1.0], [2], [4], [8]])
    return Experience(
        {"observation": seen[:-1]}, seen[1:] / 8, rewards, no, no, {"observation": seen[1:]}, ~no
    )


def watched(agent, name):
    """Record what the agent gives one network's own `train_step`."""
    network, calls = agent.networks[name], []
    step = network.train_step
    network.train_step = lambda data: calls.append(data) or step(data)
    return calls


def with_linear_critic(algo, **settings):
    """V(s) = 16 s."""
    agent = small(
        algo, "eager", critic_units=(), gamma=0.5, standardize_advantages=False, **RAW, **settings
    )
    agent.build(Counter())
    agent.critic.set_weights([np.float32([[16]]), np.float32([0])])
    return agent


def test_a2c_teaches_the_critic_returns_and_the_actor_advantages():
    plain = {"hidden_units": (), "optimizer": "sgd", "max_gradient_norm": None}
    agent = with_linear_critic("a2c", n_step=2, reward_scale=4.0, learning_rate=0.01, **plain)
    agent.actor.set_weights([0 * weight for weight in agent.actor.get_weights()])
    logs = agent.train_step(counting_rollout())
    returns = np.array([4 + 4 + 8, 8 + 8 + 12, 16 + 16 + 16, 32 + 32])
    advantages, actions = returns - [0, 16, 32, 48], np.arange(1, 5) / 8
    assert float(logs["critic_loss"]) == pytest.approx(np.mean(advantages**2))
    # For N(0, 1) the slope of log pi by the mean is the action itself.
    np.testing.assert_allclose(agent.actor.tower.top.bias, 0.01 * np.mean(advantages * actions))
    np.testing.assert_allclose(agent.critic.towers[0].top.bias, 0.02 * np.mean(advantages))


@pytest.mark.parametrize(
    ("ratio", "counted"), [(1.0, [1, 1, 1, 1]), (1.5, [0, 0, 1, 1]), (0.5, [1, 1, 0, 0])]
)
def test_ppo_descends_the_clipped_surrogate(ratio, counted):
    plain = {"hidden_units": (), "optimizer": "sgd", "max_gradient_norm": None, "step_back": False}
    agent = with_linear_critic("ppo", gae_lambda=0.0, update_epochs=1, learning_rate=0.01, **plain)
    agent.actor.set_weights([0 * weight for weight in agent.actor.get_weights()])
    advantages, actions = np.array([9, 2, -4, -8]), np.arange(1, 5) / 8
    old = np.float32(stats.norm.logpdf(actions) - np.log(ratio))[:, None]
    logs = agent.train_step(counting_rollout()._replace(extras={"log_probability": old}))
    gains = np.where(counted, ratio, np.clip(ratio, 0.8, 1.2)) * advantages
    assert float(logs["actor_loss"]) == pytest.approx(-gains.mean(), rel=1e-4)
    assert float(logs["clip_fraction"]) == (ratio != 1)
    slope = np.mean(ratio * advantages * actions * counted)
    np.testing.assert_allclose(agent.actor.tower.top.bias, 0.01 * slope, rtol=1e-4)


@pytest.mark.parametrize("algo", ["a2c", "ppo"])
def test_a_shared_body_runs_once_for_both_losses(algo):
    taped = []

    class Counted(keras.Layer):
        def call(self, inputs):
            taped.append(record.could_possibly_record())
            return inputs

    body = keras.Sequential([keras.layers.Dense(3), Counted()])
    epochs = {"update_epochs": 1} if algo == "ppo" else {}
    agent = small(algo, "eager", bodies={"actor": body, "critic": body}, **epochs)
    agent.fit(Match(), steps=8, verbose=0)
    assert sum(taped) == 1


def test_values_that_are_reused_outside_xla_are_the_ones_computed_afresh():
    agent, rollout = with_linear_critic("a2c"), counting_rollout()
    seen = tf.reshape([0.0, 1, 0, 1], [4, 1, 1])
    cut = rollout._replace(
        observation={"observation": seen},
        next_observation={"observation": seen + 1},
        truncated=tf.constant([[False], [True], [False], [False]]),
    )
    with control.fusing():
        assert np.ravel(agent.values(cut)[1]).tolist() == [16, 32, 16, 32]


def test_ppo_takes_a_shared_cnns_values_from_acting():
    layers = [keras.layers.Conv2D(2, 3), keras.layers.Flatten()]
    agent = tfrl.PPO(bodies=dict.fromkeys(["actor", "critic"], keras.Sequential(layers)))
    agent.build((Box(0, 255, (4, 4, 1), np.uint8), Box(-1, 1)))
    frames = np.random.default_rng(0).integers(256, size=(3, 4, 4, 1), dtype=np.uint8)
    seen, seeds = {"observation": tf.constant(frames)}, tf.range(3, dtype=tf.int64)
    decision = agent.explore(seen, tf.zeros([3, 0]), seeds)
    np.testing.assert_allclose(decision.extras["critic_value"], agent.value(frames), rtol=1e-5)
    np.testing.assert_allclose(decision.action, agent.decide(seen, None, seeds).action, rtol=1e-5)


def test_reinforce_weighs_actions_by_their_return_with_no_bootstrap():
    agent = small("reinforce", "eager", gamma=0.5, standardize_advantages=False, **RAW)
    agent.build(Counter())
    calls = watched(agent, "actor")
    agent.fit(Counter(terminates=False), steps=1, verbose=0)
    _, targets, weights = calls[0]
    assert targets[weights > 0][:, 1].numpy().tolist() == [1.75, 1.5, 1] * 2


@pytest.mark.parametrize("env", ["Pendulum-v1", tfrl.EnvConfig("Pendulum-v1", twin=False)])
def test_reinforce_cuts_episodes_at_their_greatest_length(env):
    logs = small("reinforce", "eager", longest_episode=3).fit(env, steps=1, verbose=0).history
    assert (logs["length"], logs["episodes"], logs["steps"]) == ([3], [2], [6])


def test_the_actor_learns_on_every_kth_update_at_its_own_rate():
    agent = small("a2c", actor_interval=3, learning_rate=0.01, critic_learning_rate=0.02, gamma=1)
    agent.fit(Match(), steps=7 * 8, verbose=0)
    optimizers = agent.actor.optimizer, agent.critic.optimizer
    assert [int(each.iterations) for each in optimizers] == [3, 7]
    assert [float(each.learning_rate) for each in optimizers] == pytest.approx([0.01, 0.02])


def test_a_trunk_is_still_shared_after_loading(tmp_path):
    agent = small("a2c", "eager", trunk_units=(16, 16, 16), hidden_units=(), critic_units=(32, 16))
    agent.fit(Match(), steps=8, verbose=0)
    agent.save(tmp_path / "agent.keras")
    loaded = keras.saving.load_model(tmp_path / "agent.keras")
    shared = {*map(id, loaded.actor.weights)} & {*map(id, loaded.critic.weights)}
    assert len(shared) == 3 * 4  # A kernel, a bias, and the normalisation's scale and offset.
    np.testing.assert_equal(loaded.get_weights(), agent.get_weights())


def test_statistics_do_not_move_between_a_rollout_and_its_update():
    agent, counts = small("a2c", "eager"), []
    agent.train_step = lambda _: (
        counts.append(int(agent.preprocessor.moments["observation"].count)) or {}
    )
    agent.fit(Strict, steps=24, verbose=0)
    assert counts == [0, 8, 16]


@pytest.mark.parametrize("silent_steps", [0, 8])
def test_the_first_rewards_are_scaled_by_their_own_rollout(silent_steps):
    rewards = iter([0.0] * silent_steps + [100.0] * 4 + [700.0] * 8)
    env = gymnasium.wrappers.TransformReward(Counter(), lambda _: next(rewards))
    agent, scaled = small("a2c", "eager", gamma=0.0), []
    agent.train_step = lambda rollout: scaled.append(agent.scale_rewards(rollout.reward)) or {}
    agent.fit(env, steps=silent_steps + 12, verbose=0)
    # Later rollouts use what came before them: 100, then the root mean square of 100 and 700.
    expected = [0] * silent_steps + [1] * 4 + [7] * 4 + [1.4] * 4
    np.testing.assert_allclose(np.ravel(scaled), expected, rtol=1e-6)


def test_rewards_are_scaled_without_centring_and_clipped():
    agent = small("a2c", reward_clip=3.0)
    agent.build(Counter())
    agent.reward_moments.update(tf.constant([1.0, 7.0]), tf.constant([True, True]))
    np.testing.assert_allclose(agent.scale_rewards(tf.constant([0.0, 5, -99])), [0, 1, -3])


@pytest.mark.parametrize(("target_kl", "stops"), [(None, False), (1e-6, True)])
def test_ppo_stops_early_only_past_its_kl(target_kl, stops):
    agent = small(
        "ppo", "eager", update_epochs=4, batch_size=4, learning_rate=0.01, target_kl=target_kl
    )
    agent.fit(Match(), steps=8, verbose=0)
    assert int(agent.actor.optimizer.iterations) == (2 if stops else 8)


@pytest.mark.parametrize(("step_back", "least", "most"), [(True, 0.002, 0.004), (False, 0.03, 9)])
def test_ppo_takes_back_a_step_that_overshoots_its_kl(step_back, least, most):
    one_step = {"num_envs": 8, "rollout_steps": 64, "batch_size": 512, "update_epochs": 1}
    plain = {"hidden_units": (), "normalize_observations": False, "initial_log_std": -2.0}
    agent = small(
        "ppo", learning_rate=0.05, target_kl=0.002, step_back=step_back, **one_step, **plain
    )
    agent.build(Strict())
    seen = {"observation": np.random.default_rng(0).uniform(-1, 1, (2000, 3)).astype("f")}

    def mean_and_deviation():
        policy = agent.distribution(seen, None)
        return policy.mean.numpy(), np.exp(policy.log_std)

    old_mean, old = mean_and_deviation()
    agent.fit(Strict, steps=512, verbose=0)
    new_mean, new = mean_and_deviation()
    kl = np.log(new / old) + (old**2 + (old_mean - new_mean) ** 2) / (2 * new**2) - 0.5
    assert least < kl.mean() < most


def test_cvae_weights_are_capped_exponentials_of_the_advantage():
    agent = with_linear_critic(
        "cvae", gae_lambda=0.0, temperature=4.0, weight_cap=5.0, value_updates=3
    )
    calls = watched(agent, "vae")
    agent.train_step(counting_rollout())
    weights = np.minimum(np.exp(np.array([9, 2, -4, -8]) / 4), 5)
    np.testing.assert_allclose(calls[0][2], weights / weights.mean(), rtol=1e-5)
    assert (len(calls), int(agent.critic.optimizer.iterations)) == (2, 6)


def test_cvae_tells_an_action_of_zero_from_no_action():
    agent = small("cvae")
    agent.build(Counter())
    states = tf.ones([1, 1])
    assert agent.vae.posterior(states, tf.zeros([1, 1])).kl(agent.vae.prior(states)) > 1e-3


def test_cvae_can_update_after_whole_episodes():
    agent = small("cvae", "eager", episodes_per_update=5)
    assert agent.fit(Counter, steps=1, verbose=0).history["steps"] == [15]


def test_ppos_entropy_bonus_widens_the_policy():
    plain = {"optimizer": "sgd", "max_gradient_norm": None, "update_epochs": 1, "step_back": False}
    agent = with_linear_critic("ppo", entropy_weight=0.5, learning_rate=0.01, **plain)
    agent.critic.set_weights([np.float32([[0]]), np.float32([0])])
    unpaid = {"reward": tf.zeros([4, 1]), "extras": {"log_probability": tf.zeros([4, 1])}}
    agent.train_step(counting_rollout()._replace(**unpaid))
    # No action has an advantage, and the entropy's slope by the log deviation is 1.
    (log_std,) = (weight for weight in agent.actor.weights if weight.name == "log_std")
    np.testing.assert_allclose(log_std, -0.5 + 0.01 * 0.5, rtol=1e-5)


@pytest.mark.parametrize(
    ("actions", "settings", "normalized"),
    [
        (Box(-1, 1, (2,)), {}, True),
        (Box(-1, 1, (2,)), {"layer_norm": False}, False),
        (Discrete(3), {}, False),
        (Discrete(3), {"layer_norm": True}, True),
        (Tuple([Discrete(3), Box(-1, 1, (2,))]), {}, False),
    ],
)
def test_ppo_normalises_its_layers_for_amounts_unless_told(actions, settings, normalized, tmp_path):
    agent = tfrl.PPO(**settings)
    agent.build((Box(-1, 1, (3,)), actions))
    agent.save(tmp_path / "agent.keras")
    for each in (agent, keras.saving.load_model(tmp_path / "agent.keras")):
        assert each.config.layer_norm == normalized
        assert any(weight.name == "gamma" for weight in each.actor.weights) == normalized
