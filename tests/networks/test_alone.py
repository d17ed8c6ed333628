"""Each network under plain `compile` and `fit`."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete

import tfrl

pytestmark = pytest.mark.quick

RANDOM = np.random.default_rng(0)
STATES = RANDOM.uniform(-1, 1, (512, 2)).astype("f")
LINE = Box(-1, 1, (1,))


def fitted(network, inputs, targets, passes=30, weights=None):
    """Two long epochs, since Keras is slow to start one."""
    rows = np.tile(np.arange(len(inputs)), passes // 2)
    network.compile(keras.optimizers.Adam(0.01))
    losses = network.fit(
        inputs[rows],
        targets[rows],
        sample_weight=None if weights is None else weights[rows],
        epochs=2,
        batch_size=64,
        shuffle=False,
        verbose=0,
    )
    assert losses.history["loss"][-1] < losses.history["loss"][0]
    return network


def test_an_actor_moves_to_actions_with_positive_advantage():
    actions, good = RANDOM.integers(2, size=512), STATES[:, 0] > 0
    weighted = np.eye(2)[actions] * np.where(actions == good, 1, -0.2)[:, None]
    actor = fitted(tfrl.Actor(Discrete(2), hidden_units=[8]), STATES, weighted)
    assert np.mean(actor.predict(STATES, verbose=0).argmax(axis=1) == good) > 0.9


def test_the_entropy_bonus_lowers_the_loss_by_the_entropy():
    actor = tfrl.Actor(Discrete(4), entropy_weight=0.5)
    actor.compile()
    loss = actor.evaluate(STATES, np.zeros((512, 4)), verbose=0)
    assert loss == pytest.approx(-0.5 * np.log(4), abs=1e-3)


def test_an_actor_refuses_a_loss_for_logits():
    with pytest.raises(tfrl.InputError, match="outputs probabilities"):
        tfrl.Actor(Discrete(2)).compile(loss=tfrl.MaskedLogProbability(from_logits=True))


@pytest.mark.parametrize("shape", [(512,), (512, 1)])
def test_every_member_of_a_critic_regresses_on_the_targets(shape):
    returns = 2 * STATES[:, 0] - STATES[:, 1]
    critic = fitted(tfrl.Critic(hidden_units=[8], members=2), STATES, returns.reshape(shape))
    assert np.abs(critic.predict(STATES, verbose=0) - returns[:, None]).mean() < 0.1


def test_a_never_positive_critic():
    assert np.all(tfrl.Critic(never_positive=True)(100 * STATES) <= 0)


def test_a_target_starts_as_a_copy_and_follows():
    critic = tfrl.Critic(body=keras.Sequential([keras.layers.Dense(3)]), members=2)
    target = critic.make_target(STATES)
    np.testing.assert_array_equal(target(STATES), critic(STATES))
    before = critic.get_weights()
    critic.set_weights([weight + 1 for weight in before])
    target.follow(critic, 0.25)
    for moved, start in zip(target.get_weights(), before, strict=True):
        np.testing.assert_allclose(moved, start + 0.25, atol=1e-6)


def test_the_vae_keeps_two_modes_where_a_gaussian_actor_averages_them():
    actions = (RANDOM.choice([-0.8, 0.8], (512, 1)) + RANDOM.normal(0, 0.03, (512, 1))).astype("f")
    actor = fitted(tfrl.Actor(LINE, hidden_units=[16]), STATES, actions)
    # A decoder that starts wide often covers both modes with its noise, and ignores the latents.
    vae = tfrl.VAE(LINE, hidden_units=[32, 32], latent_size=2, initial_log_std=-2.0)
    fitted(vae, STATES, actions, passes=60)
    first, second = tfrl.noise.fork(tf.range(512, dtype=tf.int64))
    drawn = vae.decode(STATES, vae.prior(STATES).sample(first)).sample(second).numpy()
    assert min(np.mean(np.abs(drawn - mode) < 0.3) for mode in (-0.8, 0.8)) > 0.3
    assert np.mean(np.abs(drawn) < 0.4) < 0.1
    assert np.mean(np.abs(actor.distribution(STATES).sample(first)) < 0.4) > 0.3


def test_the_vae_ignores_rows_without_weight():
    actions = RANDOM.integers(2, size=512)
    vae = tfrl.VAE(Discrete(2), hidden_units=[8])
    fitted(vae, STATES, np.eye(2)[actions], passes=10, weights=actions.astype("f"))
    assert vae.predict(STATES, verbose=0)[:, 1].min() > 0.9


def test_the_vaes_loss_adds_beta_times_the_kl():
    vae = tfrl.VAE(
        LINE, hidden_units=[], latent_size=1, prior="standard", head="deterministic", beta=0.5
    )
    vae(STATES)
    vae.set_weights([np.zeros_like(weight) for weight in vae.get_weights()])
    vae.encoder.top.bias.assign([2.0, 0.0])  # The posterior is N(2, 1), whose KL is 2.
    vae.compile()
    logs = vae.evaluate(STATES, np.full((512, 1), 0.5), verbose=0, return_dict=True)
    assert logs == pytest.approx({"loss": 0.25 + 0.5 * 2, "kl": 2})


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("make", [tfrl.Actor, tfrl.VAE, lambda _, body: tfrl.Critic(body=body)])
def test_a_network_survives_saving(make, tmp_path):
    network = make(LINE, body=keras.Sequential([keras.layers.Dense(3)]))
    fitted(network, STATES, STATES[:, :1], passes=2).save(tmp_path / "network.keras")
    loaded = keras.saving.load_model(tmp_path / "network.keras")
    np.testing.assert_array_equal(loaded(STATES), network(STATES))
    assert int(loaded.optimizer.iterations) == 16


@pytest.mark.parametrize(("output", "slope"), [(1.5, 0.1807), (20.0, 0.0)])
def test_a_clipped_action_can_come_back_but_is_not_pushed_out_for_ever(output, slope):
    actor = tfrl.Actor(LINE, hidden_units=(), head="deterministic", action_activation="linear")
    states = tf.zeros([1, 1])
    actor(states)
    actor.tower.top.bias.assign([output])
    with tf.GradientTape() as tape:
        action = actor(states)
    assert action.numpy().item() == 1
    assert tape.gradient(action, actor.tower.top.bias).numpy() == pytest.approx([slope], abs=1e-4)
