"""Scoring a policy on a held-out log, quickly enough to do after every epoch."""

import numpy as np

from tfrl.datasets.dataset import Dataset
from tfrl.datasets.matching import conform
from tfrl.dynamics.model import LogModel, action_gap, actions_of, spaces_to_judge_in
from tfrl.serving.signatures import Policy
from tfrl.spaces.spaces import Spaces

_MOST_COMPARED_ROWS = 20_000


class LogValidation:
    """Gives "action_gap", and if the log allows it "return", "return_std" and "strayed".

    The return is discounted, and cautious: a step outside the log gets the log's lowest reward. In
    "hopeful_return" it gets the highest. If episodes can end early, that range includes zero.
    """

    def __init__(self, spaces: Spaces, dataset: Dataset, gamma: float) -> None:
        spaces = spaces_to_judge_in(spaces, dataset)
        self._model = LogModel(spaces, conform(dataset, spaces), gamma)
        self.has_return = dataset.has_rewards and not self._model.obstacle
        self._rows = np.random.default_rng(0).permutation(len(dataset))[:_MOST_COMPARED_ROWS]
        can_end_early = dataset.terminated.any() and dataset.episode_lengths.max() > 1
        possible = np.append(self._model.steps.reward, [0.0] if can_end_early else [])
        self._lowest, self._highest = possible.min(), possible.max()

    def __call__(self, policy: Policy) -> dict[str, float]:
        model, steps, rows = self._model, self._model.steps, self._rows
        seen = {name: leaf[rows] for name, leaf in steps.observation.items()}
        chosen = actions_of(policy, model.spaces, seen, rows)
        scores = {"action_gap": action_gap(model.spaces, chosen, steps.action[rows])}
        if not self.has_return:
            return scores
        visits = model.play(policy)
        rewards = np.where(visits.strays, self._lowest, visits.rewards)
        returns = np.bincount(visits.episodes, rewards * model.episodes.gamma**visits.ages)
        mean, deviation = float(returns.mean()), float(returns.std())
        hopeful = visits.weights @ np.where(visits.strays, self._highest, visits.rewards)
        return {
            "return": mean,
            "return_std": deviation,
            "hopeful_return": float(hopeful),
            "strayed": visits.strayed_share,
            **scores,
        }
