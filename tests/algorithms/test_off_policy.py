"""SAC, TD3 and RDPG."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box
from scipy import stats

import tfrl
from tests.toys import CLASSIC_SAC, Cue, Match, Strict, random_log, small
from tfrl.batches.experience import Transitions
from tfrl.serving.saved_policy import SavedPolicy

RAW = {"normalize_observations": False, "normalize_rewards": False}
STATES = tf.constant(np.random.default_rng(0).normal(size=(16, 1)).astype("f"))
ALTERNATE = tf.range(16) % 2 == 1
BATCH = Transitions(
    {"observation": STATES},
    tf.tanh(STATES),
    tf.ones(16),
    tf.where(ALTERNATE, 0.0, 0.5),
    {"observation": -STATES},
    tf.ones(16),
    tf.range(16),
)


def built(algo, **settings):
    classic = CLASSIC_SAC if algo == "sac" else {}
    agent = small(algo, "eager", gamma=0.5, **RAW, **classic | settings)
    agent.build(Match())
    return agent


def make_constant(network, *outputs):
    """Each tower of `network` gives its output, whatever the input."""
    for tower, output in zip(
        getattr(network, "towers", None) or [network.tower], outputs, strict=True
    ):
        tower.top.set_weights([np.zeros(tower.top.kernel.shape), np.atleast_1d(output)])


def targets_given_to(network, agent):
    calls, step = [], network.learn
    network.learn = lambda data: calls.append(data) or step(data)
    agent.train_step(BATCH)
    return calls[0][1].numpy()


def test_td3_bootstraps_from_the_lower_target_critic():
    agent = built("td3")
    make_constant(agent.target_critic, 6.0, 4.0)
    assert targets_given_to(agent.critic, agent).tolist() == [3, 1] * 8


def test_td3_bootstraps_from_the_target_actors_action():
    agent = built("td3", target_noise=0.0)
    make_constant(agent.target_actor, np.arctanh(0.5))
    agent.target_critic.lowest_prediction = lambda inputs: inputs[1][:, 0]
    np.testing.assert_allclose(agent.next_values(STATES), 0.5, atol=1e-6)


def test_sac_bootstraps_from_the_lower_target_critic_plus_entropy():
    agent = built("sac", temperature=2.0)
    make_constant(agent.target_critic, 6.0, 4.0)
    make_constant(agent.actor, [0.0, -10.0])
    targets = targets_given_to(agent.critic, agent)
    entropy = stats.norm(0, np.exp(-10)).entropy()
    assert targets[1::2].tolist() == [1] * 8
    assert targets[::2].mean() == pytest.approx(1 + 0.5 * (4 + 2 * entropy), abs=0.7)


def test_sacs_entropy_is_that_of_the_squashed_action():
    agent = built("sac")
    make_constant(agent.actor, [1.0, 0.0])
    squeeze = stats.norm(1, 1).expect(lambda z: -2 * np.log(np.cosh(z)), lb=-20, ub=20)
    found = agent.actor_objective(tf.zeros([20_000, 1]), tf.ones(20_000))["entropies"][0]
    assert float(found) == pytest.approx(stats.norm(1, 1).entropy() + squeeze, abs=0.04)


def test_sacs_actor_maximises_the_lower_critic_plus_entropy():
    agent = built("sac", temperature=2.0)
    make_constant(agent.critic, 6.0, 4.0)
    make_constant(agent.actor, [0.0, -10.0])
    loss = agent.actor_objective(tf.zeros([20_000, 1]), tf.ones(20_000))["loss"]
    assert float(loss) == pytest.approx(-4 - 2 * stats.norm(0, np.exp(-10)).entropy(), abs=0.05)


def test_sacs_value_network_form():
    agent = built("sac", value_network=True, temperature=1e-9, tau=0.25, learning_rate=1e-12)
    make_constant(agent.target_value, 8.0)
    make_constant(agent.value_critic, 0.0)
    make_constant(agent.critic, 6.0, 4.0)
    assert targets_given_to(agent.critic, agent).tolist() == [5, 1] * 8
    np.testing.assert_allclose(agent.target_value(STATES), 6, atol=1e-5)
    np.testing.assert_allclose(targets_given_to(agent.value_critic, agent), 4, atol=1e-5)


@pytest.mark.parametrize(
    ("penalty", "expected"),
    [("mean_lambda", [2, 0]), ("std_lambda", [0, -2]), ("z_lambda", [2, 2 * np.exp(-2)])],
)
def test_each_sac_regulariser_changes_the_gradient(penalty, expected):
    def gradient(**settings):
        agent = built("sac", **settings)
        make_constant(agent.actor, [1.0, -1.0])
        with tf.GradientTape() as tape:
            loss = agent.actor_objective(tf.zeros([20_000, 1]), tf.ones(20_000))["loss"]
        return tape.gradient(loss, agent.actor.tower.top.bias)

    np.testing.assert_allclose(gradient(**{penalty: 1.0}) - gradient(), expected, atol=0.03)


@pytest.mark.parametrize(
    ("settings", "sign"),
    [
        ({"target_entropy": -9.0}, -1),
        ({"target_entropy": 9.0}, 1),
        ({"tune_temperature": False}, 0),
    ],
)
def test_the_temperature_steers_the_entropy_to_its_target(settings, sign):
    agent = built("sac", temperature=1.0, **settings)
    agent.train_step(BATCH)
    assert np.sign(agent.temperature.log_value) == sign


def test_huge_observations_leave_sac_finite():
    agent = small("sac", updates_per_step=1.0, **RAW)
    logs = agent.fit(Match(scale=1e6), steps=1008, verbose=0).history
    assert logs["updates"] == [1000]
    assert np.isfinite(agent.predict([[1e6]])).all()


@pytest.mark.parametrize("algo", ["sac", "td3"])
def test_the_actors_step_leaves_the_critic_alone(algo):
    agent = built(algo)
    agent.critic.regress = lambda *_: {"loss": 0.0, "errors": None}
    agent.clock.updates.assign(1)
    critic, actor = agent.critic.get_weights(), agent.actor.flat_weights()
    agent.train_step(BATCH)
    np.testing.assert_equal(agent.critic.get_weights(), critic)
    assert np.any(agent.actor.flat_weights() != actor)


def test_td3_delays_its_actor_and_its_targets():
    agent, moved = built("td3", actor_interval=2, target_interval=3, tau=1.0), []
    for _ in range(6):
        agent.train_step(BATCH)
        agent.clock.updates.assign_add(1)
        moved.append(
            np.allclose(
                agent.target_critic((STATES, STATES)), agent.critic((STATES, STATES)), atol=1e-6
            )
        )
    assert moved == [False, False, True] * 2
    assert int(agent.actor.optimizer.iterations) == 3


def test_target_smoothing_is_clipped():
    agent, shown = built("td3", target_noise=5.0, target_noise_clip=0.25), []
    agent.target_critic.lowest_prediction = lambda inputs: shown.append(inputs[1])
    agent.next_values(STATES)
    assert np.abs(shown[0] - agent.target_actor(STATES)).max() == pytest.approx(0.25)


@pytest.mark.parametrize(("loss", "expected"), [("squared", 9), ("huber", 2.5)])
def test_the_critics_loss(loss, expected):
    agent = built("td3", critic_loss=loss, critics=1)
    make_constant(agent.critic, 4.0)
    make_constant(agent.target_critic, 0.0)
    assert agent.train_step(BATCH)["critic_loss"] == expected


@pytest.mark.parametrize(("exploration", "correlation"), [("gaussian", 0), ("ou", 0.85)])
@pytest.mark.parametrize("algo", ["sac", "td3"])
def test_only_ornstein_uhlenbeck_noise_is_correlated_in_time(algo, exploration, correlation):
    agent = built(algo, exploration=exploration)
    make_constant(agent.actor, [0.0, np.log(0.1)] if algo == "sac" else 0.0)
    seen, state = {"observation": tf.zeros([4000, 1])}, tf.zeros([4000, agent.exploration_size])
    actions = []
    for time in range(24):
        agent.clock.updates.assign(time >= 22)
        decision = agent.explore(seen, state, 4000 * time + tf.range(4000))
        state = state if decision.state is None else decision.state
        actions.append(decision.action[:, 0].numpy())
    warming_up, learning = actions[20:22], actions[22:]
    for pair in (warming_up, learning):
        assert np.corrcoef(pair)[0, 1] == pytest.approx(correlation, abs=0.04)
    assert stats.kstest(warming_up[1], stats.uniform(-1, 2).cdf).statistic < 0.03
    # SAC's noise keeps the policy's deviation. TD3's setting is that of each step's share.
    expected = 0.1 / np.sqrt(1 - correlation**2) if algo == "td3" else 0.1
    assert np.std(learning[1]) == pytest.approx(expected, rel=0.05)


def test_updates_follow_the_warm_up_at_their_rate():
    agent = small("td3", "graph", warmup_steps=40, updates_per_step=0.3)
    assert agent.fit(Match(), steps=120, epochs=3, verbose=0).history["updates"] == [0, 12, 12]


@pytest.mark.parametrize("algo", ["sac", "td3"])
def test_replay_can_start_from_a_dataset(algo):
    agent = small(algo, "graph", warmup_steps=100)
    agent.fill_replay(random_log(Strict, 101))
    assert agent.fit(Strict, steps=8, verbose=0).history["updates"] == [2]


def test_a_replay_too_large_is_refused_before_training():
    env = Strict(Box(0, 255, (84, 84, 4), np.uint8))
    with pytest.raises(tfrl.InputError, match=r"needs 3,\d+\.\d GB"):
        small("sac", replay_capacity=10**8).fit(env, steps=8)
    # A few steps show whether the images are stacks, which take less room.
    assert len(env.taken) <= 8


def test_rdpgs_memory_solves_the_cue():
    agent = small(
        "rdpg",
        hidden_units=(32,),
        batch_size=32,
        learning_rate=3e-3,
        tau=0.05,
        warmup_steps=400,
        memory_units=16,
        sequence_length=4,
    )
    agent.fit(Cue(), steps=5000, verbose=0)
    assert agent.evaluate(Cue(), episodes=50) > 0.9


@pytest.mark.parametrize("cell", ["gru", "lstm", "simple"])
def test_acting_step_by_step_equals_the_sequence_that_is_learned_from(cell):
    agent = built("rdpg", cell=cell)
    actions = np.array([agent.act(state) for state in STATES.numpy()])
    previous = np.concatenate([[[0]], actions[:-1]], dtype="f")
    sequence = agent.actor(
        {"states": STATES[None], "previous_actions": tf.constant(previous[None])}
    )
    np.testing.assert_allclose(sequence[0], actions, atol=1e-5)


def test_interleaved_episodes_of_a_recurrent_export_match_the_agent(tmp_path):
    agent = built("rdpg")
    agent.export(tmp_path)
    policy, state = SavedPolicy(tmp_path), np.zeros((2, agent.state_size))
    observations, served = STATES.numpy().reshape(8, 2, 1), []
    for time, observation in enumerate(observations):
        state[1] *= time != 4
        outputs = policy({"observation": observation, "state": state})
        state = outputs["state"].copy()
        served.append(outputs["action"])
    for row, times in [(0, slice(8)), (1, slice(4)), (1, slice(4, 8))]:
        agent.reset_state()
        own = [agent.act(observation) for observation in observations[times, row]]
        np.testing.assert_allclose(np.array(served)[times, row], own, atol=1e-6)
    assert agent.act([1.0]) != agent.act([1.0])


def test_each_step_of_rdpgs_sequence_bootstraps_from_the_history_one_step_on():
    agent = small("rdpg", "eager", gamma=0.5, normalize_observations=False, normalize_rewards=False)
    agent.build(Match())
    agent.critic.set_weights([0 * weight for weight in agent.critic.get_weights()])
    agent.next_values = lambda history: history["states"][..., 0]
    seen, ones = tf.constant([[[0.0], [2.0], [4.0], [8.0]]]), tf.ones([1, 3])
    before, after = {"observation": seen[:, :-1]}, {"observation": seen[:, 1:]}
    steps = tfrl.Transitions(before, tf.zeros([1, 3, 1]), ones, ones / 2, after, ones, tf.range(1))
    logs = agent.train_step(tfrl.Sequences(steps, tf.zeros([1, 1])))
    assert float(logs["critic_loss"]) == pytest.approx((2**2 + 3**2 + 5**2) / 3)
