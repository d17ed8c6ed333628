"""A conditional variational autoencoder over actions."""

import functools
from collections.abc import Sequence

import gymnasium
import keras
import tensorflow as tf

from tfrl.errors import InputError
from tfrl.networks.bodies import encode, select
from tfrl.networks.heads import ActionHead, make_head
from tfrl.networks.network import Inputs, Logs, LossWeight, Network, split_inputs, weight_now
from tfrl.networks.seeds import SeedStream
from tfrl.networks.tower import Tower
from tfrl.ops.distributions import Distribution, Gaussian


@keras.saving.register_keras_serializable("tfrl")
class VAE(Network):
    """Models which actions are taken in a state, and learns by maximising the ELBO.

    `fit(states, actions)` takes one-hot actions, or continuous ones with the bounds at -1 and 1.
    The loss is the compiled reconstruction loss plus `beta` times KL(posterior || prior), each row
    weighted by its `sample_weight`. Calling it decodes the prior's mean. As for an `Actor`, the
    input may be `(states, action_mask)`.

    Args:
        body: A Keras model that the states pass through, shared by the encoder and the decoder.
        torso: A Keras model in place of the decoder's hidden layers. It sees the latent too.
        observation_keys: Of a dict of states, the keys that it reads. By default it reads all.
        prior: "standard" is N(0, I). "learned" is the encoder itself, shown no action.
        head: The decoder's distribution, as for an `Actor`. It sets the default loss.
    """

    def __init__(
        self,
        action_space: gymnasium.Space,
        *,
        body: keras.Model | None = None,
        torso: keras.Model | None = None,
        observation_keys: Sequence[str] | None = None,
        hidden_units: Sequence[int] = (64, 64),
        activation: str = "tanh",
        layer_norm: bool = False,
        unit_norm: bool = False,
        latent_size: int = 8,
        prior: str = "learned",
        head: str | ActionHead = "stochastic",
        initial_log_std: float = 0.0,
        beta: LossWeight = 1.0,
        seed: int = 0,
        name: str = "vae",
    ) -> None:
        if prior not in ("learned", "standard"):
            raise InputError(f'prior is "learned" or "standard", not {prior!r}.')
        super().__init__(locals() | {"beta": float(weight_now(beta))})
        self.latent_size, self.beta, self.learns_prior = latent_size, beta, prior == "learned"
        self.body = body
        self.head: ActionHead = make_head(head, action_space, initial_log_std)
        tower = functools.partial(
            Tower, None, hidden_units, activation, layer_norm=layer_norm, unit_norm=unit_norm
        )
        self.encoder = tower(2 * latent_size, seed=seed)
        self.decoder = tower(self.head.units, torso=torso, seed=seed + 100)
        self.seeds = SeedStream(seed)
        self.kl_tracker = keras.metrics.Mean(name="kl")

    def embed(self, inputs: Inputs, training: bool = False) -> tuple[tf.Tensor, tf.Tensor | None]:
        """The states after the body, and the action mask if there is one."""
        states, mask = split_inputs(inputs)
        return encode(self.body, select(states, self.observation_keys), training), mask

    def posterior(self, embedded: tf.Tensor, actions: tf.Tensor, given: float = 1.0) -> Gaussian:
        if self.learns_prior and not self.head.actions.discrete:
            # Without this flag, an action of zero would look like no action.
            actions = tf.pad(actions, [[0, 0], [0, 1]], constant_values=given)
        mean, log_std = tf.split(self.encoder(embedded, actions), 2, axis=-1)
        return Gaussian(mean, tf.clip_by_value(log_std, -4.0, 15.0))

    def prior(self, embedded: tf.Tensor) -> Gaussian:
        if self.learns_prior:
            return self.posterior(embedded, _zeros(embedded, self.head.actions.width), given=0.0)
        return Gaussian(_zeros(embedded, self.latent_size), _zeros(embedded, self.latent_size))

    def decode(
        self,
        embedded: tf.Tensor,
        latents: tf.Tensor,
        mask: tf.Tensor | None = None,
        training: bool = False,
    ) -> Distribution:
        return self.head.distribution(self.decoder(embedded, latents, training=training), mask)

    def call(self, inputs: Inputs, training: bool = False) -> tf.Tensor:
        embedded, mask = self.embed(inputs, training)
        if not self.encoder.built:
            self.posterior(embedded, _zeros(embedded, self.head.actions.width))
        return self.decode(embedded, self.prior(embedded).mean, mask, training).parameters()

    def batch_loss(
        self, inputs: Inputs, targets: tf.Tensor, weights: tf.Tensor | None, training: bool
    ) -> tuple[tf.Tensor, Logs]:
        embedded, mask = self.embed(inputs, training)
        posterior = self.posterior(embedded, tf.cast(targets, tf.float32))
        latents = posterior.sample(self.seeds.rows(tf.shape(embedded)[0]))
        predictions = self.decode(embedded, latents, mask, training).parameters()
        kl = posterior.kl(self.prior(embedded))
        kl = tf.reduce_mean(kl if weights is None else tf.cast(weights, kl.dtype) * kl)
        reconstruction = self.compute_loss(inputs, targets, predictions, weights)
        return predictions, {"loss": reconstruction + weight_now(self.beta) * kl, "kl": kl}


def _zeros(like: tf.Tensor, width: int) -> tf.Tensor:
    return tf.zeros([tf.shape(like)[0], width])
