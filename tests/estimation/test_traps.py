"""Logs that would fool a plain estimate, from the battery of `benchmarks.verdicts`."""

import pytest

import tfrl
from benchmarks.verdicts import first


def judged(problem, seed=0, **options):
    return tfrl.estimate_return(problem.agent(), problem.log(seed), updates=4000, **options)


def test_a_slow_drift_out_of_the_logged_states_is_seen_and_named():
    found = judged(first.SlowDrift())
    assert (found.verdict, list(found)) == ("cannot tell", [])
    assert "'observation' goes above its logged range" in found.reason
    assert found.strays["shares"][0] < 0.05 < 0.8 < found.strays["shares"][-1]


@pytest.mark.parametrize("problem", [first.UntriedPair, first.StrictLender])
def test_a_choice_that_the_logger_does_not_make_there_gets_no_verdict(problem):
    found = judged(problem())
    assert (found.verdict, "a choice that the log lacks" in found.reason) == ("cannot tell", True)


def test_no_click_in_sixty_tries_is_not_worse_than_the_log():
    found = next(
        f for seed in range(9) if not (f := judged(first.RareClicks(), seed))["fitted_q"].value
    )
    assert found.verdict == "cannot tell"
    assert all(0.03 < each.high < 0.09 for each in found.values())


def test_better_says_what_it_could_miss_and_a_range_of_rewards_withdraws_it():
    problem = first.RareLoss()
    seed = next(seed for seed in range(20) if problem.log(seed).rewards.min() > 0)
    blind = judged(problem, seed)
    # The offer is made about 150 times, and 3 in 150 is 1 in 50.
    assert blind.verdict == "better than the log"
    assert "could have missed a loss that comes once in 50 episodes" in blind.reason
    assert judged(problem, seed, reward_range=(-300, 1)).verdict == "cannot tell"


def test_a_held_out_part_keeps_the_range_of_the_whole_log():
    problem = first.RareLoss()
    logs = (tfrl.hold_out(problem.log(seed), 0.3) for seed in range(30))
    held_out = next(held for rest, held in logs if rest.rewards.min() < 0 < held.rewards.min())
    found = tfrl.estimate_return(problem.agent(), held_out)
    assert (found.reward_range, found.verdict) == ((-300, 1), "cannot tell")


def test_a_plain_gain_on_a_plant_with_no_probabilities_is_called_better():
    problem = first.Tank()
    found = judged(problem)
    assert found.verdict == "better than the log"
    assert (
        found["fitted_q"].low < problem.true_returns(of_logger=False)[-1] < found["fitted_q"].high
    )


def test_a_gap_that_is_too_small_to_see_says_how_many_more_episodes_would_show_it():
    problem = first.ManyOffers()
    problem.episodes = 1000
    found = next(
        f for seed in range(9) if (f := judged(problem, seed)).verdict == "cannot tell" and f.method
    )
    assert "more episodes would show a gap this large" in found.reason
