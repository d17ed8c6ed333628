"""Playing episodes with a policy, whether it is an agent, a SavedModel or a server."""

import contextlib
import numbers
import warnings
from collections.abc import Callable
from typing import cast

import numpy as np
import pandas as pd

from tfrl.envs.compiled.twins import TWINS
from tfrl.envs.info import SUCCESS, SUCCESS_COLUMN, InfoMetrics, InfoTracker
from tfrl.envs.making import Env, EnvConfig, open_for_scoring
from tfrl.envs.players.opening import SeatBridge
from tfrl.envs.players.seats import TEAM
from tfrl.envs.python.bridge import Bridge, StepResult
from tfrl.errors import InputError, TfrlError
from tfrl.serving.signatures import Policy
from tfrl.spaces.leaves import Nested, choices_of
from tfrl.spaces.masks import choice_places
from tfrl.spaces.spaces import MASK, Observation
from tfrl.training.opponents import fill_table

SCORING_SEED = 10_000
# Far from the scoring seeds, so that no episode both picks a checkpoint and scores it.
VALIDATION_SEED = 1_000_000
# Where an environment has no time limit of its own.
LONGEST_EPISODE = 10_000
MOST_ENVS = 25
# Classic control tasks take little memory and step faster than a policy call, so more run at once.
_MOST_SMALL_ENVS = 128
_MOST_ATTEMPTS = 5
OUTCOMES = {"wins": 1, "draws": 0, "losses": -1}


def warn_of_ignored_mask() -> None:
    warnings.warn(
        "The environment gives action masks, but this policy has learned without them, and may "
        "take actions that they forbid.",
        stacklevel=1,
    )


def warn_of_cut_episodes() -> None:
    warnings.warn(
        f"An episode was cut at {LONGEST_EPISODE:,} steps, since the environment declares no time "
        "limit. `max_episode_steps` gives it one.",
        stacklevel=1,
    )


class Player:
    """Steps a bridge with a policy, and keeps the policy's state and its latest `outputs`."""

    def __init__(self, policy: Policy, bridge: Bridge, seed: int) -> None:
        self.policy, self.bridge = policy, bridge
        wanted = {
            name: spec.shape[1:].as_list()
            for name, spec in policy.inputs.items()
            if name not in ("state", "seed")
        }
        given = {name: spec.shape[1:].as_list() for name, spec in bridge.spaces.specs().items()}
        # A policy that takes no mask may still read one from the observation.
        if MASK not in wanted and given.pop(MASK, None) and not bridge.spaces.mask_leaves:
            warn_of_ignored_mask()
        self._may_disobey = MASK not in wanted and bool(bridge.spaces.mask_leaves)
        for name in wanted.keys() & given.keys():
            if (
                bridge.spaces.specs()[name].dtype.is_floating
                > policy.inputs[name].dtype.is_floating
            ):
                raise InputError(f"The policy takes whole numbers as its {name}, and not floats.")
        # The policy may leave keys of the observation to its critic.
        unread = bridge.spaces.leaves.keys() - wanted.keys()
        if wanted != {name: shape for name, shape in given.items() if name not in unread}:
            raise InputError(
                f"The policy takes {wanted}, but the environment gives {given}. Check that "
                "`wrappers`, `frame_stack` and `max_items` are those that it was trained with."
            )
        if isinstance(bridge, SeatBridge):
            fill_table(bridge.table, policy, bridge.table.asked, sample="seed" in policy.inputs)
        self._names = list(wanted)
        self._random = np.random.default_rng(seed)
        self._state: dict[str, np.ndarray] = {}
        self._checked = False

    def reset(self, seed: int) -> None:
        self.observation: Observation = self.bridge.reset(seed)
        if "state" in self.policy.inputs:
            shape = (self.bridge.num_envs, self.policy.inputs["state"].shape[1])
            self._state = {"state": np.zeros(shape, np.float32)}

    def choose(self) -> Nested:
        inputs = {name: self.observation[name] for name in self._names} | self._state
        if "seed" in self.policy.inputs:
            inputs["seed"] = self._random.integers(2**63, size=self.bridge.num_envs)
        outputs = self.outputs = self.policy(inputs)
        self._state = {name: np.array(outputs[name]) for name in self._state}
        if not self._checked:
            self._check_fit(outputs)
        codec = self.bridge.spaces.actions
        actions = codec.unflatten(
            {k: np.asarray(outputs[k], v.dtype) for k, v in codec.leaves.items()}
        )
        if self._may_disobey:
            places = choice_places(codec.space, actions)
            if not np.take_along_axis(self.observation[MASK], places, axis=1).all():
                warn_of_ignored_mask()
                self._may_disobey = False
        return actions

    def step(self, actions: Nested, running: np.ndarray | None = None) -> StepResult:
        outcome = self.bridge.step(actions, running)
        self.observation = outcome.observation
        for state in self._state.values():
            state[outcome.terminated | outcome.truncated | ~outcome.valid] = 0
        return outcome

    def _check_fit(self, outputs: dict[str, np.ndarray]) -> None:
        codec = self.bridge.spaces.actions
        choices = outputs["probabilities"].shape[1] if "probabilities" in outputs else codec.width
        first = {name: rows[0] for name, rows in outputs.items() if name.startswith("action")}
        fits = (
            choices == codec.width
            and first.keys() == codec.leaves.keys()
            and all(
                first[name].shape == leaf.shape
                and not (choices_of(leaf) and first[name].dtype.kind == "f")
                for name, leaf in codec.leaves.items()
            )
        )
        if not fits:
            like = ", ".join(map(str, first.values()))
            raise InputError(f"The policy's actions, like {like}, do not fit {codec.space}.")
        self._checked = True


def play(
    policy: Policy,
    bridge: Bridge,
    episodes: int,
    seed: int,
    on_step: Callable[[], None] | None = None,
    info_metrics: InfoMetrics = (SUCCESS,),
) -> pd.DataFrame:
    """A row for each of `episodes` episodes, of which episode i is seeded with `seed` + i."""
    if not isinstance(episodes, numbers.Integral) or episodes < 1:
        raise InputError(f"`episodes` must be at least 1 and a whole number, not {episodes!r}.")
    player, width = Player(policy, bridge, seed), bridge.num_envs
    bridge.track_info(info_metrics)
    tracker = InfoTracker(info_metrics, width)
    returns, lengths = np.zeros(episodes + width), np.zeros(episodes + width, np.int64)
    of_info = np.zeros((episodes + width, len(info_metrics)))
    longest = bridge.time_limit or LONGEST_EPISODE
    is_opposed = isinstance(bridge, SeatBridge) and bridge.table.asked != TEAM
    results: list[tuple[int, int]] = []

    def play_round(first: int, running: np.ndarray) -> np.ndarray:
        """Returns the rows whose episodes were lost with their worker."""
        rows, lost = slice(first, first + width), np.zeros(width, bool)
        returns[rows][running] = lengths[rows][running] = 0
        player.reset(seed + first)
        tracker.drop()
        for time in range(1, longest + 1):
            if on_step:
                on_step()
            outcome = player.step(player.choose(), running)
            lost |= running & outcome.lost
            running, ended = running & ~lost, outcome.terminated | outcome.truncated
            returns[rows] += running * outcome.reward
            lengths[rows] += running
            noted = (
                None if outcome.info is None else np.where(running[:, None, None], outcome.info, 0)
            )
            over = running & (ended | (time == longest))
            of_info[rows][over] = tracker.add(noted, over)[over]
            if not (running := running & ~ended).any():
                return lost
        if not bridge.time_limit:
            warn_of_cut_episodes()
        return lost

    for first in range(0, episodes, width):
        unplayed = np.arange(first, first + width) < episodes
        for _ in range(_MOST_ATTEMPTS):
            if not (unplayed := play_round(first, unplayed)).any():
                break
        else:
            raise TfrlError(f"A worker was lost {_MOST_ATTEMPTS} times in one episode of a score.")
        if is_opposed:
            results += [seat.result for seat in cast(SeatBridge, bridge).seats]
    tracker.warn_of_missing_keys()
    columns = {"return": returns, "length": lengths} | tracker.columns(of_info)
    if results:
        columns["seat"], columns["outcome"] = np.transpose(results)
    return pd.DataFrame({name: column[:episodes] for name, column in columns.items()})


def summarize(episodes: pd.DataFrame) -> dict[str, float]:
    """The mean of each column over the episodes that have a value, and the return's deviation."""
    if "outcome" in episodes:
        shares = {name: episodes["outcome"] == value for name, value in OUTCOMES.items()}
        episodes = episodes.drop(columns=["seat", "outcome"]).assign(**shares)
    named = episodes.mean().rename({SUCCESS_COLUMN: SUCCESS.name})
    means = {str(name): float(mean) for name, mean in named.items()}
    spread = float(episodes["return"].std(ddof=0))
    return {"return": means["return"], "return_std": spread} | means


def width_for(env: Env, episodes: int) -> int:
    """How many copies of `env` play these episodes side by side."""
    name = env.env if isinstance(env, EnvConfig) and env.vectorization == "sync" else env
    most = _MOST_SMALL_ENVS if isinstance(name, str) and name in TWINS else MOST_ENVS
    return int(np.clip(episodes, 1, most))


def play_in_copies(
    policy: Policy,
    env: Env,
    episodes: int,
    seed: int = SCORING_SEED,
    info_metrics: InfoMetrics = (SUCCESS,),
) -> pd.DataFrame:
    """`play`, in copies of `env` side by side."""
    with contextlib.closing(open_for_scoring(env, width_for(env, episodes))) as bridge:
        return play(policy, bridge, episodes, seed, info_metrics=info_metrics)


def score(
    policy: Policy,
    env: Env,
    episodes: int,
    seed: int = SCORING_SEED,
    info_metrics: InfoMetrics = (SUCCESS,),
) -> dict[str, float]:
    return summarize(play_in_copies(policy, env, episodes, seed, info_metrics))
