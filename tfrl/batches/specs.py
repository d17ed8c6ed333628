"""How an algorithm declares the batch that its `train_step` learns from."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated

from tfrl.errors import InputError
from tfrl.settings import Adjustable, Config, Option


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Spec:
    """`info` names the keys of the environment's info that a batch holds, as float32."""

    info: Sequence[str] = ()

    def __post_init__(self) -> None:
        keys = self.info if isinstance(self.info, list | tuple) else [self.info]
        if not all(isinstance(key, str) for key in keys):
            raise InputError(f'`info` takes keys of info, as in ("cost",), not {self.info!r}.')
        # Sorted as `tf.nest` sorts a dict's keys, so that both list the values in one order.
        object.__setattr__(self, "info", tuple(sorted(set(keys))))


@dataclasses.dataclass(frozen=True)
class RolloutSpec(_Spec):
    """An `Experience` of `steps` steps in each environment, made by the current weights.

    With `episodes` it is that many whole episodes, each cut off after `steps`, and padded.
    """

    steps: int
    episodes: int | None = None


@dataclasses.dataclass(frozen=True)
class TransitionSpec(_Spec):
    """`size` `Transitions`, from a replay or a dataset.

    Attributes:
        n_step: The most rewards that are summed in one row.
        priority_exponent: Above zero, rows are drawn in proportion to this power of their last
            error, which `train_step` returns as "errors".
        importance_exponent: How fully the rows' weights correct for that, from 0 to 1.
        hindsight_goals: How many rows get a new goal, for each row that keeps its own.
        lookaheads: Other numbers of steps than `n_step`, for each of which a row has a `Lookahead`.
    """

    size: int
    n_step: int = 1
    priority_exponent: float = 0.0
    importance_exponent: Adjustable = 0.5
    hindsight_goals: int = 0
    lookaheads: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True)
class SequenceSpec(_Spec):
    """`size` `Sequences` of `burn_in + length` steps, from a replay or a dataset."""

    size: int
    length: int
    burn_in: int = 0


ReplaySpec = TransitionSpec | SequenceSpec
BatchSpec = RolloutSpec | ReplaySpec


class ReplaySettings(Config):
    """How an agent that learns from transitions or sequences uses an environment."""

    num_envs: Annotated[int, Option("Environments stepped side by side.", at_least=1)] = 1
    rollout_steps: Annotated[
        int, Option("Steps of each environment between rounds of updates.", at_least=1)
    ] = 1
    replay_capacity: Annotated[int, Option("Steps that the replay holds.", at_least=1)] = 1_000_000
    warmup_steps: Annotated[int, Option("Steps stored before the first update.", at_least=0)] = 1000
    updates_per_step: Annotated[float, Option("Updates for each environment step.", above=0)] = 1.0
    dataset_share: Annotated[
        float,
        Option(
            "The share of each batch that comes from `fill_replay`'s log.", at_least=0, at_most=1
        ),
    ] = 0.0
