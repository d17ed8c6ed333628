"""Carrying an agent's weights into networks that have room for more labels."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np

from tfrl.agent.algorithm import Algorithm
from tfrl.errors import InputError
from tfrl.networks.encoder import Encoder
from tfrl.networks.tower import Tower, towers_in
from tfrl.spaces.actions import ActionCodec
from tfrl.spaces.spaces import Spaces


class Learned(NamedTuple):
    """An agent's weights, with what says where each input and output lay."""

    weights: list[np.ndarray]
    widths: list[list[int]]
    actions: ActionCodec

    @classmethod
    def of(cls, agent: Algorithm) -> "Learned":
        widths = [_widths(tower) for tower in towers_in(agent)]
        return cls(agent.get_weights(), widths, agent.spaces.actions)

    def give_to(self, agent: Algorithm) -> None:
        """What is new starts at zero: a new label acts as an unseen one did."""
        known = {id(weight): old for weight, old in zip(agent.weights, self.weights, strict=True)}
        moves = _places(_sizes(self.actions), _sizes(agent.spaces.actions))
        added = agent.spaces.actions.width - self.actions.width
        for tower, widths in zip(towers_in(agent), self.widths, strict=True):
            inputs = _places(widths, _widths(tower))
            wider, reader = sum(_widths(tower)) - len(inputs), _first_reader(tower)
            for weight in tower.weights:
                if (old := known[id(weight)]).shape == weight.shape:
                    continue
                axes = [np.arange(size) for size in old.shape]
                # A matrix reads the body's inputs first, and any action last.
                if weight is reader:
                    axes[0] = np.r_[inputs, axes[0][len(inputs) :] + wider]
                reads_more = weight.shape[0] - len(old) > wider * (weight is reader)
                if reads_more and old.ndim == 2 and not _is_embedding(tower, weight):
                    axes[0][-len(moves) :] = weight.shape[0] - added - len(moves) + moves
                if grown := weight.shape[-1] - old.shape[-1]:
                    axes[-1] = _outputs(old.shape[-1], grown // max(added, 1), moves, added)
                known[id(weight)] = new = np.zeros(weight.shape, old.dtype)
                new[np.ix_(*axes)] = old
        for weight in agent.weights:
            if known[id(weight)].shape != weight.shape:
                raise InputError(f"{type(agent).__name__} cannot make room for new labels.")
            weight.assign(known[id(weight)])


def require_room_to_grow(agent: Algorithm, spaces: Spaces) -> None:
    """A user's own layers have sizes that tfrl cannot change."""
    gaps, known = (
        [getattr(leaf, "gaps", []) for leaf in each.leaves.values()]
        for each in (spaces, agent.spaces)
    )
    more_choices = spaces.actions.choices != agent.spaces.actions.choices
    if (gaps != known and (agent.bodies or agent.torsos)) or (more_choices and agent.torsos):
        news = "new actions" if gaps == known else "gaps in a column that had none"
        raise InputError(
            f"The log has {news}, for which the agent's own bodies or torsos have no input. Train "
            "a new agent on both logs."
        )
    if more_choices and agent.task.has_own_bounds:
        raise InputError(f"The agent acts in {agent.spaces.action}, not {spaces.action}.")


def _widths(tower: Tower) -> list[int]:
    return list(tower.encoder.widths) if isinstance(tower.encoder, Encoder) else []


def _sizes(actions: ActionCodec) -> list[int]:
    return [*actions.choices, actions.amounts]


def _places(old: Sequence[int], new: Sequence[int]) -> np.ndarray:
    """Where the columns of parts that lie side by side are, once each part has grown at its end."""
    starts = np.cumsum(new, dtype=int) - new
    spans = (start + np.arange(size) for start, size in zip(starts, old, strict=True))
    return np.concatenate([np.empty(0, int), *spans]).astype(int)


def _first_reader(tower: Tower) -> keras.Variable | None:
    """The matrix that the default body's joined inputs meet first."""
    if not isinstance(tower.encoder, Encoder):
        return None
    inside = set(map(id, tower.encoder.weights))
    memory = [each for each in tower.memory.weights if id(each) not in inside]
    layers = [*tower.encoder.hidden, *tower.hidden, tower.top]
    matrices = memory + [weight for layer in layers for weight in layer.weights]
    return next(weight for weight in matrices if len(weight.shape) == 2)


def _is_embedding(tower: Tower, weight: keras.Variable) -> bool:
    tables = tower.encoder.embeddings if isinstance(tower.encoder, Encoder) else ()
    return any(weight is table.embeddings for table in tables)


def _outputs(old: int, units: int, actions: np.ndarray, added: int) -> np.ndarray:
    """A last layer has `units` for each choice first, and then whatever else it gives."""
    own = (actions[:, None] * units + np.arange(units)).ravel()[:old]
    return np.r_[own, np.arange(len(own), old) + added * units].astype(int)
