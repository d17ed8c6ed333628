"""Operations problems whose best policy is known.

A problem either lists its outcomes, so that dynamic programming solves it, or has a `rule`.
"""

import dataclasses
import functools
import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

Outcome = tuple[float, int, float, bool]  # Probability, next state, reward, and termination.
Step = tuple[np.ndarray, float, bool, bool, dict]


def unbounded(size: int) -> Box:
    return Box(-np.inf, np.inf, (size,), np.float32)


class FiniteProblem(gymnasium.Env):
    """Draws each step from `P[state][action]`, the table that Gymnasium's tabular tasks have."""

    def __init__(self, states: int, actions: int, starts: list[int]) -> None:
        self.observation_space = unbounded(len(self.observe(0)))
        self.action_space = Discrete(actions)
        self.P = [[self.outcomes(s, a) for a in range(actions)] for s in range(states)]
        self.initial_state_distrib = np.bincount(starts, minlength=states) / len(starts)
        self._starts = starts

    def outcomes(self, state: int, action: int) -> list[Outcome]:
        raise NotImplementedError

    def observe(self, state: int) -> np.ndarray:
        return np.array([state], np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._state = self._starts[self.np_random.integers(len(self._starts))]
        return self.observe(self._state), {}

    def step(self, action: int) -> Step:
        draw = self.np_random.random()
        for outcome in self.P[self._state][action]:
            if (draw := draw - outcome[0]) < 0:
                break
        _, self._state, reward, terminated = outcome
        return self.observe(self._state), reward, terminated, False, {}


@dataclasses.dataclass(eq=False)
class RareLoss(FiniteProblem):
    """One decision. Declining a deal pays 0.5. A sound deal pays 2, and a risky one 1 or `-loss`.

    Without the sound deals, a constant action would be the best policy.
    """

    loss: float = 2000.0
    chance: float = 0.001

    def __post_init__(self) -> None:
        super().__init__(states=2, actions=2, starts=[0, 1])

    def outcomes(self, risky: int, accept: int) -> list[Outcome]:
        if accept and risky:
            return [(1 - self.chance, risky, 1.0, True), (self.chance, risky, -self.loss, True)]
        return [(1.0, risky, 2.0 if accept else 0.5, True)]


@dataclasses.dataclass(eq=False)
class Admission(FiniteProblem):
    """At each step a job offers one of `fees` to join a queue, in which every waiting job costs."""

    fees: tuple[float, ...] = (1.0, 2.0, 4.0, 8.0)
    places: int = 10
    service_chance: float = 0.5
    waiting_cost: float = 0.3

    def __post_init__(self) -> None:
        kinds = len(self.fees)
        super().__init__(states=(self.places + 1) * kinds, actions=2, starts=list(range(kinds)))

    def observe(self, state: int) -> np.ndarray:
        waiting, kind = divmod(state, len(self.fees))
        return np.array([waiting, self.fees[kind]], np.float32)

    def outcomes(self, state: int, admit: int) -> list[Outcome]:
        kinds = len(self.fees)
        waiting, kind = divmod(state, kinds)
        joins = int(admit and waiting < self.places)
        waiting += joins
        reward = joins * self.fees[kind] - self.waiting_cost * waiting
        services = [(self.service_chance, max(waiting - 1, 0)), (1 - self.service_chance, waiting)]
        return [
            (chance / kinds, left * kinds + next_kind, reward, False)
            for chance, left in services
            for next_kind in range(kinds)
        ]


@dataclasses.dataclass(eq=False)
class Maintenance(FiniteProblem):
    """A running machine earns 10 and wears. Action 1 renews it, and so does a costly breakdown."""

    levels: int = 10
    wear_chance: float = 0.3
    worst_breakdown_chance: float = 0.05
    service_cost: float = 40.0
    breakdown_cost: float = 1000.0

    def __post_init__(self) -> None:
        super().__init__(states=self.levels, actions=2, starts=[0])

    def outcomes(self, wear: int, service: int) -> list[Outcome]:
        if service:
            return [(1.0, 0, -self.service_cost, False)]
        breaks = self.worst_breakdown_chance * (wear / (self.levels - 1)) ** 3
        return [
            (breaks, 0, -self.breakdown_cost, False),
            ((1 - breaks) * self.wear_chance, min(wear + 1, self.levels - 1), 10.0, False),
            ((1 - breaks) * (1 - self.wear_chance), wear, 10.0, False),
        ]


@dataclasses.dataclass(eq=False)
class Pricing(FiniteProblem):
    """Sells seats to one customer a day. Later ones pay more, and the time left is in seconds."""

    seats: int = 15
    days: int = 40
    prices: tuple[float, ...] = (50.0, 100.0, 150.0, 200.0, 300.0, 400.0, 600.0)
    mean_budgets: tuple[float, float] = (400.0, 30.0)  # On the last day, and on the first.

    def __post_init__(self) -> None:
        states = (self.days + 1) * (self.seats + 1)
        super().__init__(states, actions=len(self.prices), starts=[states - 1])

    def observe(self, state: int) -> np.ndarray:
        days, seats = divmod(state, self.seats + 1)
        return np.array([days * 86_400, seats / self.seats], np.float32)

    def outcomes(self, state: int, action: int) -> list[Outcome]:
        days, seats = divmod(state, self.seats + 1)
        if not (days and seats):
            return [(1.0, state, 0.0, True)]
        price, tomorrow = self.prices[action], state - (self.seats + 1)
        buys = math.exp(-price / np.interp(days, (1, self.days), self.mean_budgets))
        return [(buys, tomorrow - 1, price, 1 in (days, seats)), (1 - buys, tomorrow, 0, days == 1)]


@dataclasses.dataclass(eq=False)
class Inventory(gymnasium.Env):
    """Orders arrive after a lead time, and demand that finds no stock is lost.

    The observation is the stock on hand, and then the orders on their way, oldest first.
    Each starts at the mean demand.
    """

    continuous: bool = False
    lead_time: int = 4
    mean_demand: int = 20
    largest_order: int = 60
    holding_cost: float = 100.0
    lost_sale_cost: float = 900.0

    def __post_init__(self) -> None:
        self.observation_space = Box(0, np.inf, (self.lead_time,), np.float32)
        most = self.largest_order
        self.action_space = Box(0, most, (1,)) if self.continuous else Discrete(most + 1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._stock = [self.mean_demand] * self.lead_time
        return np.array(self._stock, np.float32), {}

    def step(self, action: Any) -> Step:
        on_hand, *coming = *self._stock, round(np.asarray(action).item())
        left = on_hand - self.np_random.poisson(self.mean_demand)
        cost = self.holding_cost * max(left, 0) + self.lost_sale_cost * max(-left, 0)
        self._stock = [max(left, 0) + coming[0], *coming[1:]]
        return np.array(self._stock, np.float32), -cost, False, False, self.info(left)

    def info(self, left: int) -> dict:
        """From the stock that is left after a step's demand, which is negative if it ran out."""
        return {}

    def rule(self, observations: np.ndarray, level: int = 108, cap: int = 21) -> np.ndarray:
        """A capped base-stock rule: order up to `level`, but at most `cap` at a time."""
        return np.clip(level - observations.sum(axis=1), 0, cap)


@dataclasses.dataclass(eq=False)
class Sensors(gymnasium.Env):
    """A valve moves a flow, which moves a pressure. Straying and moving cost their squares.

    The readings are the pressure in pascals, the flow in cubic metres a second, a large one that
    is only noise, and one that is stuck.
    """

    dynamics: tuple[tuple[float, float], ...] = ((0.9, 0.3), (0.0, 0.8))
    valve: tuple[float, float] = (0.0, 0.3)
    effort_cost: float = 0.1
    offsets: tuple[float, ...] = (101_325.0, 0.002, 5e6, 230.0)
    scales: tuple[float, ...] = (500.0, 1e-4, 1e6, 0.0)

    def __post_init__(self) -> None:
        self.observation_space, self.action_space = unbounded(4), Box(-1, 1, (1,))

    def _observe(self) -> np.ndarray:
        signals = np.append(self._state, self.np_random.normal(size=2))
        return (self.offsets + signals * self.scales).astype(np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._state = self.np_random.normal(0, 0.3, 2)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> Step:
        push, noise = float(action[0]), self.np_random.normal(0, 0.1, 2)
        cost = self._state[0] ** 2 + self.effort_cost * push**2
        self._state = np.dot(self.dynamics, self._state) + np.multiply(self.valve, push) + noise
        return self._observe(), -cost, False, False, {}

    @functools.cached_property
    def gain(self) -> np.ndarray:
        """The linear-quadratic regulator's, by iterating the Riccati equation."""
        a, b, value = np.array(self.dynamics), np.array(self.valve), np.zeros((2, 2))
        for _ in range(200):
            gain = b @ value @ a / (self.effort_cost + b @ value @ b)
            value = np.diag([1.0, 0.0]) + a.T @ value @ (a - np.outer(b, gain))
        return gain

    def rule(self, observations: np.ndarray) -> np.ndarray:
        states = (observations[:, :2] - self.offsets[:2]) / self.scales[:2]
        return np.clip(-states @ self.gain, -1, 1)[:, None]
