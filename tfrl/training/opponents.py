"""Putting the `opponent` that a user named, and the player's own partners, at a game's table."""

import contextlib
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.envs import ids
from tfrl.envs.players.pgx_games import Match
from tfrl.envs.players.seats import NAMED_OPPONENTS, UNNAMED, Mover, Table, Turn
from tfrl.errors import InputError
from tfrl.runtime.keras_archives import read_agent
from tfrl.serving.contract import Servable
from tfrl.serving.remote_policy import RemotePolicy, is_url
from tfrl.serving.saved_policy import SavedPolicy
from tfrl.serving.signatures import Policy
from tfrl.spaces.leaves import MASK, Nested
from tfrl.spaces.masks import choice_places
from tfrl.spaces.spaces import Spaces


def fill_table(table: Table, partner: Policy, opponent: object, sample: bool) -> None:
    """With `sample`, an opponent that is a model samples its moves if it can."""
    spaces = table.viewpoint.spaces
    table.partner = _by_policy(partner, spaces, "policy")
    if (found := _found(opponent)) is None:
        table.opponent = None
    elif isinstance(found, str):
        table.opponent = _legal(_by_policy(_exported(found, sample), spaces, "opponent"), spaces)
    elif hasattr(found, "serve"):
        _require_fit(found, spaces)
        table.opponent = _by_policy(found.policy(sample and found.stochastic), spaces, "opponent")
    else:
        table.opponent = _legal(_by_function(found), spaces)


def fill_match(match: Match, opponent: object, spaces: Spaces) -> None:
    """The same for a compiled game, in which an agent samples if it can."""
    if (agent := _found(opponent)) is None:
        return
    _require_fit(agent, spaces)

    def choose(seen: tf.Tensor, mask: tf.Tensor, memory: tf.Tensor, seeds: tf.Tensor) -> Nested:
        inputs = {"observation": seen, MASK: mask, "state": memory}
        outputs = agent.serve(inputs | {"seed": seeds} if agent.stochastic else inputs)
        return outputs["action"], outputs.get("state", memory)

    match.opponent, match.memory_size = choose, agent.state_size


def _found(opponent: object) -> Any:
    """An agent, a function, the place of an export, or None for random play."""
    if not isinstance(opponent, str | os.PathLike):
        return opponent
    if opponent in NAMED_OPPONENTS:
        return None
    if opponent == UNNAMED:
        raise InputError(
            "The agent was trained against an opponent that its file does not hold. Name one, as "
            'in `opponent="random"`.'
        )
    name = os.fspath(opponent)
    if name.endswith(".keras"):
        return read_agent(name)
    if is_url(name) or Path(name).is_dir():
        return name
    if callable(function := ids.attribute(name)):
        return function
    module, colon, function_name = name.partition(":")
    if colon and module in sys.modules:
        raise InputError(f"The module {module} has no function {function_name!r} to be opponent.")
    raise InputError(
        f"`opponent` is {', '.join(NAMED_OPPONENTS)}, a .keras file, a SavedModel or "
        f"module:function, and {name!r} is none of those."
    )


def _exported(place: str, sample: bool) -> Policy:
    kind = RemotePolicy if is_url(place) else SavedPolicy
    if sample:
        with contextlib.suppress(InputError):  # A deterministic policy has no such signature.
            return kind(place, "sample")
    return kind(place)


def _require_fit(agent: Servable, spaces: Spaces) -> None:
    agent.require_built()
    try:
        agent.spaces.acting.check_same(spaces.without(agent.spaces.critic_only))
        if spaces.masked and not agent.spaces.masked:
            raise InputError("It has learned without action masks.")
    except InputError as error:
        raise InputError(f"The opponent is not an agent for this game. {error}") from error


def _by_policy(policy: Policy, spaces: Spaces, role: str) -> Mover:
    given, codec = spaces.specs(), spaces.actions
    names = [name for name in policy.inputs if name not in ("state", "seed")]
    for name in names:
        if name not in given or given[name].shape[1:] != policy.inputs[name].shape[1:]:
            shape = policy.inputs[name].shape[1:]
            raise InputError(f"The {role} takes {name} of shape {shape}, which this game lacks.")

    def move(turn: Turn) -> Nested:
        inputs = {name: turn.inputs[name] for name in names}
        if spec := policy.inputs.get("state"):
            inputs["state"] = turn.memory.get("state", np.zeros((1, spec.shape[1]), np.float32))
        if "seed" in policy.inputs:
            inputs["seed"] = turn.random.integers(2**63, size=1)
        outputs = policy(inputs)
        if spec:
            turn.memory["state"] = outputs["state"]
        return codec.unflatten({name: outputs[name][0] for name in codec.leaves})

    return move


def _by_function(function: Callable[..., Nested]) -> Mover:
    signature = inspect.signature(function)
    mask = {MASK: None} if MASK in signature.parameters else {}
    try:
        signature.bind(None, **mask)
    except TypeError as error:
        raise InputError(
            f"An opponent is function(observation) or function(observation, {MASK}), and this one "
            f"is function{signature}."
        ) from error
    if not mask:
        return lambda turn: function(turn.observation)
    return lambda turn: function(
        turn.observation, action_mask=turn.inputs[MASK][0] if MASK in turn.inputs else None
    )


def _legal(mover: Mover, spaces: Spaces) -> Mover:
    """Most games end at an illegal move, which would count as a win for the agent."""
    codec = spaces.actions

    def move(turn: Turn) -> Nested:
        chosen = mover(turn)
        try:
            parts = {k: np.asarray(part) for k, part in codec.flatten(chosen).items()}
            cast = {
                k: parts[k].astype(leaf.dtype, casting="same_kind")
                for k, leaf in codec.leaves.items()
            }
            is_legal = all(leaf.contains(cast[k]) for k, leaf in codec.leaves.items())
        except (LookupError, TypeError, ValueError):
            is_legal = False
        if is_legal and MASK in turn.inputs:
            row = codec.unflatten({name: part[None] for name, part in cast.items()})
            is_legal = turn.inputs[MASK][0, choice_places(codec.space, row)[0]].all()
        if not is_legal:
            raise InputError(f"The opponent chose {chosen!r}, which the game does not allow there.")
        return codec.unflatten({name: part[()] for name, part in cast.items()})

    return move
