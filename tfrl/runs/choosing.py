"""Using a held-out log to stop training, and to choose between the agent and cloning."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfrl.agent.agent import Agent
from tfrl.algorithms.bc import BC
from tfrl.datasets.dataset import Dataset
from tfrl.dynamics.validation import LogValidation

# Training stops once this many validations in a row are clearly below the best. They must also
# span some updates, since a policy is often worse while its young critic is short-sighted.
_PATIENCE, _PATIENT_UPDATES = 4, 5000
# A validation says little of a policy that spends more of its steps than this outside the log.
_MOST_STRAYED = 0.1
# A policy that improves on the log meets states that its few held-out episodes lack. So it gets the
# benefit of the doubt there, unless they are more than this share of its steps.
_MOST_FORGIVEN = 0.25
_MOST_CLONING_UPDATES = 20_000

Scores = Mapping[str, float]


def is_clearly_better(first: Scores, second: Scores, episodes: int) -> bool:
    """By more than the validation log's own luck, which is about one standard error."""
    error = math.hypot(first["return_std"], second["return_std"]) / math.sqrt(episodes)
    to_beat = second["hopeful_return" if second["strayed"] <= _MOST_FORGIVEN else "return"]
    return first["strayed"] <= _MOST_STRAYED and first["return"] > to_beat + error


def has_passed_its_best(rows: Sequence[Mapping[str, float]], episodes: int) -> bool:
    """From the rows of a run's metrics."""
    scores = [{k[4:]: value for k, value in row.items() if k.startswith("val_")} for row in rows]
    best = max(scores, key=lambda each: each["return"])
    recent = sum(row["steps"] > rows[-1]["steps"] - _PATIENT_UPDATES for row in rows)
    latest = scores[-max(recent, _PATIENCE) :]
    return all(is_clearly_better(best, each, episodes) for each in latest)


def choose(
    candidates: Mapping[str, Agent], validation: Dataset
) -> tuple[str, dict[str, dict[str, Any]]]:
    """The first candidate, unless a later one is clearly better; and each one's scores."""
    chosen, first = next(iter(candidates.items()))
    gamma, scores = float(first.clock.current("gamma", tf.float64)), {}
    validate, episodes = (
        LogValidation(first.spaces, validation, gamma),
        len(validation.episode_lengths),
    )
    for name, agent in candidates.items():
        scores[name] = validate(agent.policy())
        if is_clearly_better(scores[name], scores[chosen], episodes):
            chosen = name
    return chosen, scores


def clone(agent: Agent, log: Dataset, updates: int) -> Agent:
    """Cloning in the agent's own spaces, so that either can be served in the other's place."""
    names = "seed", "gamma", "hidden_units", "critic_only", "least_label_count"
    cloner = BC(**{name: getattr(agent.config, name) for name in names})
    cloner.build(agent.spaces)
    cloner.compile(jit_compile="auto" if agent.jit_compile else False)
    cloner.fit(log, steps=min(updates, _MOST_CLONING_UPDATES), verbose=0)
    cloner.task = agent.task
    # It is chosen by comparison with the agent, so it owes something to the same episodes.
    cloner.trainer.seen = agent.trainer.seen
    return cloner


def describe(chosen: str, candidates: Mapping[str, Scores]) -> str:
    """What `choose` found, in sentences."""
    listed = ", ".join(f"{name} {_range_of(scores)}" for name, scores in candidates.items())
    lines = [f"Discounted returns on the validation episodes: {listed}."]
    if " to " in listed:
        lines.append("A range spans the worst and the best that steps outside them could bring.")
    first = next(iter(candidates))
    why = "no other is clearly better" if chosen == first else "it is clearly better"
    return "\n".join([*lines, f"Kept {chosen}.keras, since {why}."])


def _range_of(scores: Scores) -> str:
    low, high = (f"{scores[name]:.4g}" for name in ("return", "hopeful_return"))
    return low if low == high else f"{low} to {high}"
