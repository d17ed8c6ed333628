"""IQL follows its critics only as far as a log's returns bear them out."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete

import tfrl
from tests.algorithms.by_hand import always, frozen, one_batch
from tests.toys import small
from tfrl.batches.experience import Lookahead
from tfrl.networks.calibration import Calibration


def with_slope(agent, slope, error, proven, updates):
    """The next update is not one that checks, so the slope stays."""
    agent.calibration.set_weights(np.float32([1, slope, 1, error**2, proven, 0]))
    agent.clock.updates.assign(updates)


def episodes_of(observations, actions, rewards, space, length):
    ends = np.arange(len(rewards)) % length == length - 1
    return tfrl.Dataset(
        observations=observations,
        actions=actions,
        rewards=rewards,
        next_observations=np.roll(observations, -1, axis=0),
        terminated=np.zeros(len(rewards)),
        truncated=ends,
        observation_space=Box(-9, 9, observations.shape[1:]),
        action_space=space,
    )


def test_only_what_the_action_decides_counts_as_agreement():
    # Three independent signs: the logged action's, and those of the errors in two other actions.
    effects, *errors = 2 * np.indices((2, 2, 2), np.float32).reshape(3, 8) - 1
    calibration, others = Calibration(), [tf.constant(100 + 9 * each) for each in errors]
    assert calibration.slope() == 0
    calibration.update(100 + 2 * effects, 100 + 0.5 * effects, others, tf.ones([8]))
    assert float(calibration.slope()) == pytest.approx(0.25)


def test_the_slope_forgets_a_young_critic():
    calibration, effects = Calibration(), tf.constant([1.0, -1.0])
    for realized in [-effects] * 4 + [effects] * 2:
        calibration.update(effects, realized, [0 * effects] * 2, tf.ones([2]))
    # The fifth batch counts for 1 / 1.25, and the sixth for 1 / 1.5.
    assert float(calibration.slope()) == pytest.approx(1 - 2 * 0.2 / 3)


def test_a_slope_is_proven_by_many_batches_and_stays_so():
    calibration, effects = Calibration(), tf.constant([1.0, -1.0])
    for realized, proven in (
        (effects, 0),
        (effects, 1 - 4 / 32**0.5),
        (0 * effects, 1 - 4 / 32**0.5),
    ):
        for _ in range(64):
            calibration.update(effects, realized, [0 * effects] * 2, tf.ones([2]))
        assert float(calibration.proven) == pytest.approx(proven, abs=1e-5)


def test_returns_that_are_only_noise_prove_nothing():
    calibration, effects = Calibration(), tf.constant([1.0, -1.0])
    update = tf.function(calibration.update)
    for realized in np.random.default_rng(0).normal(0, 10, (2000, 2)):
        update(effects, tf.constant(realized, tf.float32), [0 * effects] * 2, tf.ones([2]))
    assert float(calibration.proven) == 0


@pytest.mark.parametrize(
    ("slope", "error", "proven", "updates", "trust", "target"),
    [
        (-1, 0, 0, 1001, 0, 1.5),
        (0.1, 0, 0, 1001, 0.25, 1.5),
        (0.5, 0.2, 0, 1001, 0.25, 1.5),
        (0.1, 0, 1, 1001, 1, 1.5),
        (0.75, 0, 0, 1001, 1, 2.25),
        (2, 0, 0, 1001, 1, 4.5),
        # Five steps in every 50 updates span the horizon of 100 steps after 1,000.
        (2, 0, 0, 999, 1, 1.5),
    ],
)
def test_the_slope_sets_the_actors_weights_and_the_critics_targets(
    slope, error, proven, updates, trust, target
):
    agent = frozen("iql", Discrete(3), beta=2.0)
    always([0.0, 3.0, 6.0], *agent.target_critic.towers, *agent.critic.towers)
    always([1.0], *agent.value_critic.towers)
    always(np.log([0.2, 0.5, 0.3]), agent.actor.tower)
    with_slope(agent, slope, error, proven, updates)
    # Over n steps the target is 1 + 0.5 V. Over one it is 3 + 0.5 Q of the actor's choice, 1.
    batch = one_batch(np.array([[0], [2], [0], [2]]), [1, 1, 1, 1], discount=0.5)
    step = Lookahead(3 * batch.reward, batch.discount, batch.next_observation)
    logs = agent.train_step(batch._replace(lookaheads=(step, step)))
    weights = np.exp([-2 * trust, 2 * trust])
    assert float(logs["actor_loss"]) == pytest.approx(-weights @ np.log([0.2, 0.3]) / 2)
    # The fourth row is held out.
    assert float(logs["critic_loss"]) == pytest.approx((2 * target**2 + (6 - target) ** 2) / 3)


def test_lookaheads_stop_where_the_next_row_does_not_follow():
    log = tfrl.Dataset(
        observations=[[0], [1], [5]],
        actions=[0, 1, 0],
        rewards=[1, 10, 100],
        next_observations=[[1], [2], [6]],
        terminated=[0, 0, 0],
        truncated=[0, 0, 0],
        observation_space=Box(0, 9, (1,)),
        action_space=Discrete(2),
    )
    agent, batches = small("iql", "eager", gamma=0.5, n_step=1, batch_size=64), []
    agent.train_step = lambda batch: batches.append(batch) or {}
    agent.fit(log, steps=1, verbose=0)
    near, far = (
        set(map(tuple, np.c_[each.reward, each.discount, each.next_observation["observation"]]))
        for each in batches[0].lookaheads
    )
    assert near == {(1, 0.5, 1), (10, 0.5, 2), (100, 0.5, 6)}
    assert far == {(6, 0.25, 2), (10, 0.5, 2), (100, 0.5, 6)}


@pytest.mark.parametrize("effect", [0, 3])
def test_noise_that_the_critics_learn_by_heart_is_not_followed(effect):
    random = np.random.default_rng(0)
    seen, actions = random.normal(size=(2000, 8)), random.uniform(-0.5, 0.5, (2000, 1))
    rewards = effect * actions[:, 0] + random.normal(size=2000)
    settings = {"hidden_units": (64, 64), "batch_size": 128, "learning_rate": 0.003, "gamma": 0.5}
    agent = small("iql", **settings)
    log = episodes_of(seen, actions, rewards, Box(-1, 1, (1,)), length=50)
    logs = agent.fit(log, steps=3000, epochs=3, verbose=0).history
    if effect:
        assert logs["calibration"][-1] > 0.5 and agent.predict(seen).mean() > 0.03
    else:
        assert logs["calibration"][-1] < 0.5
        assert abs(agent.predict(seen).mean()) < 0.03


@pytest.mark.parametrize("normalized", [False, True])
def test_normalised_critics_promise_little_past_the_edge_of_the_log(normalized):
    seen = np.random.default_rng(0).uniform(-1, 1, size=(500, 2))
    log = episodes_of(seen, seen[:, 1:], seen[:, 0], Box(-1, 1, (1,)), length=1)
    plain = {} if normalized else {"critic_layer_norm": False}
    source = tfrl.IQL(seed=0, gamma=0, normalize_rewards=False, **plain)
    source.fit(log, steps=500, verbose=0)
    agent = tfrl.IQL()
    agent.init_from(source)
    inside, outside = agent.value(np.float32([[0.8, 0], [5, 0]]))
    assert inside == pytest.approx(0.8, abs=0.1)
    assert (outside < 2) == normalized


@pytest.mark.parametrize("checks", [False, True])
def test_an_agent_starts_from_one_that_differs_in_checking(checks):
    seen = np.random.default_rng(0).normal(size=(20, 2))
    log = episodes_of(seen, seen[:, :1] / 9, seen[:, 1], Box(-1, 1, (1,)), length=10)
    source = small("iql", "eager", check_advantages=not checks)
    source.fit(log, steps=2, verbose=0)
    agent = small("iql", "eager", check_advantages=checks, seed=1)
    agent.init_from(source)
    np.testing.assert_array_equal(agent.predict(seen), source.predict(seen))
    np.testing.assert_array_equal(agent.value(seen), source.value(seen))
    assert ("calibration" in agent.fit(log, steps=1, verbose=0).history) == checks


@pytest.mark.parametrize(("sign", "sure"), [(1, 0.75 - 4 * 0.0005), (-1, 0)])
def test_an_inherited_slope_fades_and_lasts_only_while_the_new_log_allows_it(sign, sure):
    calibration, effects = Calibration(), tf.constant([1.0, -1.0])
    calibration.proven.assign(0.75)
    calibration.restart(inherit=True)
    # Four batches that agree prove nothing yet. Sixteen that disagree rule out any slope over 0.
    for _ in range(4 if sign > 0 else 16):
        calibration.update(effects, sign * effects, [0 * effects] * 2, tf.ones([2]))
    assert float(calibration.sure_slope()) == pytest.approx(sure, abs=1e-5)


@pytest.mark.parametrize(("rows", "inherited"), [(slice(30), 0.75), (slice(10, 40), 0)])
def test_what_one_log_proved_is_inherited_by_much_the_same_episodes(rows, inherited, tmp_path):
    seen = np.random.default_rng(0).normal(size=(40, 2))
    first, second = (
        episodes_of(each, each[:, :1] / 9, each[:, 1], Box(-1, 1, (1,)), 10)
        for each in (seen[:20], seen[rows])
    )
    agent, started = small("iql", "eager"), small("iql", "eager")
    agent.fit(first, steps=1, verbose=0)
    agent.calibration.proven.assign(0.75)
    agent.fit(first, steps=1, verbose=0)
    assert float(agent.calibration.proven) == 0.75
    agent.save(tmp_path / "agent.keras")
    started.init_from(agent)
    for each in (agent, started, tfrl.load_agent(tmp_path / "agent.keras")):
        each.fit(second, steps=1, verbose=0)
        assert float(each.calibration.proven) == 0
        assert float(each.calibration.inherited) == pytest.approx(inherited, abs=0.001)
