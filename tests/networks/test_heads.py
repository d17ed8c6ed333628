"""Heads of the user's own, and the head that is a distribution over returns."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box

import tfrl
from tests.toys import Endings

LINE = Box(-1, 1, (1,))
STATES, CHOICES = np.zeros((4, 1), "f"), np.eye(2, dtype="f")[[0, 0, 1, 1]]


def categorical(**arguments):
    return tfrl.Critic(head=tfrl.CategoricalValueHead(-2, 2, 5), hidden_units=(), **arguments)


def repeat(count, step):
    tf.function(lambda: tfrl.control.mean_over(count, lambda _: step()["loss"]))()


def prepare(critic, inputs):
    critic(inputs)
    critic.compile(keras.optimizers.Adam(0.1, beta_2=0.9))
    critic.optimizer.build(critic.trainable_variables)


def test_a_categorical_critic_gives_probabilities_and_its_estimates_are_their_means():
    critic = categorical(members=2)
    critic(STATES)
    chances = np.float32([[0.1, 0.1, 0.1, 0.2, 0.5], [0.5, 0.2, 0.1, 0.1, 0.1]])
    for tower, row in zip(critic.towers, chances, strict=True):
        tower.top.bias.assign(np.log(row))
    np.testing.assert_allclose(critic(STATES), [chances] * 4, rtol=1e-5)
    found = [estimate(STATES) for estimate in (critic.first, critic.mean, critic.lowest)]
    np.testing.assert_allclose(found, np.repeat([[0.9], [0], [-0.9]], 4, 1), atol=1e-5)

    critic.compile(metrics=["mae"])
    logs = critic.regress(STATES, tf.constant([1.5, 1.5, 1.5, -2]), tf.constant([1.0, 1, 2, 0]))
    assert float(logs["loss"]) == pytest.approx(-np.log([0.2, 0.5, 0.1, 0.1]).mean(), rel=1e-5)
    np.testing.assert_allclose(logs["errors"], [1.5, 1.5, 1.5, 2], rtol=1e-5)
    assert float(critic.get_metrics_result()["mae"]) == pytest.approx(6.5 / 4)


def test_a_categorical_critic_learns_each_choices_distribution():
    critic, inputs = categorical(choices=2, dueling=True, members=2), (STATES, CHOICES)
    prepare(critic, inputs)
    repeat(200, lambda: critic.train_step((inputs, tf.constant([-2.0, 2.0, 0.5, 0.5]))))
    expected = np.float32([[0.5, 0, 0, 0, 0.5], [0, 0, 0.5, 0.5, 0]])[[0, 0, 1, 1], None]
    np.testing.assert_allclose(critic(inputs), np.tile(expected, [1, 2, 1]), atol=0.08)
    np.testing.assert_allclose(critic.of_every_choice(STATES[:1]), [[0, 0.5]], atol=0.3)


def test_projected_targets_lead_to_the_discounted_return():
    critic = categorical()
    prepare(critic, STATES)

    def step():
        chances = critic(STATES)[:, 0]
        moved = tf.broadcast_to(0.5 + 0.5 * critic.head.atoms, chances.shape)
        return critic.train_step((STATES, tfrl.returns.project(moved, chances, critic.head.atoms)))

    repeat(300, step)
    np.testing.assert_allclose(critic.mean(STATES), 1, atol=0.02)


class Distributional(tfrl.OffPolicyAgent):
    def build_networks(self):
        head, arguments = tfrl.CategoricalValueHead(0, 4, 9), self.factory.arguments("critic")
        self.critic = tfrl.Critic(head=head, choices=3, **arguments)
        self.critic(self.example())
        return [self.critic]

    def decide(self, observation, state, seeds):
        values = self.critic.of_every_choice(self.states(observation))
        return self.choose(tfrl.distributions.Categorical(values, [3]), seeds)

    def train_step(self, batch):
        next_values = self.estimate_value(batch.next_observation, None)
        return self.step_critic(self.states(batch.observation), batch, next_values)


def test_an_agent_learns_known_values_with_a_categorical_critic():
    settings = {"hidden_units": (), "batch_size": 32, "warmup_steps": 32}
    agent = Distributional(gamma=0.5, learning_rate=0.1, normalize_rewards=False, **settings)
    agent.fit(Endings("dqn"), steps=400, verbose=0)
    np.testing.assert_allclose(agent.value(np.eye(3)), [2, 1, 1], atol=0.1)


@keras.saving.register_keras_serializable("tests")
class Narrow(tfrl.ActionHead):
    """A Gaussian of a fixed deviation."""

    def __init__(self, action_space, log_std):
        super().__init__(action_space)
        self.log_std = log_std

    def distribution(self, outputs, mask=None):
        return tfrl.distributions.Gaussian(outputs, self.log_std + 0 * outputs)

    def default_loss(self):
        return tfrl.GaussianLogDensity()

    def get_config(self):
        return super().get_config() | {"log_std": self.log_std}


@keras.saving.register_keras_serializable("tests")
class Positive(tfrl.ValueHead):
    def predictions(self, outputs):
        return tf.exp(outputs[..., 0])


@pytest.mark.parametrize(
    ("make", "first_output"),
    [
        (lambda **parts: tfrl.Actor(LINE, head=Narrow(LINE, -1.0), **parts), [0, -1]),
        (lambda **parts: tfrl.VAE(LINE, head=Narrow(LINE, -1.0), **parts), [0, -1]),
        (lambda **parts: tfrl.Critic(head=Positive(), members=2, **parts), [1, 1]),
        (categorical, [[0.2] * 5]),
    ],
)
def test_a_head_and_a_torso_learn_and_are_copied_and_saved(make, first_output, tmp_path):
    torso = keras.Sequential([keras.layers.Dense(3)])
    network, states = make(torso=torso, observation_keys=["seen"]), {"seen": STATES}
    np.testing.assert_allclose(network(states | {"unread": STATES + 1})[0], first_output)
    target = network.make_target(states)
    network.compile("sgd", run_eagerly=True)
    network.train_on_batch(states, STATES + 0.5)
    assert np.all(torso.layers[0].bias.numpy() != 0)
    np.testing.assert_allclose(target(states)[0], first_output)
    network.save(tmp_path / "network.keras")
    loaded = keras.saving.load_model(tmp_path / "network.keras")
    np.testing.assert_array_equal(loaded(states | {"unread": STATES + 1}), network(states))
    assert type(loaded.loss) is type(network.loss)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tfrl.CategoricalValueHead(1, 1), "greater `high`"),
        (lambda: tfrl.CategoricalValueHead(0, 1, 1), "at least 2 atoms"),
        (lambda: categorical(never_positive=True), "replaces `never_positive`"),
        (lambda: tfrl.Actor(LINE, head=Narrow(Box(-1, 1, (2,)), 0)), "The head acts in"),
        (lambda: tfrl.Actor(LINE, head="point"), "got 'point'"),
    ],
)
def test_a_head_that_does_not_fit_is_refused(make, message):
    with pytest.raises(tfrl.InputError, match=message):
        make()


@pytest.mark.parametrize("loss", ["huber", "mse", "MeanAbsoluteError", keras.losses.LogCosh()])
def test_a_categorical_critic_refuses_a_loss_for_returns(loss):
    critic = tfrl.Critic(head=tfrl.CategoricalValueHead(-2, 2, 5))
    with pytest.raises(tfrl.InputError, match="a loss for returns"):
        critic.compile(loss=loss)
    critic.compile(loss="kl_divergence")
    assert critic.loss == "kl_divergence"


def test_a_loss_that_was_refused_as_the_agent_was_built_is_refused_again():
    agent = Distributional(hidden_units=())
    agent.compile(loss={"critic": "huber"})
    for _ in range(2):
        with pytest.raises(tfrl.InputError, match="a loss for returns"):
            agent.fit(Endings("dqn"), steps=8, verbose=0)
