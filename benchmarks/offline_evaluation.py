"""Whether estimates from one log rank five CartPole policies in their true order.

    python -m benchmarks.offline_evaluation

Each policy is linear, and they differ in how wrongly they weigh the pole's turning speed. The
log is the second one's, with a random action at three steps in ten.
"""

import gymnasium
import numpy as np

import tfrl
from apps import _program
from tfrl.runs.collecting import collect
from tfrl.training.evaluation import SCORING_SEED

_ENV, _GAMMA, _EPISODES, _LOGGED_STEPS = "CartPole-v1", 0.99, 500, 50_000
# The weights on the pole's turning speed, from the best policy to the worst.
_DAMPINGS = (0.3, 0.01, 0.005, 0.0, -0.05)


def linear_policy(damping: float) -> tfrl.BC:
    """Pushes right when the pole's angle, plus `damping` times its speed, is above zero."""
    agent = tfrl.BC(hidden_units=(), normalize_observations=False, gamma=_GAMMA)
    agent.build(_ENV)
    agent.actor.set_weights([np.outer([0, 0, 1, damping], [-1, 1]), np.zeros(2)])
    return agent


def true_return(agent: tfrl.Agent, horizon: int) -> float:
    """Discounted. Each step of CartPole pays 1, so an episode's length gives it."""
    envs = gymnasium.make_vec(_ENV, _EPISODES, "vector_entry_point")
    observations, playing, total = envs.reset(seed=SCORING_SEED)[0], np.ones(_EPISODES, bool), 0.0
    for time in range(horizon):
        total += _GAMMA**time * playing.mean()
        observations, _, terminated, truncated, _ = envs.step(agent.predict(observations))
        playing &= ~(terminated | truncated)
    return total


def main(_: list[str]) -> None:
    policies = [linear_policy(damping) for damping in _DAMPINGS]
    log = collect(policies[1].policy(), _ENV, _LOGGED_STEPS, noise=0.3, random_share=0, seed=0)
    methods = ("fitted_q", "weighted_importance_sampling", "doubly_robust")
    print(f"| Damping | True return | {' | '.join(methods)} | Verdict |\n|{' --- |' * 6}")
    for damping, agent in zip(_DAMPINGS, policies, strict=True):
        found = tfrl.estimate_return(agent, log)
        shown = "{value:.1f} ({low:.1f} to {high:.1f})"
        cells = [shown.format_map(found[name]) if name in found else "none" for name in methods]
        row = [str(damping), f"{true_return(agent, found.horizon):.1f}", *cells, found.verdict]
        print(f"| {' | '.join(row)} |", flush=True)
    print(f"\nThe log's own return is {found.logged.value:.1f}, over {found.episodes} episodes.")
    print(f"Every return is over its horizon, {found.horizon} steps.")


if __name__ == "__main__":
    _program.run(main)
