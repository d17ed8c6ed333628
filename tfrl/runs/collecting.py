"""Rolling a policy out into a dataset."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.batches.experience import bytes_of, experience_specs, require_memory
from tfrl.datasets.dataset import Dataset
from tfrl.envs.making import Env, open_bridge
from tfrl.errors import InputError
from tfrl.runs import behaviour
from tfrl.runtime import devices
from tfrl.serving.signatures import Policy
from tfrl.spaces.leaves import Nested
from tfrl.spaces.masks import choice_places, sampling_mask
from tfrl.spaces.spaces import MASK, Spaces
from tfrl.training.evaluation import Player


class RandomPolicy:
    """Uniform over the actions that are allowed."""

    def __init__(self, spaces: Spaces, seed: int) -> None:
        self.inputs, self._spaces = spaces.specs(), spaces
        spaces.action.seed(seed)

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        space, mask, codec = self._spaces.action, None, self._spaces.actions
        if MASK in inputs and inputs[MASK].any():
            mask = sampling_mask(space, inputs[MASK][0])
        return {k: np.asarray(part)[None] for k, part in codec.flatten(space.sample(mask)).items()}


@devices.full_precision()
def collect(
    policy: Policy | None, env: Env, steps: int, *, noise: float, random_share: float, seed: int
) -> Dataset:
    """`steps` transitions by `policy`, or by a random one, with their masks and probabilities.

    `noise` is a Gaussian's deviation, with a Box's bounds at -1 and 1, or the chance of a random
    discrete action. `random_share` of the episodes, evenly spread, are wholly random.
    """
    with contextlib.closing(open_bridge(env, 1)) as bridge:
        spaces, random = bridge.spaces, RandomPolicy(bridge.spaces, seed)
        if noise and spaces.actions.nested:
            raise InputError("`noise` is for a Box or a discrete action. Use `sample` instead.")
        player = Player(policy or random, bridge, seed)
        generator, episodes = np.random.default_rng([seed, 1]), 0
        size = bytes_of(experience_specs(spaces, steps))
        require_memory(f"A dataset of {steps:,} steps", size, "Lower `steps`.")
        names = list(spaces.specs())
        player.reset(seed)
        for step in range(steps):
            observation, action = player.observation, player.choose()
            wholly_random = int((episodes + 1) * random_share) > int(episodes * random_share)
            if wholly_random or (spaces.actions.discrete and generator.random() < noise):
                action = spaces.actions.unflatten(random(observation))
            elif noise and not spaces.actions.discrete:
                action = _with_noise(action, spaces.action, noise, generator)
            if wholly_random or policy is None:
                noisy = noise and not (wholly_random or spaces.actions.discrete)
                chance = np.nan if noisy else behaviour.uniform_probability(spaces, observation)
            else:
                samples = "seed" in policy.inputs
                chance = behaviour.probability(
                    spaces, observation, player.outputs, action, noise, samples
                )
            outcome = player.step(action)
            episodes += int(outcome.terminated[0] | outcome.truncated[0])
            row = [
                {name: observation[name] for name in names},
                action,
                outcome.reward,
                {name: outcome.next_observation[name] for name in names},
                outcome.terminated,
                outcome.truncated,
                np.array([chance]),
            ]
            if step == 0:
                columns = tf.nest.map_structure(lambda x: np.repeat(x, steps, axis=0), row)
            for column, values in zip(tf.nest.flatten(columns), tf.nest.flatten(row), strict=True):
                column[step] = values[0]
    seen, actions, rewards, reached, terminated, truncated, chances = columns
    known = bool((np.isfinite(chances) & (chances > 0)).all())
    masks = seen.get(MASK)
    notes = [] if known else [_why_no_probabilities(spaces, policy, noise)]
    if masks is not None and not _obeys(policy, spaces, masks, actions):
        masks, notes = None, [*notes, "the policy ignores the action mask, so none was written"]
    return Dataset(
        observations=spaces.unflatten(seen),
        actions=actions,
        rewards=rewards,
        next_observations=spaces.unflatten(reached),
        terminated=terminated,
        truncated=truncated,
        observation_space=spaces.observation,
        action_space=spaces.action,
        action_masks=masks,
        next_action_masks=None if masks is None else reached[MASK],
        action_probabilities=chances if known else None,
        notes=notes,
    )


def _obeys(policy: Policy | None, spaces: Spaces, masks: np.ndarray, actions: Nested) -> bool:
    if policy is None or MASK in policy.inputs:
        return True
    allowed = np.take_along_axis(masks, choice_places(spaces.action, actions), axis=1)
    return bool(spaces.mask_leaves and allowed.all())


def _why_no_probabilities(spaces: Spaces, policy: Policy | None, noise: float) -> str:
    if policy is not None and "seed" in policy.inputs and (spaces.actions.discrete or not noise):
        advice = "a CVAE policy has none, and an older export gives them only by its .keras file"
    else:
        advice = "for continuous actions, use either `sample` or `noise`"
    return f"no action probabilities were written, since the policy gives none; {advice}"


def _with_noise(
    action: np.ndarray, space: Any, noise: float, generator: np.random.Generator
) -> np.ndarray:
    noisy = action + noise * (space.high - space.low) / 2 * generator.normal(size=action.shape)
    return np.clip(noisy, space.low, space.high).astype(space.dtype)
