"""What an agent's networks are made of, from its settings and the user's own bodies and torsos."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import keras
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from tfrl.agent.config import CRITICS, AgentConfig
from tfrl.errors import InputError
from tfrl.networks.bodies import reseed
from tfrl.networks.encoder import Encoder, embedded_labels
from tfrl.spaces.labels import LabelledDiscrete
from tfrl.spaces.leaves import choices_of, flat_size, is_image, looks_like_image
from tfrl.spaces.spaces import Spaces


class FixedParts(dict[str, keras.Model]):
    """Bodies or torsos by network name. It is a dict, since Keras saves no other mapping."""

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            "`bodies` and `torsos` cannot be replaced. Give them to a new agent as you make it."
        )

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = refuse


class NetworkFactory:
    """Each part gets the next seed of one stream, so every build starts from the same weights.

    `keys_of` gives the observation keys that the network of a name reads. Only critics get those
    of them that are `critic_only`.
    """

    def __init__(
        self,
        config: AgentConfig,
        spaces: Spaces,
        bodies: Mapping[str, keras.Model],
        torsos: Mapping[str, keras.Model],
        keys_of: Callable[[str], Sequence[str]],
    ) -> None:
        if config.trunk_units and bodies:
            raise InputError(
                "Use `trunk_units` or bodies. One model as both bodies is a trunk too."
            )
        if len(set(map(id, torsos.values())) - set(map(id, bodies.values()))) < len(torsos):
            raise InputError("A torso is one network's own. To share layers, give them as a body.")
        of_critics = {id(body) for name, body in bodies.items() if name in CRITICS}
        shares = any(id(body) in of_critics for name, body in bodies.items() if name not in CRITICS)
        if spaces.critic_only and (shares or config.trunk_units):
            raise InputError(
                "With `critic_only` the critic reads more than the actor, so they cannot share a "
                "body or `trunk_units`."
            )
        self._config, self._spaces, self._keys_of = config, spaces, keys_of
        self._bodies, self._torsos = bodies, torsos
        self._seeds = np.random.default_rng([config.seed, 1])
        self._trunk: Encoder | None = None
        self._keys_by_body: dict[int, list[str]] = {}
        seeds = np.random.default_rng([config.seed, 2])
        for parts in (bodies, torsos):
            for name in sorted(parts):
                reseed(parts[name], int(seeds.integers(2**30)), keep_own_seeds=True)
        if config.trunk_units:
            self._trunk = self._encoder(keys_of("critic"), config.trunk_units)

    def next_seed(self) -> int:
        return int(self._seeds.integers(2**30))

    def arguments(self, network: str, keep_hidden_layers: bool = False) -> dict[str, Any]:
        """A network's body, torso, observation keys, seed and name, as keyword arguments.

        A user's body takes the hidden layers' place, unless something joins after the body.
        """
        config, own, keys = self._config, self._bodies.get(network), sorted(self._keys_of(network))
        known = sorted(self._spaces.leaves)
        if network not in CRITICS:
            keys = [key for key in keys if key in self._spaces.acting.leaves or key not in known]
        if not keys or not set(keys) <= set(known):
            raise InputError(
                f"`observation_keys` must give the {network} one or more of {known}, not {keys}."
            )
        body = self._encoder(keys) if own is None else own
        shared = own if self._trunk is None else self._trunk
        if shared is not None and self._keys_by_body.setdefault(id(shared), keys) != keys:
            raise InputError(
                f"The {network} reads {keys}, so it cannot share a body with a network that "
                f"reads {self._keys_by_body[id(shared)]}."
            )
        return {
            "body": body if shared is None else shared,
            "torso": self._torsos.get(network),
            "observation_keys": keys,
            "hidden_units": config.units_of(network) if own is None or keep_hidden_layers else (),
            "activation": config.activation,
            "layer_norm": config.layer_norm,
            "unit_norm": config.unit_norm,
            "seed": self.next_seed(),
            "name": network,
        }

    def raw_numbers(self, network: str) -> int:
        """How many of the observation's Box numbers reach its hidden layers through no others."""
        if network in self._bodies or self._trunk is not None:
            return 0
        pooled = {name for items in self._spaces.sets.values() for name in items}
        read = set(self._keys_of(network)) - pooled
        leaves = (leaf for name, leaf in self._spaces.leaves.items() if name in read)
        return sum(
            flat_size(leaf) for leaf in leaves if isinstance(leaf, Box) and not is_image(leaf)
        )

    def warn_of_flat_images(self) -> None:
        for name, leaf in self._spaces.single_leaves.items():
            if not self._bodies and looks_like_image(leaf) and not is_image(leaf):
                warnings.warn(
                    f"The {name}, {leaf.dtype} of shape {leaf.shape}, is flattened, with no CNN. "
                    "If it is an image, give it as uint8 from 0 to 255, or give the agent a body.",
                    stacklevel=3,
                )

    def _encoder(self, keys: Sequence[str], units: Sequence[int] = ()) -> Encoder:
        config, spaces = self._config, self._spaces
        read = {name: leaf for name, leaf in spaces.single_leaves.items() if name in keys}
        sets = {mask: [key for key in items if key in read] for mask, items in spaces.sets.items()}
        in_sets = {key for items in sets.values() for key in items}
        embedded = embedded_labels(read)
        choices = {
            name: [leaf.input_count] if isinstance(leaf, LabelledDiscrete) else choices_of(leaf)
            for name, leaf in read.items()
            if config.scale_choices and isinstance(leaf, Discrete | MultiDiscrete)
            if name not in in_sets and name not in embedded
        }
        return Encoder(
            [name for name, leaf in read.items() if is_image(leaf)],
            units,
            config.activation,
            self.next_seed(),
            config.layer_norm,
            config.image_axes,
            {mask: items for mask, items in sets.items() if items and mask in keys},
            choices,
            embedded,
        )
