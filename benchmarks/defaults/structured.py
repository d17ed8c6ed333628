"""Problems that the baselines cannot be told. Each has a `rule`, which is its best known policy."""

import dataclasses
import statistics
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Sequence

from benchmarks.defaults.operations import Inventory, unbounded

Step = tuple[Any, float, bool, bool, dict]


@dataclasses.dataclass(eq=False)
class Dispatch(gymnasium.Env):
    """One decision. Jobs wait in several districts, and a van earns the best fee where it goes."""

    fewest_jobs: int = 9
    most_jobs: int = 9
    districts: int = 3

    def __post_init__(self) -> None:
        job = Dict(district=Discrete(self.districts), fee=Box(0, 100, ()))
        self.observation_space, self.action_space = Sequence(job), Discrete(self.districts)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        count = self.np_random.integers(self.fewest_jobs, self.most_jobs + 1)
        districts = self.np_random.integers(self.districts, size=count)
        fees = self.np_random.uniform(0, 100, count).astype(np.float32)
        pairs = zip(districts, fees, strict=True)
        self._jobs = tuple({"district": district, "fee": fee} for district, fee in pairs)
        return self._jobs, {}

    def step(self, district: int) -> Step:
        fees = [job["fee"] for job in self._jobs if job["district"] == district]
        return (), float(max(fees, default=0)), True, False, {}

    def rule(self, observations: list[tuple[dict, ...]]) -> np.ndarray:
        best = [max(jobs, key=lambda job: job["fee"], default=None) for jobs in observations]
        return np.array([job["district"] if job else 0 for job in best])


@dataclasses.dataclass(eq=False)
class Refill(gymnasium.Env):
    """One decision: which of three pumps tops up a tank, and with how much.

    It costs the pump's fee, and 1 for each litre too many or too few. One pump is busy, which the
    observation's mask shows, and would deliver nothing.
    """

    litres: float = 100.0
    highest_fee: float = 30.0

    def __post_init__(self) -> None:
        free = Dict(pump=MultiBinary(3))
        self.observation_space = Dict(missing=unbounded(1), fees=unbounded(3), action_mask=free)
        self.action_space = Dict(pump=Discrete(3), amount=Box(0, self.litres, (1,)))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._seen: dict[str, Any] = {
            "missing": self.np_random.uniform(0, self.litres, 1).astype(np.float32),
            "fees": self.np_random.uniform(0, self.highest_fee, 3).astype(np.float32),
            "action_mask": {"pump": self.np_random.permutation(np.array([1, 1, 0], np.int8))},
        }
        return self._seen, {}

    def step(self, action: dict[str, Any]) -> Step:
        seen, pump = self._seen, action["pump"]
        delivered = action["amount"] * seen["action_mask"]["pump"][pump]
        cost = seen["fees"][pump] + np.abs(seen["missing"] - delivered)
        return seen, -cost.item(), True, False, {}

    def rule(self, observations: dict[str, Any]) -> dict[str, np.ndarray]:
        fees = np.where(observations["action_mask"]["pump"], observations["fees"], np.inf)
        return {"pump": fees.argmin(axis=1), "amount": observations["missing"]}


@dataclasses.dataclass(eq=False)
class RefillInBins(Refill):
    """The same, with the amount cut into equal bins. Choosing one delivers its middle."""

    bins: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        self.action_space = Dict(pump=Discrete(3), amount=Discrete(self.bins))

    def step(self, action: dict[str, Any]) -> Step:
        return super().step(action | {"amount": (action["amount"] + 0.5) * self.litres / self.bins})

    def rule(self, observations: dict[str, Any]) -> dict[str, np.ndarray]:
        nearest = observations["missing"][:, 0] * self.bins // self.litres
        return super().rule(observations) | {"amount": nearest.astype(int)}


@dataclasses.dataclass(eq=False)
class Newsvendor(gymnasium.Env):
    """One decision: how much to stock, on a forecast. The simulator also shows the true demand.

    A policy that read the demand would beat the `rule`, and could not be used.
    """

    price: float = 4.0
    cost: float = 1.0
    forecast_error: float = 10.0

    def __post_init__(self) -> None:
        self.observation_space = Dict(forecast=unbounded(1), demand=unbounded(1))
        self.action_space = Box(0, 200, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        forecast = self.np_random.uniform(50, 150, 1)
        demand = self.np_random.normal(forecast, self.forecast_error)
        self._day = {"forecast": forecast.astype(np.float32), "demand": demand.astype(np.float32)}
        return self._day, {}

    def step(self, stock: np.ndarray) -> Step:
        profit = self.price * np.minimum(stock, self._day["demand"]) - self.cost * stock
        return self._day, profit.item(), True, False, {}

    def rule(self, observations: dict[str, np.ndarray]) -> np.ndarray:
        """The quantile of demand at which one more unit gains as much as it risks."""
        margin = 1 - self.cost / self.price
        spare = statistics.NormalDist(0, self.forecast_error).inv_cdf(margin)
        return observations["forecast"] + spare


class Stockouts(Inventory):
    """Reports each step on which some demand found no stock."""

    def info(self, left: int) -> dict:
        return {"stockout": float(left < 0)}

    def rule(self, observations: np.ndarray, level: int = 116, cap: int = 24) -> np.ndarray:
        """The cheapest capped rule that runs out on at most five steps in a hundred."""
        return super().rule(observations, level, cap)


@dataclasses.dataclass(eq=False)
class Gates(gymnasium.Env):
    """A row of gates, each of which opens to the key after its colour. A wrong key ends the walk.

    Only passing the last one pays, which random keys do once in 4 ** `gates` tries.
    """

    gates: float = 12
    colours: int = 4

    def __post_init__(self) -> None:
        self.observation_space = self.action_space = Discrete(self.colours)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._passed, self._colour = 0, self.np_random.integers(self.colours)
        return self._colour, {}

    def step(self, key: int) -> Step:
        opens = bool(key == self.rule(self._colour))
        self._passed, self._colour = self._passed + opens, self.np_random.integers(self.colours)
        is_through = opens and self._passed >= self.gates
        return self._colour, float(is_through), is_through or not opens, False, {}

    def rule(self, colours: np.ndarray) -> np.ndarray:
        return (colours + 1) % self.colours
