"""The tasks, their budgets, and the best returns that others have reached on them."""

import dataclasses
import functools
import hashlib
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from benchmarks.defaults import operations, structured

ALGORITHMS = ("ppo", "dqn", "a2c", "trpo", "pqn", "td3", "sac")
# Learning from a replay costs more for each step, so these algorithms get fewer.
_MOST_STEPS = {"dqn": 100_000, "td3": 20_000, "sac": 20_000}
_NEEDS_CONTINUOUS = {"dqn": False, "pqn": False, "td3": True, "sac": True}


def digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:8]


def _numbers(value: Any) -> list[float]:
    """Every number in nested dicts, tuples and arrays."""
    if isinstance(value, dict):
        return _numbers(tuple(value.values()))
    if isinstance(value, tuple):
        return [number for part in value for number in _numbers(part)]
    return np.ravel(value).tolist()


class WithoutInfo(gymnasium.Wrapper):
    """Hides Taxi's action masks, which only some sides would read."""

    def reset(self, **arguments: Any) -> tuple[Any, dict]:
        return self.env.reset(**arguments)[0], {}

    def step(self, action: Any) -> tuple[Any, ...]:
        return *self.env.step(action)[:4], {}


@dataclasses.dataclass(frozen=True)
class Task:
    """A problem, and how long to train and to score on it.

    Attributes:
        published: The best known return and its source. Without it, the best is worked out.
        algos: The algorithms that can be told the problem, if not all whose actions fit.
        has_baselines: False for a problem that the releases and Stable-Baselines3 cannot be told.
            It is then run for tfrl alone, and reported apart.
        settings: The agent's settings that state the problem, and tune nothing.
        env_options: The same for the `tfrl.EnvConfig` that trains. Its `kwargs` go to `make`.
        curriculum: For `set_env_attr`, an attribute's first and last value. It moves evenly between
            them over the first half of training.
    """

    family: str
    env: str
    steps: int
    published: tuple[float, str] | None = None
    episodes: int = 100
    time_limit: int | None = None
    continuous: bool = False
    held_out: bool = False
    algos: tuple[str, ...] = ()
    has_baselines: bool = True
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    env_options: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    curriculum: Mapping[str, tuple] = dataclasses.field(default_factory=dict, hash=False)

    def make(self, **arguments: Any) -> gymnasium.Env:
        """An environment for which tfrl has neither a preset nor a compiled twin."""
        if self.family == "structured":
            return wrappers.TimeLimit(getattr(structured, self.env)(**arguments), self.time_limit)
        if self.family == "operations":
            arguments = {"continuous": self.continuous} if self.env == "Inventory" else {}
            return wrappers.TimeLimit(getattr(operations, self.env)(**arguments), self.time_limit)
        if self.family == "gymnax":
            from benchmarks.defaults.games import Game  # JAX is slow to import.

            return wrappers.FlattenObservation(Game(self.env))
        if self.family == "minigrid":
            from minigrid.wrappers import ImgObsWrapper  # This also registers the ids.

            view = wrappers.FlattenObservation(ImgObsWrapper(gymnasium.make(self.env)))
            return wrappers.DtypeObservation(view, np.float32)
        return WithoutInfo(gymnasium.make(self.env, max_episode_steps=self.time_limit))

    def suits(self, algo: str) -> bool:
        if self.algos:
            return algo in self.algos
        return _NEEDS_CONTINUOUS.get(algo, self.continuous) == self.continuous

    def budget(self, algo: str) -> int:
        return min(self.steps, _MOST_STEPS.get(algo, self.steps))

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes with the task, so that results from an earlier form of it are not used.

        Other libraries put a version in the id. Our own problems are told apart by their
        parameters and by what they do on fixed actions.
        """
        facts: list[Any] = [self.env, self.episodes, self.time_limit, self.continuous]
        facts += [*self.settings.items(), *self.env_options.items(), *self.curriculum.items()]
        if self.family in ("operations", "structured"):
            env = self.make().unwrapped
            facts += dataclasses.astuple(env)
            env.action_space.seed(0)
            env.reset(seed=0)
            for _ in range(100):
                observation, reward, ended, *_ = env.step(env.action_space.sample())
                facts += [f"{number:.4g}" for number in _numbers((observation, reward, ended))]
                if ended:
                    env.reset()
        return digest(facts)


_THRESHOLD = "Gymnasium's reward threshold"
_ZOO = "benchmark.md of DLR-RM/rl-baselines3-zoo"
_GYMNAX = "the README of gymnax 0.0.9"
_PRESET = "a tuned preset in docs/scores.md"
_CEILING = "the most that an episode can pay"

_classic = functools.partial(Task, "classic")
_box2d = functools.partial(Task, "box2d", episodes=50)
_mujoco = functools.partial(Task, "mujoco", episodes=20, continuous=True)
_tabular = functools.partial(Task, "tabular")
_gymnax = functools.partial(Task, "gymnax")
_minigrid = functools.partial(Task, "minigrid")
_operations = functools.partial(Task, "operations", time_limit=100)
_structured = functools.partial(Task, "structured", time_limit=100, has_baselines=False)

_TUNING = {
    "cartpole": _classic("CartPole-v1", 50_000, (500, _CEILING), episodes=50),
    "inventory": _operations("Inventory", 300_000, episodes=300),
    "double_pendulum": _mujoco("InvertedDoublePendulum-v5", 100_000, (9100, _THRESHOLD)),
    "frozenlake": _tabular("FrozenLake-v1", 100_000),
    "rare_loss": _operations("RareLoss", 100_000),
    "lunarlander": _box2d("LunarLander-v3", 150_000, (282.1, _PRESET)),
    "catch": _gymnax("Catch-bsuite", 30_000, (1, _CEILING), episodes=200),
    "doorkey": _minigrid("MiniGrid-DoorKey-5x5-v0", 80_000, (1, _CEILING)),
    "sensors": _operations("Sensors", 50_000, continuous=True),
    "reacher": _mujoco("Reacher-v5", 100_000, (-3.75, _THRESHOLD), episodes=100),
    "pendulum": _classic("Pendulum-v1", 100_000, (-132.7, _PRESET), continuous=True),
    "cliffwalking": _tabular("CliffWalking-v1", 100_000, time_limit=200),
    "queue": _operations("Admission", 50_000, time_limit=200),
    "hopper": _mujoco("Hopper-v5", 150_000, (3800, _THRESHOLD)),
    "breakout": _gymnax("Breakout-MinAtar", 150_000, (28, _GYMNAX)),
    "inventory_box": _operations("Inventory", 300_000, episodes=300, continuous=True),
    "taxi": _tabular("Taxi-v4", 200_000),
    "mountaincar": _classic("MountainCar-v0", 100_000, (-100.8, _ZOO)),
}
_HELD_OUT = {
    "acrobot": _classic("Acrobot-v1", 50_000, (-69.1, _ZOO)),
    "maintenance": _operations("Maintenance", 100_000, time_limit=200),
    "halfcheetah": _mujoco("HalfCheetah-v5", 150_000, (4800, _THRESHOLD)),
    "frozenlake8x8": _tabular("FrozenLake8x8-v1", 150_000),
    "lavagap": _minigrid("MiniGrid-LavaGapS5-v0", 80_000, (1, _CEILING)),
    "lunarlander_box": _box2d("LunarLanderContinuous-v3", 150_000, (278.0, _ZOO), continuous=True),
    "pricing": _operations("Pricing", 100_000),
    "space_invaders": _gymnax("SpaceInvaders-MinAtar", 100_000, (131, _GYMNAX)),
    "walker2d": _mujoco("Walker2d-v5", 150_000, (4717.8, _ZOO)),
}
_WITH_DICT_ACTIONS = ("ppo", "a2c", "trpo", "sac")
_WITHOUT_BASELINES = {
    "refill": _structured("Refill", 50_000, episodes=1000, algos=_WITH_DICT_ACTIONS),
    "refill_bins": _structured("RefillInBins", 50_000, episodes=1000, algos=_WITH_DICT_ACTIONS),
    # It trains on one to three jobs, and is scored on nine.
    "dispatch": _structured(
        "Dispatch",
        30_000,
        episodes=1000,
        env_options={"max_items": 9, "kwargs": {"fewest_jobs": 1, "most_jobs": 3}},
    ),
    "newsvendor": _structured(
        "Newsvendor", 50_000, episodes=1000, continuous=True, settings={"critic_only": ["demand"]}
    ),
    "stockouts": _structured(
        "Stockouts",
        1_000_000,
        episodes=500,
        algos=("ppo",),
        settings={"cost_limits": {"stockout": 5.0}},
    ),
    "gates": _structured("Gates", 50_000, curriculum={"gates": (1, 12)}),
}
TASKS = {
    **_TUNING,
    **{name: dataclasses.replace(task, held_out=True) for name, task in _HELD_OUT.items()},
    **_WITHOUT_BASELINES,
}
