"""What an agent believes, in the environment's own units, and starting one agent from another."""

import functools

import keras
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from scipy import stats

import tfrl
from tests.contract.test_own_networks import (
    action_space_of,
    actions_of,
    body_names,
    flat,
    stepwise,
    update,
)
from tests.toys import CLASSIC_SAC, OFFLINE, ON_POLICY, Masked, Strict, random_log, small
from tfrl.agent import presets
from tfrl.agent.registry import AGENTS
from tfrl.runs.plan import Plan
from tfrl.training.evaluation import VALIDATION_SEED

FAR = Box(1000, 1010, (3,))
LOW, HIGH = 10.0, 50.0
WIDE = Box(LOW, HIGH, (1,))
OBSERVATIONS = np.random.default_rng(0).uniform(1000, 1010, (6, 3)).astype("f")
REWARD, REWARD_SCALE = -300.0, 4.0


class Far(Strict):
    """Observations far from zero, in episodes of one step with a large reward."""

    def __init__(self, action_space=WIDE):
        super().__init__(FAR, action_space)
        self.acted_on = []

    def observe(self):
        self.shown = super().observe()
        return self.shown

    def step(self, action):
        self.acted_on.append(self.shown)
        return super().step(action)[0], REWARD, True, False, {}


def run_layers(tower, inputs, activation):
    """A tower of one hidden layer, in NumPy."""
    kernel, bias, *normalization, top, top_bias = tower.get_weights()
    hidden = inputs @ kernel + bias
    if normalization:
        scale, offset = normalization
        spread = np.sqrt(hidden.var(axis=1, keepdims=True) + 1e-5)
        hidden = (hidden - hidden.mean(axis=1, keepdims=True)) / spread * scale + offset
    by_name = {"tanh": np.tanh(hidden), "silu": hidden / (1 + np.exp(-hidden))}
    return by_name.get(activation, np.maximum(hidden, 0)) @ top + top_bias


class Trained:
    """An agent after one update, beside what NumPy makes of its weights and of what it saw."""

    def __init__(self, algo, action_space, **settings):
        env, settings = Far(action_space), settings | (CLASSIC_SAC if algo == "sac" else {})
        self.agent = stepwise(algo, reward_scale=REWARD_SCALE, learning_rate=0.01, **settings)
        update(self.agent, algo, env)
        seen = np.float64(env.acted_on)
        self.states = np.clip((OBSERVATIONS - seen.mean(0)) / seen.std(0), -10, 10)

    def actor(self):
        return run_layers(self.agent.actor.tower, self.states, self.agent.config.activation)

    def critics(self, *actions):
        """[members, B], in the environment's rewards."""
        inputs, activation = np.hstack([self.states, *actions]), self.agent.config.activation
        values = [run_layers(tower, inputs, activation)[:, 0] for tower in self.agent.critic.towers]
        return np.array(values) * abs(REWARD) / REWARD_SCALE


@functools.cache
def trained(algo):
    return Trained(algo, WIDE if action_space_of(algo).shape else Discrete(3, start=5))


def in_policy_units(actions):
    return (actions - LOW) / (HIGH - LOW) * 2 - 1


def assert_close(found, expected):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


# Values.


@pytest.mark.parametrize("algo", [algo for algo in ON_POLICY if algo != "reinforce"])
def test_a_value_is_the_critics_in_the_environments_units(algo):
    assert_close(trained(algo).agent.value(OBSERVATIONS), trained(algo).critics().mean(axis=0))


@pytest.mark.parametrize("algo", ["sac", "td3", "bcq"])
def test_q_values_take_actions_in_the_environments_units(algo):
    agent, actions = trained(algo).agent, np.linspace(LOW, HIGH, 6)[:, None]
    expected = trained(algo).critics(in_policy_units(actions))
    assert_close(agent.q_values(OBSERVATIONS, actions), expected.mean(axis=0))
    assert_close(
        agent.value(OBSERVATIONS), agent.q_values(OBSERVATIONS, actions_of(agent, OBSERVATIONS))
    )
    with pytest.raises(tfrl.InputError, match="actions"):
        agent.q_values(OBSERVATIONS)


def test_q_values_of_every_choice():
    case, choices = Trained("bcq", Discrete(3, start=5)), np.array([0, 1, 2, 2, 1, 0])
    expected = np.stack([case.critics(np.eye(3)[[each] * 6]).mean(axis=0) for each in range(3)], 1)
    assert_close(case.agent.q_values(OBSERVATIONS), expected)
    assert_close(case.agent.q_values(OBSERVATIONS, 5 + choices), expected[range(6), choices])


def test_rdpg_has_q_values_only_at_an_episodes_start():
    agent, actions = trained("rdpg").agent, np.full((6, 1), 20.0)
    _, state = agent.predict(OBSERVATIONS)
    fresh = agent.q_values(OBSERVATIONS, actions)
    assert fresh.shape == (6,)
    assert_close(agent.q_values(OBSERVATIONS, actions, state=0 * state), fresh)
    with pytest.raises(tfrl.InputError, match="episode's start"):
        agent.q_values(OBSERVATIONS, actions, state=state)


@pytest.mark.parametrize("algo", ["a2c", "td3"])
def test_a_learned_value_is_the_return(algo):
    agent = stepwise(algo, reward_scale=REWARD_SCALE, critic_learning_rate=0.1)
    env = Far()
    env.observation_space = Box(1000, 1000, (3,))
    agent.build(env)
    # Only the last bias can learn from here: each step takes it a fifth of the way, or a tenth.
    agent.critic.set_weights([0 * weight for weight in agent.critic.get_weights()])
    update(agent, algo, env, count=2)
    left = (1 - 0.2 / len(agent.critic.towers)) ** 2
    assert_close(agent.value(OBSERVATIONS), np.full(6, REWARD * (1 - left)))


# Probabilities.


def total_probability(agent, observation):
    """The density's integral between the bounds, and the masses on them."""
    edges = np.linspace(LOW, HIGH, 1001)
    actions = np.concatenate([(edges[1:] + edges[:-1]) / 2, [LOW, HIGH]])[:, None]
    found = np.exp(agent.log_probability(np.tile(observation, (len(actions), 1)), actions))
    return found[:-2].sum() * (edges[1] - edges[0]), found[-2:]


@pytest.mark.parametrize("algo", ["a2c", "reinforce", "trpo", "ppo", "bc"])
def test_a_clipped_gaussian_has_a_density_inside_and_a_mass_on_each_bound(algo):
    agent, radius = trained(algo).agent, (HIGH - LOW) / 2
    (log_std,) = (weight.numpy() for weight in agent.actor.weights if weight.name == "log_std")
    normal = stats.norm(LOW + radius * (1 + trained(algo).actor()[:, 0]), radius * np.exp(log_std))
    actions = np.linspace(LOW + 1, HIGH - 1, 6)
    assert_close(agent.log_probability(OBSERVATIONS, actions[:, None]), normal.logpdf(actions))
    inside, on_bounds = total_probability(agent, OBSERVATIONS[0])
    assert_close(on_bounds, [normal.cdf(LOW)[0], normal.sf(HIGH)[0]])
    assert inside + on_bounds.sum() == pytest.approx(1, abs=1e-3)


def test_a_squashed_gaussian_has_all_its_mass_inside():
    agent, actions = trained("sac").agent, np.linspace(LOW + 1, HIGH - 1, 6)
    mean, log_std = trained("sac").actor().T
    squashed = in_policy_units(actions)
    density = stats.norm(mean, np.exp(log_std)).pdf(np.arctanh(squashed)) / (1 - squashed**2)
    expected = np.log(density * 2 / (HIGH - LOW))
    assert_close(agent.log_probability(OBSERVATIONS, actions[:, None]), expected)
    inside, on_bounds = total_probability(agent, OBSERVATIONS[0])
    assert inside == pytest.approx(1, abs=0.01)
    assert np.isfinite(on_bounds).all()


def sharpened(agent):
    """A first policy is nearly uniform, which would hide most mistakes."""
    kernel = agent.actor.tower.trainable_weights[-2]
    kernel.assign(np.random.default_rng(0).normal(0, 0.5, kernel.shape))
    return agent


def test_the_probabilities_of_several_choices_multiply():
    case = Trained("ppo", MultiDiscrete([2, 3], start=[-4, 7]))
    sharpened(case.agent)
    first, second = (odds / odds.sum() for odds in np.split(np.exp(case.actor()[0]), [2]))
    actions = [[a, b] for a in (-4, -3) for b in (7, 8, 9)]
    found = np.exp(case.agent.log_probability(OBSERVATIONS[[0] * 6], actions))
    assert_close(found, np.outer(first, second).ravel())


@pytest.mark.parametrize("algo", ["a2c", "reinforce", "trpo", "ppo"])
def test_probabilities_and_samples_obey_a_mask(algo):
    agent, mask, seen = small(algo), np.array([1, 0, 1, 1, 0]), np.full((5, 3), 0.5)
    agent.trainer.open(Masked())
    free = np.exp(sharpened(agent).log_probability(seen, np.arange(5)))
    masked = np.exp(agent.log_probability(seen, np.arange(5), action_mask=np.tile(mask, (5, 1))))
    assert free.sum() == pytest.approx(1, abs=1e-5)
    np.testing.assert_allclose(masked, free * mask / (free @ mask), atol=1e-6)
    drawn = [agent.act(seen[0], action_mask=mask, sample=True) for _ in range(300)]
    counts = np.bincount(drawn, minlength=5)
    assert not counts[mask == 0].any()
    np.testing.assert_allclose(counts / 300, masked, atol=0.1)


@pytest.mark.parametrize("algo", ["ppo", "sac", "bc"])
def test_sampled_actions_follow_the_log_probability(algo):
    agent, seen = trained(algo).agent, OBSERVATIONS[0]
    before, greedy = agent.get_weights(), agent.act(seen)
    drawn = np.ravel([agent.act(seen, sample=True) for _ in range(400)])
    assert drawn.min() >= LOW and drawn.max() <= HIGH
    edges = np.linspace(LOW + 2, HIGH - 2, 5)
    points = np.linspace(edges[:-1], edges[1:], 50).T.reshape(-1, 1)
    density = np.exp(agent.log_probability(np.tile(seen, (200, 1)), points)).reshape(4, 50)
    expected = density.mean(axis=1) * np.diff(edges)
    np.testing.assert_allclose(np.histogram(drawn, edges)[0] / 400, expected, atol=0.07)
    # Sampling draws none of the noise that training would.
    np.testing.assert_equal(agent.get_weights(), before)
    assert agent.act(seen) == greedy


@pytest.mark.quick
@pytest.mark.parametrize("algo", AGENTS)
def test_an_agent_gives_each_quantity_or_says_that_it_has_none(algo):
    agent = trained(algo).agent
    actions, has_critic = actions_of(agent, OBSERVATIONS), "critic" in body_names(algo)
    questions = {
        "value": (has_critic, lambda: agent.value(OBSERVATIONS)),
        "q_values": (
            has_critic and algo not in ON_POLICY,
            lambda: agent.q_values(OBSERVATIONS, actions),
        ),
        # The CVAE policy's would be an integral over its latents.
        "log_probability": (
            agent.stochastic and algo != "cvae",
            lambda: agent.log_probability(OBSERVATIONS, actions),
        ),
    }
    for name, (has_it, ask) in questions.items():
        if has_it:
            assert np.isfinite(answer := ask()).all() and answer.shape == (6,), name
        else:
            with pytest.raises(tfrl.InputError, match=type(agent).__name__):
                ask()
    if not agent.stochastic:
        with pytest.raises(tfrl.InputError, match=type(agent).__name__):
            agent.act(OBSERVATIONS[0], sample=True)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda _: tfrl.PPO().value(OBSERVATIONS), "fit or build"),
        (lambda agent: agent.value(OBSERVATIONS[:, :2]), "shape"),
        (lambda agent: agent.log_probability(OBSERVATIONS, np.zeros((5, 1))), "action"),
        (lambda agent: agent.log_probability(OBSERVATIONS, np.zeros((6, 2))), "action"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(tfrl.InputError, match=message):
        mistake(trained("ppo").agent)


# Presets.


def test_from_preset_has_the_tuned_settings_under_the_users():
    agent = tfrl.PPO.from_preset("LunarLander-v3", seed=1, gae_lambda=0.5)
    tuned = {"num_envs": 16, "gamma": 0.999, "entropy_weight": 0.01}
    assert type(agent) is tfrl.PPO
    assert {name: getattr(agent.config, name) for name in tuned} == tuned
    assert (agent.config.seed, agent.config.gae_lambda) == (1, 0.5)


@pytest.mark.parametrize("algo", AGENTS)
def test_from_preset_is_what_the_command_would_use(algo):
    env = presets.default_env(algo) or "Pendulum-v1"
    flags = {"env": env, "seed": 3} | ({"dataset": "log.npz"} if algo in OFFLINE else {})
    agent = AGENTS[algo].from_preset(env, seed=3)
    assert agent.config.to_dict() == Plan.make(algo, flags).settings


# One agent from another.


@pytest.mark.parametrize(
    ("teacher", "algo"),
    [("bc", "ppo"), ("bc", "sac"), ("sac", "td3"), ("ppo", "trpo"), ("td3", "bc"), ("bcq", "bcq")],
)
def test_init_from_gives_the_others_actions(teacher, algo, tmp_path):
    teacher = trained(teacher).agent
    before, agent = flat(teacher), stepwise(algo, seed=1, activation=teacher.config.activation)
    agent.init_from(teacher)
    agent.save(tmp_path / "agent.keras")
    expected = actions_of(teacher, OBSERVATIONS)
    assert len(np.unique(expected)) > 3
    for each in (agent, keras.saving.load_model(tmp_path / "agent.keras")):
        np.testing.assert_allclose(actions_of(each, OBSERVATIONS), expected, atol=1e-4)
    update(agent, algo, Far())
    np.testing.assert_array_equal(flat(teacher), before)


def test_init_from_refuses_other_spaces():
    agent = small("ppo")
    agent.build(Strict())
    with pytest.raises(tfrl.InputError, match="observ"):
        agent.init_from(small_clone(Box(0, 1, (5,))))


def small_clone(observation_space):
    clone = small("bc")
    clone.build((observation_space, Box(-1, 1, (1,))))
    return clone


def test_ppo_holds_a_clone_still_while_its_fresh_critic_learns():
    def env():
        return Strict(FAR, WIDE)

    clone = stepwise("bc", learning_rate=0.3)
    clone.fit(random_log(env, 40), steps=3, verbose=0)
    agent = stepwise("ppo", activation=clone.config.activation, critic_warmup_steps=8)
    agent.init_from(clone)
    start, record = (flat(agent.actor), flat(agent.critic)), []
    keep = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: record.append((flat(agent.actor), flat(agent.critic)))
    )
    validation = {"validation_data": env, "validation_episodes": 2}
    scores = update(agent, "ppo", env(), count=3, callbacks=[keep], **validation)["val_return"]

    expected = clone.evaluate(env, episodes=2, seed=VALIDATION_SEED)
    assert scores[:2] == pytest.approx([expected] * 2, rel=1e-6)
    assert scores[2] != pytest.approx(expected, rel=1e-6)
    actors, critics = zip(start, *record, strict=True)
    assert [np.any(step) for step in np.diff(actors, axis=0)] == [False, False, True]
    assert [np.any(step) for step in np.diff(critics, axis=0)] == [True, True, True]
