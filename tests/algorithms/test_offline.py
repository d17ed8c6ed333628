"""The agents that learn from logs."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete
from scipy import stats

import tfrl
from tests.algorithms.by_hand import always, frozen, one_batch
from tests.toys import OFFLINE, Q_LEARNING, Match, small
from tfrl.batches.experience import LOGGED_FIELDS, MASK_FIELDS
from tfrl.ops.distributions import log_normal_tail
from tfrl.serving.saved_policy import SavedPolicy
from tfrl.spaces.spaces import MASK

RANDOM = np.random.default_rng(0)
CONTINUOUS = [algo for algo in OFFLINE if algo not in Q_LEARNING]


def bandit_log(actions, rewards, space):
    seen, ones = np.zeros((len(actions), 1)), np.ones(len(actions))
    return tfrl.Dataset(
        observations=seen,
        actions=actions,
        rewards=rewards,
        next_observations=seen,
        terminated=ones,
        truncated=0 * ones,
        observation_space=Box(-1, 1, (1,)),
        action_space=space,
    )


@pytest.mark.parametrize("algo", CONTINUOUS)
def test_the_export_answers_in_the_logs_own_units(algo, tmp_path):
    actions = np.r_[RANDOM.normal(70, 1, 398), 0, 100][:, None]
    agent = small(algo, "graph", batch_size=64, learning_rate=0.01)
    agent.fit(
        bandit_log(actions, -np.abs(actions[:, 0] - 70), Box(0, 100, (1,))), steps=400, verbose=0
    )
    agent.export(tmp_path)
    assert SavedPolicy(tmp_path)({"observation": [[0]]})["action"].item() == pytest.approx(
        70, abs=4
    )


@pytest.mark.parametrize(("threshold", "choice"), [(0.3, 1), (0.0, 2), (1.0, 0)])
def test_discrete_bcq_takes_the_best_of_the_likely_actions(threshold, choice):
    actions = np.repeat([0, 1, 2], [60, 35, 5])
    agent = small("bcq", "graph", threshold=threshold, batch_size=128, learning_rate=0.01)
    agent.fit(bandit_log(actions, actions, Discrete(3)), steps=300, verbose=0)
    assert agent.act([0.0]) == choice


def test_bcqs_target_is_the_best_candidates_mix_of_the_lowest_and_highest_critic():
    agent, shown = small("bcq", critics=3), []
    agent.build(Match())
    values = tf.constant([[0.0, 8, 3], [1, 1, 1], [-4, 0, 4], [4, 5, 8], [0, 0, 0], [0, 0, 0]])
    agent.target_critic.call = lambda inputs: shown.append(inputs) or values
    assert agent.next_values({"observation": tf.constant([[1.0], [2.0]])}).numpy().tolist() == [
        2,
        5,
    ]
    assert shown[0][0].numpy().ravel().tolist() == [1, 1, 1, 2, 2, 2]


def test_bcq_acts_on_the_first_critics_best_within_the_perturbation():
    agent = small("bcq", max_perturbation=0.05)
    agent.build(Match())
    agent.actor.tower.top.bias.assign([99.0])
    agent.critic.first = lambda inputs: inputs[1][:, 0]
    decoded = agent.vae.decode(tf.zeros([5, 1]), np.clip(agent.acting_latents, -0.5, 0.5)).mode()
    assert agent.act([0.0]).item() == pytest.approx(np.max(decoded) + 0.05, abs=1e-6)


def test_bcq_perturbs_towards_what_pays():
    actions = RANDOM.uniform(-1, 1, (200, 1))
    agent = small("bcq", batch_size=64, learning_rate=0.01)
    agent.fit(bandit_log(actions, actions[:, 0], Box(-1, 1, (1,))), steps=200, verbose=0)
    assert agent.actor((tf.zeros([1, 1]), tf.zeros([1, 1]))) > 0.5


@pytest.mark.parametrize(("algo", "batched"), [("bc", False), ("bcq", True)])
def test_a_tf_data_stream_trains_and_resumes(algo, batched, tmp_path):
    log = bandit_log(RANDOM.uniform(2, 3, (50, 1)), RANDOM.normal(size=50), Box(2, 3, (1,)))
    stream = tf.data.Dataset.from_tensor_slices({name: vars(log)[name] for name in LOGGED_FIELDS})
    stream = stream.batch(7) if batched else stream
    agents = [small(algo, "eager") for _ in range(2)]
    for agent in agents:
        agent.fit(stream, steps=4, epochs=2, callbacks=[tfrl.Resume(tmp_path)], verbose=0)
        max(tmp_path.iterdir()).unlink()
    np.testing.assert_equal(*(agent.get_weights() for agent in agents))
    assert 2 <= agents[0].act([0.0]) <= 3


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (tfrl.BCQ, "Expected dicts with the keys"),
        (tfrl.PPO, "its own rollouts"),
        (lambda: tfrl.TD3(n_step=2), "need a tfrl.Dataset"),
        (lambda: tfrl.TD3(hindsight_goals=2), "compute_reward"),
    ],
)
def test_a_wrong_source_is_explained(agent, message):
    with pytest.raises(tfrl.InputError, match=message):
        agent().fit(tf.data.Dataset.range(3), steps=1)


def test_cloning_refuses_to_imitate_itself_in_an_environment():
    agent = small("bc")
    with pytest.raises(tfrl.InputError, match="BC needs a log"):
        agent.fit(Match(), steps=8)
    assert not agent.built


@pytest.mark.parametrize("algo", ["td3", "rdpg", "dqn"])
def test_an_agent_made_for_replay_fits_a_dataset(algo):
    choices = algo == "dqn"
    actions = RANDOM.integers(3, size=200) if choices else RANDOM.uniform(-1, 1, (200, 1))
    best, space = (1, Discrete(3)) if choices else (0.5, Box(-1, 1, (1,)))
    log = bandit_log(actions, -np.abs(np.ravel(actions) - best), space)
    agent = small(algo, "graph", hidden_units=(32,), batch_size=32, learning_rate=0.01)
    assert agent.fit(log, steps=400, verbose=0).history["steps"] == [400]
    assert agent.act([0.0]) == pytest.approx(best, abs=0.15)


def test_iqls_three_losses_on_literal_numbers():
    agent = frozen("iql", Discrete(3), expectile=0.8, beta=2.0, weight_cap=50.0)
    always([0.0, 1.5, 9.0], agent.target_critic.towers[0])
    always([0.5, 2.0, 5.0], agent.target_critic.towers[1], *agent.critic.towers)
    always([1.0], *agent.value_critic.towers)
    always(np.log([0.5, 0.3, 0.2]), agent.actor.tower)
    logs = agent.train_step(one_batch(np.array([[0], [1], [2]]), [1, 1, 1], discount=0.5))
    # The advantages are -1, 0.5 and 4, and every target is 1.5.
    assert float(logs["value_loss"]) == pytest.approx((0.2 + 0.8 * 0.25 + 0.8 * 16) / 3)
    weights = np.array([np.exp(-2), np.exp(1), 50])
    assert float(logs["actor_loss"]) == pytest.approx(-weights @ np.log([0.5, 0.3, 0.2]) / 3)
    assert float(logs["critic_loss"]) == pytest.approx((1 + 0.25 + 3.5**2) / 3)


def test_a_sum_of_rewards_stops_where_the_next_row_does_not_follow():
    log = tfrl.Dataset(
        observations=[[0], [1], [5], [6]],
        actions=[0, 1, 0, 1],
        rewards=[1, 10, 100, 1000],
        next_observations=[[1], [2], [6], [7]],
        terminated=[0, 0, 0, 0],
        truncated=[0, 0, 0, 0],
        observation_space=Box(0, 9, (1,)),
        action_space=Discrete(2),
    )
    agent, batches = small("iql", "eager", gamma=0.5, batch_size=64), []
    agent.train_step = lambda batch: batches.append(batch) or {}
    agent.fit(log, steps=1, verbose=0)
    sums = set(zip(batches[0].reward.numpy(), batches[0].discount.numpy(), strict=True))
    assert sums == {(6, 0.25), (10, 0.5), (600, 0.25), (1000, 0.5)}


def test_cqls_penalty_and_target_leave_forbidden_actions_out():
    agent = frozen("cql", Discrete(3), masked=True, dueling=False, layer_norm=False)
    always([1.0, 2.0, 9.0], *agent.critic.towers, *agent.target_critic.towers)
    masks = [True, True, False], [True, False, False]
    logs = agent.train_step(one_batch(np.array([[0]]), [0.25], discount=0.5, masks=masks))
    assert float(logs["penalty"]) == pytest.approx(np.log(np.e + np.e**2) - 1)
    assert logs["errors"].numpy() == pytest.approx([0.25])


@pytest.mark.parametrize(("alpha", "choice"), [(0.0, 1), (3.0, 0)])
def test_cql_distrusts_an_action_that_the_log_rarely_took(alpha, choice):
    actions = np.repeat([0, 1], [95, 5])
    agent = small("cql", alpha=alpha, batch_size=128, learning_rate=0.01, normalize_rewards=False)
    agent.fit(bandit_log(actions, actions / 2, Discrete(2)), steps=300, verbose=0)
    assert agent.act([0.0]) == choice


@pytest.mark.parametrize("scale", [1.0, 1000.0])
def test_td3_bcs_actor_step_does_not_depend_on_the_size_of_q(scale):
    agent = frozen("td3", Box(-1, 1, (2,)), cloning_weight=0.4, actor_interval=1, optimizer="sgd")
    agent.actor.optimizer.learning_rate = 1.0
    always([0.0, 0.0], agent.actor.tower)
    agent.critic.first = lambda inputs: scale * (inputs[1][:, 0] - 4)
    logs = agent.train_step(one_batch([[0.5, -1.0]], [0.0]))
    assert float(logs["actor_loss"]) == pytest.approx(1 + 0.4 * (0.25 + 1) / 2)
    assert agent.actor.tower.top.bias.numpy() == pytest.approx([1 / 4 + 0.4 * 0.5, -0.4])


def masked_log():
    """One state. Action 2 pays most, but is forbidden after a first step and so in every target."""
    actions, first = np.tile([2, 0, 2, 1, 0, 1], 10), np.tile([True, False], 30)
    return dataclasses.replace(
        bandit_log(actions, np.array([0.0, 1.0, 5.0])[actions], Discrete(3)),
        terminated=~first,
        action_masks=np.c_[np.ones((60, 2)), first],
    )


@pytest.mark.parametrize("algo", OFFLINE)
def test_a_logs_masks_reach_the_actions_and_the_export(algo, tmp_path):
    agent = small(algo, "eager")
    agent.fit(masked_log(), steps=2, verbose=0)
    agent.export(tmp_path)
    inputs = {"observation": np.zeros((3, 1)), "action_mask": np.eye(3)}
    assert SavedPolicy(tmp_path)(inputs)["action"].tolist() == [0, 1, 2]
    assert agent.predict(np.zeros((3, 1)), action_mask=np.eye(3)).tolist() == [0, 1, 2]
    with pytest.raises(tfrl.InputError, match="this log does not hold"):
        agent.fit(bandit_log([0], [0], Discrete(3)), steps=1)


def test_bcqs_target_leaves_forbidden_actions_out():
    agent = frozen("bcq", Discrete(3), masked=True, threshold=0.0)
    agent.critic.first = lambda inputs: tf.linalg.matvec(inputs[1], [1.0, 2.0, 9.0])
    agent.target_critic.call = lambda inputs: agent.critic.first(inputs)[:, None]
    seen = {"observation": tf.zeros([2, 1]), MASK: tf.constant([[1, 1, 0], [1, 1, 1]]) > 0}
    assert agent.next_values(seen).numpy().tolist() == [2, 9]


@pytest.mark.parametrize("streamed", [False, True])
def test_each_row_comes_with_its_own_two_masks(streamed):
    log, agent, batches = masked_log(), small("cql", "eager", batch_size=60), []
    rows = {name: vars(log)[name] for name in (*LOGGED_FIELDS, *MASK_FIELDS)}
    agent.train_step = lambda batch: batches.append(batch) or {}
    agent.fit(tf.data.Dataset.from_tensor_slices(rows) if streamed else log, steps=1, verbose=0)
    first = batches[0].discount.numpy() > 0
    np.testing.assert_array_equal(batches[0].observation[MASK][:, 2], first)
    np.testing.assert_array_equal(batches[0].next_observation[MASK][:, 2], ~first)


def test_only_cloning_takes_a_log_without_rewards():
    log = dataclasses.replace(bandit_log([0, 1], [0, 0], Discrete(2)), has_rewards=False)
    assert small("bc", "eager").fit(log, steps=1, verbose=0).history["steps"] == [1]
    for use in (lambda: small("iql").fit(log, steps=1), lambda: small("dqn").fill_replay(log)):
        with pytest.raises(tfrl.InputError, match="no rewards"):
            use()


def test_clonings_loss_is_the_logged_actions_negative_log_likelihood():
    agent = frozen("bc", Box(-1, 1, (1,)))
    always([0.25], agent.actor.tower)
    logs = agent.train_step(one_batch(np.float32([[1.0], [-0.25]]), [0, 0]))
    # The first action lies on its bound, and so stands for the whole tail.
    expected = -(stats.norm.logsf(0.75) + stats.norm.logpdf(0.5)) / 2
    assert float(logs["actor_loss"]) == pytest.approx(expected)


def test_cloning_finds_the_mean_of_a_logger_whose_actions_were_clipped():
    actions = np.clip(np.random.default_rng(0).normal(0.9, 0.5, 2000), -1, 1)
    frame = pd.DataFrame({"obs": 0.0, "action": actions})
    log = tfrl.load_dataset(frame, max_episode_steps=1, action_range=(-1, 1))
    for censors, mean in ((True, 0.9), (False, actions.mean())):
        agent = small("bc", "graph", censor_bounds=censors, learning_rate=0.02, batch_size=256)
        agent.fit(log, steps=500, verbose=0)
        assert agent.act([0.0]) == pytest.approx(mean, abs=0.04)


def test_the_tail_of_a_normal_is_exact_near_and_far():
    points = tf.constant([-40.0, -1, 0, 3, 7.9, 8.1, 60])
    with tf.GradientTape() as tape:
        tape.watch(points)
        logs = log_normal_tail(points)
    np.testing.assert_allclose(logs, stats.norm.logsf(points), rtol=1e-4, atol=1e-30)
    slopes = -np.exp(stats.norm.logpdf(points) - stats.norm.logsf(points))
    np.testing.assert_allclose(tape.gradient(logs, points), slopes, rtol=1e-3, atol=1e-30)
