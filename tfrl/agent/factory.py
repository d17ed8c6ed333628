"""What an agent's networks are made of, from its settings and the user's own bodies."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from tfrl.agent.config import AgentConfig
from tfrl.errors import InputError
from tfrl.networks import bodies
from tfrl.networks.encoder import Encoder
from tfrl.spaces.spaces import Spaces, is_image


class NetworkFactory:
    """Each part gets the next seed of one stream, so every build starts from the same weights."""

    def __init__(self, config: AgentConfig, spaces: Spaces, own: Mapping[str, keras.Model]) -> None:
        if config.trunk_units and own:
            raise InputError(
                "Use `trunk_units` or bodies. One model as both bodies is a trunk too."
            )
        self._config, self._own = config, own
        self._images = [name for name, space in spaces.leaves.items() if is_image(space)]
        self._seeds = np.random.default_rng([config.seed, 1])
        self._trunk = self._encoder(config.trunk_units) if config.trunk_units else None
        seeds = np.random.default_rng([config.seed, 2])
        for name in sorted(own):
            bodies.reseed(own[name], int(seeds.integers(2**30)), keep_own_seeds=True)

    def next_seed(self) -> int:
        return int(self._seeds.integers(2**30))

    def arguments(self, network: str, keep_hidden_layers: bool = False) -> dict[str, Any]:
        """A network's body, hidden layers, seed and name, as keyword arguments.

        A user's body takes the hidden layers' place, unless something joins after the body.
        """
        config, own = self._config, self._own.get(network)
        body = self._encoder() if own is None else own
        return {
            "body": body if self._trunk is None else self._trunk,
            "hidden_units": config.units_of(network) if own is None or keep_hidden_layers else (),
            "activation": config.activation,
            "layer_norm": config.layer_norm,
            "seed": self.next_seed(),
            "name": network,
        }

    def _encoder(self, units: Sequence[int] = ()) -> Encoder:
        config = self._config
        return Encoder(self._images, units, config.activation, self.next_seed(), config.layer_norm)
