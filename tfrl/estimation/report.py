"""What an estimate found: as a mapping, as JSON and in words."""

import dataclasses
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

from tfrl.estimation import picture
from tfrl.estimation.intervals import Interval

METHODS = FITTED_Q, WEIGHTED, DOUBLY_ROBUST = (
    "fitted_q",
    "weighted_importance_sampling",
    "doubly_robust",
)
TITLES = {
    FITTED_Q: "Fitted Q",
    WEIGHTED: "Weighted importance sampling",
    DOUBLY_ROBUST: "Doubly robust",
}
CAVEAT = (
    "Every estimate assumes that the observations hold all that the logged actions and the rewards "
    "depended on."
)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Estimates(Mapping[str, Interval]):
    """Maps each method that the log supports to the policy's discounted return.

    Attributes:
        refused: Why each other method is missing.
        logged: The log's own return, with the same discount and horizon.
        method: The one that the verdict rests on, if any.
        difference: The policy's return minus the log's, by that method.
        verdict: "better than the log", "worse than the log" or "cannot tell".
        reason: Why, with what a "better" could have missed, or what would help to tell.
        episodes, skipped_episodes: How many were used, and how many the agent had learned from.
        effective_sample_size: How many episodes the importance weights are worth, if there are any.
        action_gap: The share of discrete actions that differ from the logged ones, or the mean gap
            as a share of the action range.
        unsupported_share: Of the steps that the policy would take, those outside the log.
        strays: That share along an episode, as lists of "steps" and "shares".
    """

    methods: dict[str, Interval]
    refused: dict[str, str]
    logged: Interval
    method: str | None
    difference: Interval | None
    verdict: str
    reason: str
    gamma: float
    horizon: int
    episodes: int
    skipped_episodes: int
    reward_range: tuple[float, float]
    effective_sample_size: float | None
    action_gap: float
    unsupported_share: float | None
    strays: dict[str, list[float]]

    def __getitem__(self, method: str) -> Interval:
        if method in self.refused:
            raise KeyError(f"There is no {method} estimate. {self.refused[method]}")
        return self.methods[method]

    def __iter__(self) -> Iterator[str]:
        return iter(self.methods)

    def __len__(self) -> int:
        return len(self.methods)

    def __repr__(self) -> str:
        return describe(self.to_dict())

    def to_dict(self) -> dict[str, Any]:
        """Values that JSON can hold."""
        value = self[self.method].value if self.method else None
        returns = {"policy_return": value, "logged_return": self.logged.value}
        return json.loads(json.dumps({**returns, **vars(self), "caveat": CAVEAT}, default=float))

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the estimates beside the log's return, and how far the policy strays."""
        picture.draw(self.to_dict(), TITLES, path)


def describe(found: Mapping[str, Any]) -> str:
    """`found` is from `Estimates.to_dict`, or from the result of a run that had no intervals."""
    title = f"Estimated discounted return (gamma {found['gamma']:g}"
    if "methods" not in found:
        return (
            f"{title}): {found['policy_return']:.4g}; the log's own: {found['logged_return']:.4g}"
        )
    rows = {"The log's own": in_words(found["logged"])}
    for name, label in TITLES.items():
        given = found["methods"].get(name)
        why = found["refused"].get(name)
        rows[label] = in_words(given) if given else "none" + f". {why}" * (why != found["reason"])
    length = f"up to {found['horizon']:,} steps" if found["horizon"] > 1 else "one step"
    lines = [
        f"{title}, {length}), from {found['episodes']:,} episodes, with 95% intervals:",
        *(f"  {label + ':':<30}{text}" for label, text in rows.items()),
        f"Gap between the policy's actions and the log's: {found['action_gap']:.1%}",
    ]
    if (strayed := found["unsupported_share"]) is not None:
        lines.append(f"The policy's steps outside the log: {strayed:.1%}")
    if skipped := found.get("skipped_episodes"):
        lines.append(f"Left out, since the agent has learned from them: {skipped:,} episodes")
    if (effective := found["effective_sample_size"]) is not None:
        lines.append(f"Effective sample size: {effective:,.1f} episodes")
    return "\n".join([*lines, CAVEAT, f"Verdict: {found['verdict']}. {found['reason']}"])


def in_words(interval: Mapping[str, float]) -> str:
    return "{value:.4g} ({low:.4g} to {high:.4g})".format_map(interval)
