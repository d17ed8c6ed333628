"""A player's view of a game as the shared policy's observation."""

import dataclasses

import numpy as np
from gymnasium.spaces import Dict, Discrete

from tfrl.envs import checks
from tfrl.envs.players.games import Game, View
from tfrl.errors import InputError
from tfrl.spaces.leaves import MASK, Nested
from tfrl.spaces.spaces import Observation, Spaces

PLAYER, CENTRAL_STATE = "player_index", "central_state"


class Viewpoint:
    """The game's own observation, with the player's number and, if `central`, the game's state.

    They are further keys of a Dict. Any other observation goes under the key "observation".
    """

    def __init__(self, game: Game, central: bool) -> None:
        own, self._central, self._adds_keys = game.observation_space, central, game.tells_player
        self._is_keyed, space = isinstance(own, Dict), own
        if self._adds_keys:
            parts = dict(own) if isinstance(own, Dict) else {"observation": own}
            if taken := parts.keys() & {PLAYER, CENTRAL_STATE}:
                raise InputError(
                    f"tfrl adds the key {min(taken)!r}, so the game must rename its own."
                )
            parts[PLAYER] = Discrete(len(game.names))
            if central and game.state_space is not None:
                parts[CENTRAL_STATE] = game.state_space
            space = Dict(parts)
        self.spaces = Spaces(space, game.action_space)
        if self.spaces.actions.choices:
            game.reset(0)
            masked = any(view.info.get(MASK) is not None for view in game.views.values())
            self.spaces = dataclasses.replace(self.spaces, masked=masked).obeying_observed_mask()
        self._read = checks.ObservationReader(space, "The game")

    def observation(self, player: int, view: View) -> Nested:
        if not self._adds_keys:
            return view.observation
        seen = dict(view.observation) if self._is_keyed else {"observation": view.observation}
        seen[PLAYER] = np.array(player, np.int64)
        if self._central:
            seen[CENTRAL_STATE] = view.state
        return seen

    def leaves(self, player: int, view: View) -> Observation:
        """The observation by input names, with any mask from `info`."""
        named, mask = self._read(self.observation(player, view)), view.info.get(MASK)
        codec = self.spaces.actions
        if self.spaces.given.masked:
            given = np.ones(codec.mask_width) if mask is None else checks.flat_mask(mask, codec, 0)
            named[MASK] = given.astype(bool)
        elif mask is not None and codec.choices:
            checks.refuse_late_mask(self.spaces.observation)
        return named
