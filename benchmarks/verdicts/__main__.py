"""Judges many seeded logs of each problem, and counts the wrong verdicts and intervals.

python -m benchmarks.verdicts [--problems=SlowDrift,...] [--logs=100] [--network_logs=20]
"""

from absl import flags

import tfrl
from apps import _program
from benchmarks.verdicts import first, later
from benchmarks.verdicts.problem import Problem
from tfrl.errors import InputError
from tfrl.estimation.intervals import Interval
from tfrl.estimation.report import METHODS
from tfrl.estimation.verdicts import BETTER, WORSE

PROBLEMS = {
    name: kind
    for module in (first, later)
    for name, kind in vars(module).items()
    if getattr(kind, "__module__", None) == module.__name__
}
CHOSEN = flags.DEFINE_list("problems", list(PROBLEMS), "The problems to run.")
LOGS = flags.DEFINE_integer("logs", 100, "Logs of a problem that a table fits.", lower_bound=1)
NETWORK_LOGS = flags.DEFINE_integer("network_logs", 20, "Logs of any other.", lower_bound=1)
FIRST_SEED = flags.DEFINE_integer("first_seed", 0, "Change the method on other seeds than these.")
_TITLES = "Problem", "True gain", "Logs", "Better", "Worse", "Wrong", "Log's own", *METHODS


def row(problem: Problem) -> list[str]:
    """An estimate is over its log's longest episode, and so is the truth that it is held to."""
    truth, logged = problem.true_returns(of_logger=False), problem.true_returns(of_logger=True)
    agent, count = problem.agent(), (NETWORK_LOGS if problem.needs_network else LOGS).value
    found = [
        tfrl.estimate_return(agent, problem.log(seed), reward_range=problem.reward_range)
        for seed in range(FIRST_SEED.value, FIRST_SEED.value + count)
    ]
    gains = truth - logged
    better, worse = (sum(each.verdict == verdict for each in found) for verdict in (BETTER, WORSE))
    wrong = sum(each.verdict == (WORSE if gains[each.horizon] > 0 else BETTER) for each in found)
    held = [_holding([(each.logged, logged[each.horizon]) for each in found])]
    for name in METHODS:
        held.append(_holding([(each[name], truth[each.horizon]) for each in found if name in each]))
    counts = count, better, worse, wrong
    return [f"{gains[-1]:.3g}" + ", plain" * problem.is_plain, *map(str, counts), *held]


def _holding(pairs: list[tuple[Interval, float]]) -> str:
    holds = sum(interval.low <= truth <= interval.high for interval, truth in pairs)
    return f"{holds} of {len(pairs)}" if pairs else "left out"


def main(_: list[str]) -> None:
    if unknown := set(CHOSEN.value) - PROBLEMS.keys():
        raise InputError(f"Unknown problems {sorted(unknown)}. There are: {', '.join(PROBLEMS)}.")
    print(f"| {' | '.join(_TITLES)} |\n|{' --- |' * len(_TITLES)}")
    for name in CHOSEN.value:
        print(f"| {' | '.join([name, *row(PROBLEMS[name]())])} |", flush=True)


if __name__ == "__main__":
    _program.run(main)
