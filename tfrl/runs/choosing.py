"""Using a held-out log to stop training, and to choose between the agent and its rivals."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfrl.agent.agent import Agent
from tfrl.datasets.dataset import Dataset
from tfrl.dynamics.validation import LogValidation

# Training stops once this many validations in a row are clearly below the best. They must also
# span some updates, since a policy is often worse while its young critic is short-sighted.
_PATIENCE, _PATIENT_UPDATES = 4, 5000
# It also stops once the pooled action gap has fallen to this share of the held-out one.
_MEMORISED = 0.93
# A validation says little of a policy that spends more of its steps than this outside the log.
_MOST_STRAYED = 0.1
# A policy that improves on the log meets states that the log lacks. So it gets the benefit of the
# doubt there, unless they are more than this share of its steps.
MOST_FORGIVEN = 0.25

# What `LogValidation` gives, under both "val_" and "pooled_", as in a row of a run's metrics.
Scores = Mapping[str, float]


class ModelledReturn(NamedTuple):
    """A policy's return in one model. `error` is the standard error of that log's own luck."""

    cautious: float
    hopeful: float
    error: float
    strayed: float

    @classmethod
    def of(cls, scores: Scores, prefix: str, episodes: int) -> "ModelledReturn":
        names = "return", "hopeful_return", "return_std", "strayed"
        cautious, hopeful, deviation, strayed = (scores[prefix + name] for name in names)
        return cls(cautious, hopeful, deviation / math.sqrt(episodes), strayed)

    def clearly_beats(self, other: "ModelledReturn") -> bool:
        to_beat = other.hopeful if other.strayed <= MOST_FORGIVEN else other.cautious
        # Where all episodes earn the same there is no luck, and only rounding parts equal returns.
        margin = max(math.hypot(self.error, other.error), 1e-6 * abs(to_beat))
        return self.strayed <= _MOST_STRAYED and self.cautious > to_beat + margin


class Chooser(keras.callbacks.Callback):
    """Compares policies in a model of the `pooled` episodes, and logs each epoch's scores there.

    A model of the `validation` episodes alone ranks policies badly: its errors build up over an
    episode, and it misses rare losses. Those episodes show instead where the agent fits luck.
    Without `pooled` they are many enough to serve for both.
    """

    def __init__(self, agent: Agent, validation: Dataset, pooled: Dataset | None) -> None:
        super().__init__()
        gamma = float(agent.clock.current("gamma", tf.float64))
        # `fit` has its own model of these episodes, so a second is made only after it.
        self._make_validation = functools.partial(LogValidation, agent.spaces, validation, gamma)
        self._pooled = pooled and LogValidation(agent.spaces, pooled, gamma)
        parts = {"val_": validation, "pooled_": pooled or validation}
        self._episodes = {prefix: len(log.episode_lengths) for prefix, log in parts.items()}

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        validated = {name[4:]: value for name, value in logs.items() if name.startswith("val_")}
        logs.update(self._scores(self.model, validated))

    def reason_to_stop(self, rows: Sequence[Scores]) -> str | None:
        """From the rows of a run's metrics."""
        if _has_begun_to_memorise(rows):
            return "the agent had begun to learn the log's noise by heart"
        best = max(rows, key=lambda row: row["pooled_return"])
        recent = sum(row["steps"] > rows[-1]["steps"] - _PATIENT_UPDATES for row in rows)
        if all(self.is_clearly_better(best, row) for row in rows[-max(recent, _PATIENCE) :]):
            return "its last validations were clearly below its best"
        return None

    def choose(
        self, candidates: Mapping[str, Agent], rows: Sequence[Scores]
    ) -> tuple[str, dict[str, dict[str, float]]]:
        """The candidate "final", unless another is clearly better; and each one's scores."""
        validate = self._make_validation()
        scores = {
            k: self._scores(agent, validate(agent.policy())) for k, agent in candidates.items()
        }
        return self.winner(scores, rows), scores

    def winner(self, scores: Mapping[str, Scores], rows: Sequence[Scores]) -> str:
        chosen = "final"
        for name, rival in scores.items():
            holder = dict(scores[chosen])
            # Once it memorises, an agent's steps outside the log are no sign that it has improved.
            if name == "best" and _has_begun_to_memorise(rows):
                holder |= {f"{k}hopeful_return": holder[f"{k}return"] for k in self._episodes}
            if self.is_clearly_better(rival, holder):
                chosen = name
        return chosen

    def is_clearly_better(self, rival: Scores, holder: Scores) -> bool:
        (rival_val, rival_pooled), (holder_val, holder_pooled) = (
            [ModelledReturn.of(scores, *part) for part in self._episodes.items()]
            for scores in (rival, holder)
        )
        # The episodes that an agent learned from flatter it, if it has fitted their luck.
        is_exposed = holder_val.strayed <= _MOST_STRAYED and rival_val.clearly_beats(holder_val)
        return rival_pooled.clearly_beats(holder_pooled) or (
            is_exposed and rival_pooled.clearly_beats(holder_val)
        )

    def _scores(self, agent: Agent, validated: Scores) -> dict[str, float]:
        pooled = self._pooled(agent.policy()) if self._pooled else validated
        parts = {"val_": validated, "pooled_": pooled}
        return {prefix + k: value for prefix, part in parts.items() for k, value in part.items()}


def _has_begun_to_memorise(rows: Sequence[Scores]) -> bool:
    """Whether it draws nearer to the actions that it trains on, with no gain on held-out ones."""
    *earlier, last = rows
    if not earlier:
        return False
    # A few held-out episodes may be harder to imitate from the start.
    usual = min(rows[0]["pooled_action_gap"] / max(rows[0]["val_action_gap"], 1e-9), 1)
    imitates_better = last["val_action_gap"] <= min(row["val_action_gap"] for row in earlier)
    earns_more = last["val_strayed"] <= _MOST_STRAYED and all(
        last["val_return"] > row["val_return"] for row in earlier
    )
    is_nearer = last["pooled_action_gap"] < _MEMORISED * usual * last["val_action_gap"]
    return is_nearer and not (imitates_better or earns_more)


def describe(chosen: str, candidates: Mapping[str, Scores]) -> str:
    """What `choose` found, in sentences."""
    lines = []
    for prefix, where in (("pooled_", "training and validation"), ("val_", "validation")):
        listed = ", ".join(f"{k} {_range_of(each, prefix)}" for k, each in candidates.items())
        lines.append(f"Discounted returns in a model of the {where} episodes: {listed}.")
    if any(" to " in line for line in lines):
        lines.append("A range spans the worst and the best that steps outside them could bring.")
    if "unchecked" in candidates:
        lines.append(
            "IQL could not confirm its critics on this log, and so did little but clone. "
            "unchecked.keras follows them anyway."
        )
    why = "no other is clearly better" if chosen == "final" else "it is clearly better"
    return "\n".join([*lines, f"Kept {chosen}.keras, since {why}."])


def _range_of(scores: Scores, prefix: str) -> str:
    low, high = (f"{scores[prefix + name]:.4g}" for name in ("return", "hopeful_return"))
    return low if low == high else f"{low} to {high}"
