"""`EnvConfig`: how to make an environment, and what to wrap it in."""

import copy
import dataclasses
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TimeLimit

from tfrl.envs import ids, running_statistics, wrappers
from tfrl.envs.compiled.tensor_env import GymnasiumView, TensorEnv
from tfrl.envs.layers import action_space_of, layers
from tfrl.envs.padding import PadSequences
from tfrl.envs.players import supersuit
from tfrl.envs.players.games import games_of, is_game
from tfrl.envs.players.pgx_games import PgxGame
from tfrl.envs.players.seats import Seat
from tfrl.envs.python import atari, pools
from tfrl.envs.stacking import FrameStack
from tfrl.envs.wrappers import Wrapper
from tfrl.errors import InputError, TfrlError
from tfrl.runtime import private_apis
from tfrl.spaces.leaves import Nested
from tfrl.spaces.sequences import MOST_ITEMS, padded

VECTORIZATIONS = ("sync", "split", "async", "envpool", "ray")
DEEPEST_STACK = 1000


class _Unstated(tuple):
    """No wrappers, because none were mentioned. An empty list says that none are wanted."""


_UNSTATED = _Unstated()


@dataclasses.dataclass(frozen=True)
class EnvConfig:
    """How to make an environment, for when an id or a factory alone does not say enough.

    Attributes:
        env: An id, `module:Id-v0`, `module:Class`, a function that makes an environment or a
            PettingZoo game, or a `TensorEnv`.
        kwargs: Arguments for the environment.
        max_episode_steps: A time limit in place of the environment's own, inside the wrappers.
        vectorization: Where copies run: "sync" in this process, "split" between this process and
            one for each other core, "async" in subprocesses, "envpool", or "ray".
        twin: Whether training may use tfrl's TensorFlow version of a classic task. It never does
            with `kwargs` or wrappers, or with a vectorization other than "sync".
        wrappers: Functions from an environment to an environment, or their names, innermost first.
        frame_stack: How many of the latest observations the agent sees, after the wrappers.
        max_items: The most items that a Sequence observation can hold. It is padded to this.
        training_wrappers: More wrappers, which validation and scoring leave out.
        env_workers: How many processes share the copies, under "split", "async" and "ray".
        address: The Ray cluster to join, as HOST:PORT or "auto". By default a local one starts.
        opponent: Who plays the other side of a PettingZoo or Pgx game: "self", "random", an agent,
            a model's path, or a function from an observation to an action. "team" says that there
            is no other side.
    """

    env: Nested
    kwargs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    max_episode_steps: int | None = None
    vectorization: str = "sync"
    twin: bool = True
    _: dataclasses.KW_ONLY
    wrappers: Sequence[Wrapper] = _UNSTATED
    frame_stack: int = 1
    max_items: int | None = None
    training_wrappers: Sequence[Wrapper] = ()
    env_workers: int | None = None
    address: str | None = None
    opponent: Any = None

    def __post_init__(self) -> None:
        if self.vectorization not in VECTORIZATIONS:
            raise InputError(
                f"`vectorization` must be one of {', '.join(VECTORIZATIONS)}, "
                f"not {self.vectorization!r}."
            )
        if self.max_episode_steps is not None and self.max_episode_steps < 1:
            raise InputError(
                f"`max_episode_steps` must be at least 1, not {self.max_episode_steps}."
            )
        for name in ("wrappers", "training_wrappers"):
            if not isinstance(given := getattr(self, name), _Unstated):
                object.__setattr__(self, name, wrappers.as_tuple(name, given))
        _require_count("frame_stack", self.frame_stack, DEEPEST_STACK)
        if self.max_items is not None:
            _require_count("max_items", self.max_items, MOST_ITEMS)
        if self.env_workers is not None:
            _require_count("env_workers", self.env_workers, 10_000)
            if self.vectorization in ("sync", "envpool"):
                raise InputError("`env_workers` needs a `vectorization` of split, async or ray.")
        if not (isinstance(self.opponent, str | os.PathLike | None) or callable(self.opponent)):
            raise InputError(
                '`opponent` is "self", "random", "team", an agent, a path or a function, '
                f"not a {type(self.opponent).__name__}."
            )
        if self.address and self.vectorization != "ray":
            raise InputError('`address` goes with `vectorization="ray"`.')
        if self.vectorization == "envpool" and (self.wrappers or self.training_wrappers):
            raise InputError(
                "EnvPool's environments run in C++, and take no wrappers. It does the usual "
                "preprocessing itself, which the environment's arguments control."
            )

    @property
    def states_wrappers(self) -> bool:
        """Whether `wrappers` was given. If not, an agent adds those that it was trained with."""
        return not isinstance(self.wrappers, _Unstated)

    def refuse_for_players(self) -> None:
        """Raise for what is done to one environment, and would not reach a game's other players."""
        plain = EnvConfig(None)
        for name in ("wrappers", "training_wrappers", "frame_stack", "max_items", "vectorization"):
            if getattr(self, name) != getattr(plain, name):
                raise InputError(
                    f"A game of several players takes no `{name}`. For PettingZoo's, SuperSuit has "
                    "wrappers, frame stacks and processes, for the function that makes the game."
                )

    def make(self, **more_kwargs: Any) -> Any:
        """One copy, without the `training_wrappers`."""
        return self.wrap(self.bare(**more_kwargs))

    def make_copy(self, training: bool, time_limit: int | None) -> gymnasium.Env:
        env = self.wrap(self.bare(), training)
        return TimeLimit(env, time_limit) if time_limit else env

    def bare(self, **more_kwargs: Any) -> object:
        """One copy with its time limit and no wrapper, or a `TensorEnv`, `VectorEnv` or game."""
        if self.opponent is not None and str(self.env).startswith("pgx/"):
            return PgxGame(self.env, {**self.kwargs, **more_kwargs})
        if is_game(made := self._made(more_kwargs)):
            return made
        if self.opponent is not None:
            if isinstance(made, gymnasium.Env) and made is not self.env:
                made.close()
            raise InputError(
                "`opponent` is for a Pgx id or a PettingZoo game in this process, and not for a "
                f"{type(getattr(made, 'unwrapped', made)).__name__}."
            )
        return supersuit.PlayerRows(made) if supersuit.is_supersuit(made) else made

    def _made(self, more_kwargs: Mapping[str, Any]) -> object:
        env, kwargs, limit = self.env, {**self.kwargs, **more_kwargs}, self.max_episode_steps
        if self.vectorization == "envpool" and not ids.is_gymnasiums_own(env):
            return pools.single(env, {**self.pool_settings(), **more_kwargs})
        named = ids.attribute(env) if isinstance(env, str) else None
        if named is None and isinstance(env, str | EnvSpec):
            return ids.make(env, kwargs, limit)
        made = env if named is None else named
        if callable(made):
            made = made(**kwargs) if named is None else _call(env, made, kwargs)
        elif kwargs:
            raise InputError(f"A {type(made).__name__} is already made, so it takes no arguments.")
        if self.max_items and isinstance(made, TensorEnv):
            # Its tensors have fixed shapes, so it pads its observations itself.
            made = copy.copy(made)
            made.observation_space = padded(made.observation_space, self.max_items)
        if limit and isinstance(made, gymnasium.Env) and not isinstance(made, VectorEnv):
            return TimeLimit(made, limit)
        return made

    def wrap(self, bare: object, training: bool = False, is_first: bool = False) -> Any:
        """Wrap a result of `bare`. A `VectorEnv` has its frames stacked elsewhere.

        The first copy's wrappers are checked for running statistics, on behalf of all the copies.
        """
        if is_game(bare):
            self.refuse_for_players()
            return Seat.against_random(games_of(bare)[0], self.max_episode_steps)
        extra = self.training_wrappers if training else ()
        if isinstance(bare, VectorEnv):
            if self.wrappers or extra:
                raise InputError("`wrappers` wrap single environments, and not a VectorEnv.")
            space = bare.single_observation_space
            if self.max_items and padded(space, self.max_items) != space:
                raise InputError("`max_items` pads single environments, and not a VectorEnv.")
            return bare
        env = bare if isinstance(bare, gymnasium.Env) else _view(bare, self.max_episode_steps)
        try:
            for name in ("observation_space", "action_space"):
                if not isinstance(getattr(env, name, None), gymnasium.Space):
                    raise InputError(f"The environment's {name} is not one of Gymnasium's spaces.")
            for wrapper in self.wrappers:
                env = _wrapped(env, wrapper)
            scored, spaces = list(layers(env)), (env.observation_space, action_space_of(env))
            for wrapper in extra:
                env = _wrapped(env, wrapper)
            if extra and spaces != (env.observation_space, action_space_of(env)):
                raise InputError("`training_wrappers` may not change the spaces. Use `wrappers`.")
            if is_first:
                running_statistics.refuse(env, (each for each in layers(env) if each not in scored))
            env = env if training else atari.as_scored(env)
            env = PadSequences(env, self.max_items) if self.max_items else env
            return FrameStack(env, self.frame_stack) if self.frame_stack > 1 else env
        except BaseException:
            env.close()
            raise

    def pool_settings(self) -> dict[str, Any]:
        limit = {"max_episode_steps": self.max_episode_steps} if self.max_episode_steps else {}
        return {**limit, **self.kwargs}


def time_limit_of(env: gymnasium.Env) -> int | None:
    """The most steps that an episode is known to take."""
    limits = [private_apis.time_limit(each) for each in layers(env) if isinstance(each, TimeLimit)]
    if not limits and (spec := env.unwrapped.spec):
        # Atari games end by a count of frames, of which a step takes at least one.
        return spec.max_episode_steps or spec.kwargs.get("max_num_frames_per_episode")
    return min(limits, default=None)


def _require_count(name: str, value: object, most: int) -> None:
    if not isinstance(value, numbers.Integral) or not 1 <= int(value) <= most:
        raise InputError(f"`{name}` must be a whole number from 1 to {most:,}, not {value!r}.")


def _call(name: str, factory: Callable[..., object], kwargs: Mapping[str, object]) -> object:
    try:
        return factory(**kwargs)
    except TypeError as error:
        raise InputError(f"Cannot make {name}: {error}") from error


def _view(made: object, time_limit: int | None) -> gymnasium.Env:
    if not isinstance(made, TensorEnv):
        like_gym = hasattr(made, "step") and hasattr(made, "reset")
        hint = " It must be a subclass of gymnasium.Env, and not of the old gym.Env." * like_gym
        raise InputError(f"The function made a {type(made).__name__}, not an environment.{hint}")
    limit = time_limit or made.max_episode_steps
    return TimeLimit(GymnasiumView(made), limit) if limit else GymnasiumView(made)


def _wrapped(env: gymnasium.Env, wrapper: Wrapper) -> gymnasium.Env:
    apply = wrappers.resolve(wrapper)
    try:
        wrapped = apply(env)
    except (gymnasium.error.Error, AssertionError, LookupError, TypeError, ValueError) as error:
        if not isinstance(wrapper, str) or isinstance(error, TfrlError):
            raise
        name = wrapper.partition("(")[0]  # Its arguments may hold a password.
        raise ids.explain(f"Cannot wrap the environment in {name}", name, error) from error
    if not isinstance(wrapped, gymnasium.Env):
        name, kind = wrappers.name_of(wrapper), type(wrapped).__name__
        raise InputError(f"A wrapper must return an environment, but {name} returned a {kind}.")
    return wrapped
