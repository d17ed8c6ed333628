"""Estimates of a policy's return from a log, on tasks whose value is known exactly."""

import dataclasses
import functools
import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from scipy import stats

import tfrl
from tests.toys import small
from tfrl.dynamics.episodes import Episodes
from tfrl.estimation import importance
from tfrl.estimation.intervals import Sample
from tfrl.estimation.report import describe

METHODS = ["fitted_q", "weighted_importance_sampling", "doubly_robust"]
# A chain of three states. Action 1 mostly moves up, and action 0 mostly down. Either may end it.
GAMMA, HORIZON, ENDING = 0.9, 4, 0.1
REWARDS = np.array([[0.2, 0.0], [0.3, 0.5], [1.0, 2.0]])
UP = np.array([0.2, 0.8])


def true_return(chances, gamma=GAMMA):
    """Of the policy that takes each action with these chances, by dynamic programming."""
    values = np.zeros(3)
    for _ in range(HORIZON):
        following = np.outer(values[[1, 2, 2]], UP) + np.outer(values[[0, 0, 1]], 1 - UP)
        values = (REWARDS + gamma * (1 - ENDING) * following) @ chances
    return values[0]


def chain_log(seed, episodes=300, chance=0.6):
    """By a logger that takes action 1 with this chance."""
    random, states, going, steps = np.random.default_rng(seed), np.zeros(episodes, int), True, []
    for age in range(HORIZON):
        actions = (random.random(episodes) < chance).astype(int)
        reached = np.clip(states + np.where(random.random(episodes) < UP[actions], 1, -1), 0, 2)
        rewards = REWARDS[states, actions] + random.normal(0, 0.3, episodes)
        ended, last = random.random(episodes) < ENDING, np.full(episodes, age == HORIZON - 1)
        steps.append([going | np.zeros_like(last), states, actions, rewards, reached, ended, last])
        states, going = reached, going & ~ended
    real, *columns = (np.stack(column, axis=1) for column in zip(*steps, strict=True))
    names = ["observations", "actions", "rewards", "next_observations", "terminated", "truncated"]
    fields = {name: column[real] for name, column in zip(names, columns, strict=True)}
    return tfrl.Dataset(
        **fields,
        action_probabilities=np.where(fields["actions"], chance, 1 - chance),
        observation_space=Discrete(3),
        action_space=Discrete(2),
    )


@functools.cache
def chain_policy(chance):
    agent = small("bc", gamma=GAMMA)
    agent.build((Discrete(3), Discrete(2)))
    top = agent.actor.tower.top
    top.set_weights([0 * top.kernel, np.log([1 - chance, chance])])
    return agent


def holds(interval, truth):
    return interval.low <= truth <= interval.high


def test_each_interval_holds_the_truth_for_90_of_100_logs_and_is_not_wide():
    truth = true_return([0, 1])
    found = [tfrl.estimate_return(chain_policy(0.9), chain_log(seed)) for seed in range(100)]
    for method in METHODS:
        assert sum(holds(each[method], truth) for each in found) >= 90, method
        assert np.mean([each[method].value for each in found]) == pytest.approx(truth, abs=0.06)
        assert np.median([each[method].high - each[method].low for each in found]) < 0.65 * truth
    assert sum(holds(each.logged, true_return([0.4, 0.6])) for each in found) >= 90
    assert sum(each.verdict == "better than the log" for each in found) >= 90


@pytest.mark.quick
@pytest.mark.parametrize(
    ("chance", "verdict"),
    [(0.8, "better than the log"), (0.6, "cannot tell"), (0.3, "worse than the log")],
)
def test_a_sampled_policy_gets_its_own_value_and_verdict(chance, verdict):
    found = tfrl.estimate_return(chain_policy(chance), chain_log(0, 4000), gamma=1, sample=True)
    truth = true_return([1 - chance, chance], gamma=1)
    assert [found[method].value for method in METHODS] == pytest.approx([truth] * 3, abs=0.12)
    assert found.verdict == verdict
    assert str(found).splitlines()[-1].startswith(f"Verdict: {verdict}.")
    assert describe(json.loads(json.dumps(found.to_dict()))) == str(found)
    assert (found.effective_sample_size == pytest.approx(4000)) == (chance == 0.6)


@pytest.mark.quick
def test_the_two_weighted_estimates_on_literal_numbers(monkeypatch):
    monkeypatch.setattr(importance, "FEWEST_EFFECTIVE_EPISODES", 1)
    ends = dataclasses.replace(counting_log([2, 1]), terminated=[0, 0, 1])
    episodes, rewards, ratios = Episodes(ends, 0.5), np.array([1, 2, 4]), np.array([1.5, 0.8, 0.5])
    weighting = importance.weigh(episodes, np.log(ratios), rewards)
    # The second episode keeps its weight of 0.5 after it has ended.
    assert weighting.weighted_returns.mean() == pytest.approx(
        (1.5 + 0.5 * 4) / 2 + 0.5 * 1.2 * 2 / 1.7
    )
    assert weighting.effective_episodes == pytest.approx(1.7**2 / (1.2**2 + 0.5**2))
    q, v = np.array([3, 1, 2]), np.array([5, 7, 6])
    expected = [5 + 1.5 * (1 + 0.5 * (7 + 0.8 * (2 - 1)) - 3), 6 + 0.5 * (4 - 2)]
    assert importance.doubly_robust(episodes, weighting, rewards, q, v) == pytest.approx(expected)


def counting_log(lengths):
    """Every step pays 1 in the same state, and every episode is cut off."""
    rows = np.zeros(sum(lengths), int)
    return tfrl.Dataset(
        observations=rows,
        actions=rows + 1,
        rewards=rows + 1,
        next_observations=rows,
        terminated=rows,
        truncated=np.isin(np.arange(len(rows)) + 1, np.cumsum(lengths)),
        observation_space=Discrete(3),
        action_space=Discrete(2),
    )


def test_the_estimate_stops_where_the_logs_episodes_were_cut_off():
    found = tfrl.estimate_return(chain_policy(0.9), counting_log([10] * 9 + [5]), gamma=1)
    assert (found["fitted_q"].value, found.logged["value"]) == pytest.approx((9.5, 9.5))
    assert (list(found), found.verdict) == (["fitted_q"], "cannot tell")
    with pytest.raises(KeyError, match="probabilities"):
        found["doubly_robust"]


def test_one_long_episode_gets_no_estimate():
    found = tfrl.estimate_return(chain_policy(0.9), counting_log([5000]))
    assert list(found.logged.values()) == pytest.approx([10, 0, 10], abs=1e-3)
    assert (list(found), found.verdict, "5 episodes" in found.reason) == ([], "cannot tell", True)


def test_a_policy_whose_actions_were_never_logged_gets_no_estimate(tmp_path):
    found = tfrl.estimate_return(chain_policy(0.9), chain_log(0, chance=0))
    assert (list(found), found.verdict) == ([], "cannot tell")
    assert (found.unsupported_share, found.effective_sample_size) == (1, 0)
    assert "a choice that the log lacks" in found.reason
    assert found.to_dict()["policy_return"] is None
    found.plot(tmp_path / "estimate.png")
    assert (tmp_path / "estimate.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(tfrl.InputError, match="no name for a picture"):
        found.plot(tmp_path / "estimate.txt")


@pytest.mark.quick
@pytest.mark.parametrize("clicks", [0, 1, 7])
def test_the_interval_of_a_rate_is_clopper_and_pearsons(clicks):
    values = 1.0 * (np.arange(200) < clicks)
    found = Sample(values, np.array([values.mean(), 1 - values.mean()]), 200).interval()
    exact = stats.binomtest(clicks, 200).proportion_ci()
    assert (found.low, found.high) == pytest.approx((exact.low, exact.high), abs=0.002)


def test_a_terminated_episode_takes_a_horizon_from_the_cuts_that_could_still_come():
    random = np.random.default_rng(0)
    cuts, lives = random.choice([10, 100], 20_000), random.geometric(0.03, 20_000)
    log = counting_log(lengths := np.minimum(cuts, lives))
    log = dataclasses.replace(log, terminated=log.truncated & np.repeat(lives <= cuts, lengths))
    episodes = Episodes(log, 1.0)
    horizons = episodes.remaining[episodes.firsts]
    assert set(horizons) == {10, 100}
    assert np.mean(horizons == 10) == pytest.approx(0.5, abs=0.015)
    assert (horizons >= lengths).all()


def test_probabilities_that_cannot_be_right_are_not_used():
    log = chain_log(0, 2000)
    log = dataclasses.replace(log, action_probabilities=np.ones(len(log)))
    found = tfrl.estimate_return(chain_policy(0.9), log)
    assert list(found) == ["fitted_q"]
    assert holds(found["fitted_q"], true_return([0, 1]))


@pytest.mark.quick
def test_the_network_finds_a_known_value_for_continuous_actions():
    # Five steps, each paying the state. The next state is the action, which the policy makes 0.8.
    random = np.random.default_rng(0)
    path = random.uniform(0, 1, (300, 6))
    seen, reached = path[:, :-1].reshape(-1, 1), path[:, 1:].reshape(-1, 1)
    log = tfrl.Dataset(
        observations=seen,
        actions=reached,
        rewards=seen[:, 0],
        next_observations=reached,
        terminated=np.zeros(1500),
        truncated=np.arange(1500) % 5 == 4,
        action_probabilities=np.ones(1500),
        observation_space=Box(0, 1, (1,)),
        action_space=Box(0, 1, (1,)),
    )
    agent = small("bc", gamma=1.0)
    agent.build((log.observation_space, log.action_space))
    agent.actor.tower.top.set_weights([np.zeros((8, 1)), np.array([0.6])])
    found = tfrl.estimate_return(agent, log, updates=10_000)
    assert found["fitted_q"].value == pytest.approx(path[:, 0].mean() + 4 * 0.8, abs=0.06)
    assert found.verdict == "better than the log"
    assert "sample" in found.refused["doubly_robust"]


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({"has_rewards": False}, {}, "no rewards"),
        ({"action_space": Box(0, 1, ())}, {}, "acts in"),
        ({"action_space": Discrete(9), "actions": np.full(20, 5)}, {}, "action holds 5"),
        ({"action_masks": np.tile([0, 1], (20, 1))}, {}, "mask forbids"),
        ({}, {"reward_range": (2, 3)}, "the log's rewards run from 1 to 1"),
        ({}, {"reward_range": (3, 0)}, "the lower first"),
        ({}, {"reward_range": 3}, "two numbers"),
        ({}, {"gamma": 1.5}, "`gamma` must be at most 1"),
        ({}, {"updates": 0}, "`updates` must be at least 1"),
    ],
)
def test_what_cannot_be_estimated_is_explained(changes, arguments, message):
    log = dataclasses.replace(counting_log([20]), **changes)
    with pytest.raises(tfrl.InputError, match=message):
        tfrl.estimate_return(chain_policy(0.3), log, **arguments)
