"""Starting one agent from another's policy, across algorithms."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import keras
import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete

from tfrl.agent.algorithm import Algorithm
from tfrl.batches.specs import RolloutSpec
from tfrl.datasets.matching import column_order
from tfrl.errors import InputError
from tfrl.networks import bodies
from tfrl.networks.critic import Critic
from tfrl.networks.encoder import height_axis
from tfrl.networks.heads import BoxHead, CategoricalHead, GaussianHead, Head, StateDependentHead
from tfrl.networks.tower import Tower
from tfrl.spaces.leaves import is_image
from tfrl.spaces.spaces import Spaces

# The settings that decide what a policy's weights mean.
_OF_A_POLICY = (
    *("hidden_units", "trunk_units", "activation", "layer_norm", "memory_units", "cell", "form"),
    *("unit_norm", "normalize_observations", "observation_clip"),
)
# And those that decide it for the rest of an agent of the same class.
_OF_THE_REST = (
    *("critic_units", "critics", "critic_head", "value_network", "dueling", "normalize_rewards"),
    *("reward_scale", "vae_units", "latent_size", "acting_samples", "action_activation", "atoms"),
    *("central_critic", "critic_layer_norm"),
)
# Parts that a setting adds or leaves out, and that are soon learned anew.
_OPTIONAL = ("behavior", "calibration", "advantage_scaler")
_WARMUP_STEPS, _WARMUP_ROLLOUTS, _WARMUP_UPDATES = 8192, 4, 2000

_Parts = Mapping[str, keras.Model]


def inherited_settings(kind: type[Algorithm], source: Algorithm) -> dict[str, Any]:
    """The settings that an agent of class `kind` needs, to hold `source`'s weights."""
    names = _OF_A_POLICY + (_OF_THE_REST if type(source) is kind else ())
    # A policy that never saw some keys can go to an agent whose critic alone reads them.
    if source.config.critic_only or type(source) is kind:
        names += ("critic_only",)
    seen = source.spaces.single_leaves.values()
    if any(isinstance(leaf, Discrete | MultiDiscrete) for leaf in seen):
        names += ("scale_choices",)
    shapes = [leaf.shape for leaf in seen if is_image(leaf)]
    if any(height_axis(each, "longest") != height_axis(each, "positional") for each in shapes):
        names += ("image_axes",)
    found = {name: value for name, value in vars(source.config).items() if name in names}
    if type(source) is not kind and isinstance(head := _head_of(source), BoxHead):
        found["action_activation"] = head.activation
    return {name: value for name, value in found.items() if name in kind.config_class.options()}


def warmup_steps(agent: Algorithm) -> int:
    """For how many steps a fresh critic learns alone, after any that only fill the replay."""
    config, spec = agent.config, agent.batch_spec()
    if (chosen := getattr(config, "critic_warmup_steps", 0)) is not None:
        return chosen
    if isinstance(spec, RolloutSpec):
        return max(_WARMUP_STEPS, _WARMUP_ROLLOUTS * config.num_envs * spec.steps)
    return round(_WARMUP_UPDATES / config.updates_per_step)


def init_from(agent: Algorithm, source: Algorithm, given: Collection[str]) -> None:
    """`given` names the settings that the user chose, which are never changed for them."""
    whole = type(agent) is type(source)
    if not whole and _policy_tower(source) is None:
        raise InputError(
            f"{type(source).__name__} acts by more than one network, so only another "
            f"{type(source).__name__} can start from it. Clone its actions with BC first."
        )
    if agent.built:
        unread = () if whole else agent.spaces.critic_only
        _require_same_spaces(agent.spaces.without(unread), source.spaces.without(unread))
    needed = inherited_settings(type(agent), source)
    _require_agreement(agent, needed, given)
    if not agent.built:
        agent.configure(**needed)
        _copy_users_parts(agent, source, whole)
        agent.build(source.spaces)
    columns = {**agent.spaces.columns, **source.spaces.columns}
    task = dataclasses.replace(
        source.task, spaces=dataclasses.replace(agent.spaces, columns=columns)
    )

    if whole:
        seeds = agent.seeds.get_weights()
        _require_alike(*(carried := carried_weights(agent, source)))
        for weight, value in zip(*carried, strict=True):
            weight.assign(value)
        agent.task = task
        agent.seeds.set_weights(seeds)
        agent.clock.continue_from(source.clock)
        # The optimizers are new, and so is their decay.
        agent.clock.restart({"decay_steps", *given})
        agent.clock.held_until.assign(max(int(source.clock.held_until), 0))
        return
    _copy_policy(agent, source)
    agent.task = task
    mine, theirs = agent.preprocessor.moments, source.preprocessor.moments
    for name in mine.keys() & theirs.keys():
        mine[name].set_weights(theirs[name].get_weights())
    held = warmup_steps(agent)
    filling = getattr(agent.config, "warmup_steps", 0) if held else 0
    agent.clock.held_until.assign(agent.clock.steps + filling + held)


def carried_weights(agent: Algorithm, source: Algorithm) -> list[list[keras.Variable]]:
    """Each one's weights, less the optional parts that the other lacks or uses differently."""

    def carried(owner: Algorithm, other: Algorithm) -> list[keras.Variable]:
        parts = [getattr(owner, name, None) for name in _OPTIONAL if not getattr(other, name, None)]
        if owner.cost_limits.keys() != other.cost_limits.keys():
            parts.append(owner.cost_limiter)
        left = {id(each) for part in parts if part is not None for each in part.weights}
        return [each for each in owner.weights if id(each) not in left]

    return [carried(agent, source), carried(source, agent)]


def _require_same_spaces(mine: Spaces, theirs: Spaces) -> None:
    mine.check_same(dataclasses.replace(theirs, masked=mine.masked))
    for role in mine.columns.keys() & theirs.columns.keys():
        if column_order(role, mine, theirs):
            raise InputError(
                f"The agent to start from has its {role} in another order. Call init_from before "
                "the agent is built."
            )


def _require_agreement(agent: Algorithm, needed: dict[str, Any], given: Collection[str]) -> None:
    present = vars(agent.config)
    if (
        agent.built
        and "action_activation" in needed
        and isinstance(head := _head_of(agent), BoxHead)
    ):
        present = present | {"action_activation": head.activation}
    for name, value in needed.items():
        if present[name] != value and (agent.built or name in given):
            raise InputError(
                f"The policy to start from has `{name}={value!r}`, not {present[name]!r}. "
                "Leave that setting out, and call init_from before the agent is built."
            )


def _policy_tower(agent: Algorithm) -> Tower | None:
    network = agent.networks.get(agent.acts_by)
    return network.towers[0] if isinstance(network, Critic) else getattr(network, "tower", None)


def _head_of(agent: Algorithm) -> Head | None:
    return getattr(agent.networks.get("actor"), "head", None)


def _copy_users_parts(agent: Algorithm, source: Algorithm, whole: bool) -> None:
    wanted = {name: name for name in (*source.bodies, *source.torsos)}
    if not whole:
        wanted = {agent.acts_by: source.acts_by} if agent.acts_by else {}
    copies: dict[int, keras.Model] = {}

    def copy(part: keras.Model) -> keras.Model:
        """A part that two networks share is copied once."""
        copies.setdefault(id(part), bodies.clone(part)).trainable = part.trainable
        return copies[id(part)]

    def completed(own: _Parts, given: _Parts) -> _Parts:
        lacking = {k: given[name] for k, name in wanted.items() if k not in own and name in given}
        return {**own, **{name: copy(part) for name, part in lacking.items()}}

    agent.take_parts(completed(agent.bodies, source.bodies), completed(agent.torsos, source.torsos))


def _copy_policy(agent: Algorithm, source: Algorithm) -> None:
    mine, theirs = _policy_tower(agent), _policy_tower(source)
    if mine is None or theirs is None:
        raise InputError(
            f"{type(agent).__name__} acts by more than one network, so it can start only from "
            f"another {type(agent).__name__}."
        )
    head, other = _head_of(agent), _head_of(source)
    if not all(isinstance(each, BoxHead | CategoricalHead | None) for each in (head, other)):
        raise InputError("A policy with a head of your own goes only to an agent of its class.")
    if mine.observation_keys != theirs.observation_keys:
        raise InputError(
            f"The policy to start from reads {theirs.observation_keys}, and this one reads "
            f"{mine.observation_keys}."
        )
    _require_alike(_below_top(mine), _below_top(theirs))
    for weight, value in zip(_below_top(mine), _below_top(theirs), strict=True):
        weight.assign(value)
    # The first outputs give the greedy action, whatever the head.
    width = agent.spaces.actions.width
    if isinstance(head, StateDependentHead) and isinstance(other, StateDependentHead):
        width = head.units
    kernel, bias = mine.top.get_weights()
    kernel[:, :width], bias[:width] = (each[..., :width] for each in theirs.top.get_weights())
    log_std = other.log_std.numpy() if isinstance(other, GaussianHead) else None
    if isinstance(head, StateDependentHead):
        kernel[:, width:] = 0
        bias[width:] = -1.0 if log_std is None else np.clip(log_std, -3.0, 0.0)
    elif isinstance(head, GaussianHead) and log_std is not None:
        head.log_std.assign(log_std)
    mine.top.set_weights([kernel, bias])
    for name, network in agent.networks.items():
        if target := getattr(agent, f"target_{name}", None):
            target.set_weights(network.get_weights())


def _below_top(tower: Tower) -> list[keras.Variable]:
    top = set(map(id, tower.top.weights))
    return [weight for weight in tower.weights if id(weight) not in top]


def _require_alike(mine: list[keras.Variable], theirs: list[keras.Variable]) -> None:
    ours, others = ([tuple(weight.shape) for weight in each] for each in (mine, theirs))
    if ours != others:
        raise InputError(
            f"The agent to start from has weights of the shapes {others}, and this one has {ours}. "
            "They need the same layers, bodies, torsos and memory."
        )
