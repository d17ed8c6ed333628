"""What an agent's networks are made of, from its settings and the user's own bodies."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from tfrl.agents.config import AgentConfig
from tfrl.envs.spaces import Spaces, is_image
from tfrl.networks.encoder import Encoder


class Blueprint:
    """Each part gets the next seed of one stream, so every build starts from the same weights."""

    def __init__(
        self, config: AgentConfig, spaces: Spaces, bodies: Mapping[str, keras.Model]
    ) -> None:
        self._config, self._bodies = config, bodies
        self._images = [name for name, space in spaces.leaves.items() if is_image(space)]
        self._seeds = np.random.default_rng([config.seed, 1])

    def next_seed(self) -> int:
        return int(self._seeds.integers(2**30))

    def encoder(self, hidden_units: Sequence[int] = ()) -> Encoder:
        return Encoder(self._images, list(hidden_units), self._config.activation, self.next_seed())

    def of(self, network: str, takes_actions: bool = False) -> dict[str, Any]:
        """A network's body, hidden layers, activation, seed and name, as keyword arguments."""
        body, hidden_units = self._bodies.get(network), self._config.units_of(network)
        return {
            "body": self.encoder() if body is None else body,
            "hidden_units": hidden_units if body is None or takes_actions else (),
            "activation": self._config.activation,
            "seed": self.next_seed(),
            "name": network,
        }
