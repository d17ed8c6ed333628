"""DQN and PQN, and the replay's options through an agent."""

import dataclasses

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

import tfrl
from tests.toys import Counter, Masked, Strict, random_log, small

RAW = {"normalize_observations": False, "normalize_rewards": False}
SEEN = {"observation": tf.zeros([2, 3])}


def constant(critic, values):
    top = critic.towers[0].top
    top.set_weights([np.zeros(top.kernel.shape), np.float32(values)])


@pytest.mark.parametrize(
    ("double", "mask", "next_value"),
    [
        (True, [1] * 5, 20),
        (False, [1] * 5, 50),
        (True, [1, 0, 1, 1, 0], 30),
        (False, [1, 1, 0, 1, 0], 40),
    ],
)
@pytest.mark.parametrize("huber_delta", [None, 1.0])
def test_dqns_target_picks_an_allowed_action(huber_delta, double, mask, next_value):
    agent = small("dqn", "eager", double=double, dueling=False, huber_delta=huber_delta, **RAW)
    agent.build(Masked())
    constant(agent.critic, [0, 3, 2, 1, 0])
    constant(agent.target_critic, [10, 20, 30, 40, 50])
    reached = SEEN | {"action_mask": tf.constant([mask] * 2) > 0}
    actions, discounts, weights = (
        tf.constant([[1], [2]]),
        tf.constant([0.5, 0]),
        tf.constant([1, 0.5]),
    )
    logs = agent.train_step(
        tfrl.Transitions(SEEN, actions, tf.fill([2], 2.5), discounts, reached, weights, None)
    )
    errors = [2.5 + next_value / 2 - 3, 0.5]
    np.testing.assert_allclose(logs["errors"], errors)
    losses = [errors[0] - 0.5, 0.125] if huber_delta else np.square(errors)
    assert float(logs["critic_loss"]) == pytest.approx((losses[0] + 0.5 * losses[1]) / 2)


def test_a_dueling_head_adds_centred_advantages_to_a_value():
    agent = small("dqn", dueling=True, **RAW)
    agent.build(Masked())
    constant(agent.critic, [1, 2, 3, 4, 5, 100])
    found = agent.q_values(np.zeros((1, 3)), action_mask=[[1, 1, 1, 1, 0]])
    assert found.tolist() == [[98, 99, 100, 101, -np.inf]]
    assert agent.value(np.zeros((1, 3)), action_mask=[[1, 1, 1, 1, 0]]) == 101


@pytest.mark.parametrize(("tau", "interval"), [(1.0, 3), (0.25, 1)])
def test_dqns_target_is_copied_or_averaged(tau, interval):
    frozen = {"learning_rate": 1e-20, "warmup_steps": 0, "dueling": False}
    agent, env = (
        small("dqn", "eager", tau=tau, target_interval=interval, **frozen),
        Counter(algo="dqn"),
    )
    agent.build(env)
    constant(agent.critic, [8, 8, 8])
    constant(agent.target_critic, [0, 0, 0])
    found = []
    for _ in range(3):
        agent.fit(env, steps=4, verbose=0)
        found.append(float(agent.target_critic.towers[0].top.bias[0]))
    assert found == ([0, 0, 8] if tau == 1 else [2, 3.5, 4.625])


@pytest.mark.parametrize(("steps", "epsilon"), [(0, 1.0), (50, 0.6), (10**10, 0.2)])
def test_epsilon_falls_linearly_and_random_actions_obey_the_mask(steps, epsilon):
    agent = small("pqn", final_epsilon=0.2, exploration_steps=100)
    agent.build(Masked())
    constant(agent.critic, [0, 9, 1, 0, 0])
    agent.clock.steps.assign(steps)
    seen = {
        "observation": tf.zeros([6000, 3]),
        "action_mask": tf.constant([[1, 0, 1, 1, 0]] * 6000) > 0,
    }
    counts = np.bincount(agent.explore(seen, None, tf.range(6000)).action[:, 0], minlength=5)
    np.testing.assert_allclose(
        counts / 6000,
        np.array([1, 0, 1, 1, 0]) * epsilon / 3 + [0, 0, 1 - epsilon, 0, 0],
        atol=0.02,
    )
    assert counts[1] == counts[4] == 0


# A run goes on with the chance 0.8. With a share of a quarter, runs hold 1.25 of every 2 random
# steps. After any other random step, a new one comes with the chance 0.3 / 1.7, and half repeat it.
@pytest.mark.parametrize(
    ("settings", "repeated"),
    [({}, 0.8 + 0.2 * 0.3 / 3.8 / 2), ({"random_run_share": 0.25}, 0.5 + 0.5 * 0.3 / 1.7 / 2)],
)
def test_a_random_action_is_kept_up_and_epsilon_is_still_their_share(settings, repeated):
    steady = {"initial_epsilon": 0.3, "final_epsilon": 0.3}
    agent = small("dqn", random_run_steps=5, dueling=False, **steady, **settings)
    agent.build(Strict(action_space=Discrete(2)))
    constant(agent.critic, [1, 0])
    seen, state, taken = {"observation": tf.zeros([4000, 3])}, tf.zeros([4000, 2]), []
    for step in range(30):
        decision = agent.explore(seen, state, tf.range(4000) + 4000 * step)
        state = decision.state
        taken.append(decision.action[:, 0].numpy() == 1)
    assert taken[-1].mean() == pytest.approx(0.3 / 2, abs=0.02)
    assert taken[-1][taken[-2]].mean() == pytest.approx(repeated, abs=0.05)


class PaidToCount(Counter):
    """Only the first of the three actions earns the reward."""

    def step(self, action):
        seen, _, *ending = super().step(action)
        return seen, float(action == 0), *ending


# After its first step the best policy earns 0.5 + 0.25, and a random one a third of that.
@pytest.mark.parametrize(("stops", "value"), [(True, 1.75), (False, 1.25)])
def test_a_sum_of_rewards_values_the_policy_and_not_its_exploring(stops, value):
    fitting = {"learning_rate": 0.02, "decay_steps": 1600, "batch_size": 64, "target_interval": 10}
    random = {"final_epsilon": 1.0, "random_run_steps": 1, "replay_capacity": 400}
    agent = small("dqn", gamma=0.5, stop_at_detours=stops, **fitting, **random)
    agent.fit(PaidToCount(algo="dqn"), steps=1600, verbose=0)
    assert agent.value([[0]])[0] == pytest.approx(value, abs=0.12)


@pytest.mark.parametrize("share", [0, 0.5])
def test_dqn_starts_from_a_log_though_that_marks_no_detours(share):
    agent, batches = small("dqn", "eager", gamma=0.5, dataset_share=share, warmup_steps=0), []
    log = random_log(lambda: Counter(algo="dqn"), 300)
    agent.fill_replay(dataclasses.replace(log, rewards=log.rewards * 100))
    step = agent.train_step
    agent.train_step = lambda batch: batches.append(batch) or step(batch)
    agent.fit(Counter(algo="dqn"), steps=32, verbose=0)
    rewards = np.concatenate([batch.reward for batch in batches])
    assert set(rewards[rewards > 50]) == {100, 150, 175}


def test_pqn_fits_lambda_returns():
    agent = small("pqn", "eager", gamma=0.5, q_lambda=0.25, update_epochs=1, **RAW)
    agent.build(Strict(action_space=Discrete(2)))
    constant(agent.critic, [0, 8])
    seen, steps = {"observation": tf.zeros([6, 1, 3])}, np.arange(6)[:, None]
    rollout = tfrl.Experience(
        seen,
        tf.zeros([6, 1, 1], tf.int64),
        tf.ones([6, 1]),
        tf.constant(steps == 1),
        tf.constant(steps == 3),
        seen,
        tf.ones([6, 1], tf.bool),
    )
    ends = np.array([1, 1 + 4, 1 + 4])
    expected = np.stack([1 + 0.5 * (0.25 * ends + 0.75 * 8), ends], axis=1).ravel()
    np.testing.assert_allclose(agent.targets(rollout)[:, 0], expected)
    assert float(agent.train_step(rollout)["critic_loss"]) == pytest.approx(np.mean(expected**2))


@pytest.mark.parametrize("time_limit", [5, 500])
def test_pqn_bootstraps_from_the_true_next_observation(time_limit):
    agent, ends = small("pqn", "eager", num_envs=2, rollout_steps=32, normalize_rewards=False), []
    step = agent.train_step

    def check(rollout):
        going = ~rollout.terminated.numpy()
        expected = agent.value(rollout.next_observation["observation"].numpy()[going])
        np.testing.assert_allclose(agent.next_values(rollout)[going], expected, atol=1e-5)
        ends.append(rollout.ended[:-1].numpy().sum())
        return step(rollout)

    agent.train_step = check
    agent.fit(tfrl.EnvConfig("CartPole-v1", max_episode_steps=time_limit), steps=128, verbose=0)
    assert len(ends) == 2 and min(ends) > 0


@pytest.mark.parametrize("algo", ["dqn", "td3", "sac"])
def test_n_steps_and_priorities_find_the_true_values(algo):
    own = {"sac": {"temperature": 1e-6, "tune_temperature": False}}
    quiet = (own | {"dqn": {"stop_at_detours": False}}).get(algo, {})
    # The target never moves, so only three summed steps can reach the first state's value.
    options = {"n_step": 3, "priority_exponent": 0.6, "tau": 1e-9, "updates_per_step": 2.0}
    agent = small(algo, gamma=0.5, learning_rate=0.02, decay_steps=400, **options, **quiet)
    agent.fit(Counter(algo=algo), steps=400, verbose=0)
    np.testing.assert_allclose(agent.value([[0], [1], [2]]), [1.75, 1.5, 1], atol=0.1)
    leaves = np.ravel(agent.trainer.replays.replay.state["priorities/level_0"].read())
    assert np.median(leaves[:400]) < 0.2


def test_a_share_of_each_batch_comes_from_the_dataset():
    agent, batches = small("td3", "eager", dataset_share=0.25, priority_exponent=0.5), []
    env = Strict()
    with pytest.raises(tfrl.InputError, match="fill_replay"):
        agent.fit(env, steps=8)
    log = random_log(Strict, 20)
    agent.fill_replay(dataclasses.replace(log, rewards=log.rewards + 100))
    step = agent.train_step
    agent.train_step = lambda batch: batches.append(batch) or step(batch)
    agent.fit(env, steps=8, verbose=0)
    assert [np.sum(batch.reward > 50) for batch in batches] == [2, 2]


class Bits(gymnasium.Env):
    """Flipping seven bits to a goal, which chance seldom reaches."""

    observation_space = Dict(achieved_goal=MultiBinary(7), desired_goal=MultiBinary(7))
    action_space = Discrete(7)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.age = self.np_random.integers(2, size=7, dtype=np.int8), 0
        self.goal = self.bits ^ self.np_random.permutation(np.int8([1, 1, 1, 1, 1, 0, 0]))
        return {"achieved_goal": self.bits, "desired_goal": self.goal}, {}

    def step(self, action):
        self.bits, self.age = self.bits ^ (np.arange(7) == action), self.age + 1
        there = bool(self.compute_terminated(self.bits, self.goal, {}))
        seen = {"achieved_goal": self.bits, "desired_goal": self.goal}
        return seen, float(there), there, self.age == 5, {}

    def compute_reward(self, achieved, desired, info):
        return np.all(achieved == desired, axis=-1)

    compute_terminated = compute_reward


@pytest.mark.parametrize(("goals", "lowest", "highest"), [(4, 0.8, 1), (0, 0, 0.4)])
def test_only_hindsight_learns_to_flip_bits(goals, lowest, highest):
    settings = {"hidden_units": (64,), "batch_size": 64, "learning_rate": 5e-3, "gamma": 0.8}
    agent = small(
        "dqn",
        hindsight_goals=goals,
        replay_capacity=5000,
        target_interval=50,
        num_envs=8,
        exploration_steps=4000,
        **settings,
    )
    agent.fit(Bits, steps=5000, verbose=0)
    assert lowest <= agent.evaluate(Bits, episodes=50) <= highest


def test_hindsight_names_what_an_environment_lacks():
    with pytest.raises(tfrl.InputError, match="achieved_goal"):
        small("sac", hindsight_goals=4).fit(Strict, steps=8)
    with pytest.raises(tfrl.InputError, match="compute_reward"):
        small("sac", hindsight_goals=4).fit(Strict(Bits.observation_space), steps=8)


class Film(Strict):
    def observe(self):
        return self.np_random.integers(256, size=(8, 8), dtype=np.uint8)


def test_stacked_frames_are_stored_once_and_resume(tmp_path):
    def run():
        film = Film(Box(0, 255, (8, 8), np.uint8), Discrete(2))
        agent = tfrl.DQN(replay_capacity=10**5, warmup_steps=8, hidden_units=(), batch_size=4)
        env = gymnasium.wrappers.FrameStackObservation(film, 4)
        agent.fit(env, steps=20, callbacks=[tfrl.Resume(tmp_path)], verbose=0)
        return agent.trainer.replays.replay

    first, second = run(), run()
    # Four episodes, each of a whole stack and then five more frames.
    assert int(first.state["frames/observation/count"].read()[0]) == 4 * (4 + 5)
    seed = tf.constant(0, tf.int64)
    np.testing.assert_equal(
        *(tf.nest.map_structure(np.array, each.sample(seed, 40)) for each in (first, second))
    )
