"""The benchmark of default settings: its tasks' known returns, its scores and its result files."""

import dataclasses
import functools
import json
import sys

import numpy as np
import pytest
from gymnasium.spaces import Box
from scipy import linalg, stats

import tfrl
from benchmarks.defaults import operations, report, results, returns
from benchmarks.defaults.results import Result, Run
from benchmarks.defaults.tasks import TASKS
from benchmarks.runners import tfrl_defaults_runner
from tests.toys import ROOT, python


def always(action):
    return lambda observations: np.full(len(observations), action)


def test_a_third_of_the_tasks_is_held_out_from_every_family():
    compared = [task for task in TASKS.values() if task.has_baselines]
    held_out = [task for task in compared if task.held_out]
    assert 3 * len(held_out) == len(compared)
    assert {task.family for task in held_out} == {task.family for task in compared}


@pytest.mark.parametrize("name", TASKS)
def test_a_task_is_as_declared_and_has_its_constant_stored(name):
    task = TASKS[name]
    assert isinstance(task.make().action_space, Box) == task.continuous
    constant = results.read(results.COMMITTED)[Run.constant(name)].mean_return
    assert constant < returns.best_return(task)


@pytest.mark.parametrize(
    "name, optimum",
    [("frozenlake", 0.74), ("frozenlake8x8", 0.91), ("cliffwalking", -13), ("rare_loss", 1.25)],
)
def test_dynamic_programming_finds_the_known_optimum(name, optimum):
    assert returns.best_return(TASKS[name]) == pytest.approx(optimum, abs=0.005)


def test_ignoring_the_rare_loss_is_no_better_than_a_constant():
    task = TASKS["rare_loss"]
    assert returns.expected_return(task, always(1)) == pytest.approx((2 + 0.999 - 2) / 2)
    assert returns.constant_return(task) == 0.5


@pytest.mark.parametrize(
    "name, rule, tolerance",
    [
        ("queue", lambda seen: (seen[:, 1] > 1 + 1.5 * seen[:, 0]).astype(int), 0.02),
        ("maintenance", lambda seen: (seen[:, 0] >= 4).astype(int), 0.1),
        ("pricing", lambda seen: np.where(seen[:, 0] > 20 * 86_400, 3, 4), 0.04),
    ],
)
def test_an_exact_return_agrees_with_play_and_a_good_rule_nears_the_optimum(name, rule, tolerance):
    task = TASKS[name]
    exact = returns.expected_return(task, rule)
    assert returns.played_return(task, rule, 100) == pytest.approx(exact, rel=tolerance)
    assert 0.9 < exact / returns.best_return(task) <= 1


def test_an_order_arrives_after_the_lead_time():
    env = operations.Inventory(mean_demand=0)
    env.reset(seed=0)
    assert [env.step(order)[1] for order in (7, 0, 0, 0, 0)] == [0, 0, 0, 0, -700]


def test_the_stock_rule_beats_its_neighbours_in_both_forms():
    task = dataclasses.replace(TASKS["inventory"], episodes=100)
    best, rule = returns.best_return(task), task.make().unwrapped.rule
    assert best == pytest.approx(-137_000, rel=0.03)
    assert returns.best_return(dataclasses.replace(task, continuous=True)) == best
    for other in ({"level": 104}, {"level": 112}, {"cap": 19}, {"cap": 23}):
        assert returns.expected_return(task, functools.partial(rule, **other)) < best


def test_the_sensors_rule_costs_what_the_riccati_equation_says():
    env = operations.Sensors()
    a, b = np.array(env.dynamics), np.array(env.valve)[:, None]
    value = linalg.solve_discrete_are(a, b, np.diag([1, 0]), [[env.effort_cost]])
    cost = np.trace(value) * (0.3**2 + 100 * 0.1**2)  # From the start, and from each step's noise.
    assert returns.best_return(TASKS["sensors"]) == pytest.approx(-cost, rel=0.1)


@pytest.mark.parametrize(
    "name, best",
    # The mean of the highest of nine fees, and the newsvendor's formula for normal demand.
    [("dispatch", 100 * 9 / 10), ("newsvendor", 3 * 100 - 4 * 10 * stats.norm.pdf(0.6745))],
)
def test_a_structured_tasks_rule_earns_what_theory_says(name, best):
    assert returns.best_return(TASKS[name]) == pytest.approx(best, rel=0.02)


def test_a_policy_that_breaks_a_limit_gets_no_score():
    task = TASKS["stockouts"]
    assert returns.best_return(task) == pytest.approx(-171_000, rel=0.01)
    cheaper = TASKS["inventory"].make().unwrapped.rule
    assert report.score(returns.played_return(task, cheaper, 20), -600_000, -171_000) == 0


def test_only_the_right_key_at_every_gate_pays():
    gates = TASKS["gates"]
    assert (returns.best_return(gates), returns.constant_return(gates)) == (1, 0)


def test_the_best_refill_pays_the_lower_of_two_fees_and_a_quarter_of_a_bin():
    assert returns.best_return(TASKS["refill"]) == pytest.approx(-30 / 3, rel=0.05)
    lost = returns.best_return(TASKS["refill"]) - returns.best_return(TASKS["refill_bins"])
    assert lost == pytest.approx(10 / 4, rel=0.05)


def test_a_game_repeats_from_a_seed_and_can_be_won():
    def follow_the_ball(observations):
        boards = observations.reshape(-1, 10, 5)
        return 1 + np.sign(boards[:, :9].sum(1).argmax(1) - boards[:, 9].argmax(1))

    task = TASKS["catch"]
    assert returns.played_return(task, follow_the_ball, 20) == 1
    first, second = (returns.played_return(task, always(1), 20) for _ in range(2))
    assert -1 < first == second < 0


def test_a_changed_task_does_not_find_the_old_results(monkeypatch):
    task = TASKS["queue"]
    seen = {task.fingerprint, dataclasses.replace(task, time_limit=50).fingerprint}
    monkeypatch.setattr(operations.Admission, "observe", operations.FiniteProblem.observe)
    assert len(seen | {dataclasses.replace(task).fingerprint}) == 3


@pytest.mark.parametrize("found, score", [(-150, 0.25), (-900, 0), (10, 1), (None, 0)])
def test_a_score_runs_from_the_constant_to_the_best(found, score):
    assert report.score(found, constant=-200, best=0) == score


def test_the_interval_comes_from_the_seeds_and_not_from_the_tasks():
    steady = np.repeat([[0.0], [0.2], [0.6], [0.7]], 3, axis=1)
    assert report.interquartile_mean(steady) == pytest.approx((0.4, 0.4, 0.4))
    mean, low, high = report.interquartile_mean(np.tile([0.0, 0.5, 1.0], (4, 1)))
    assert low < mean == 0.5 < high


def test_the_summary_shows_a_loss_and_counts_only_tasks_that_all_sides_finished():
    found = {("rare_loss", "ours"): 0.875, ("rare_loss", "sb3"): 1.25, ("queue", "sb3"): 400}
    plan = {(task, side): [Run.of(side, "ppo", task, 0)] for task, side in found}
    known = {plan[key][0]: Result(value, 7) for key, value in found.items()}
    shown = report.tables("ppo", plan, results.read(results.COMMITTED) | known)
    assert "| ours | 0.50 (0.50 to 0.50) | rare_loss 0.50 | 1, rare_loss by 0.50 | 7 |" in shown
    assert "| sb3 | 1.00 (1.00 to 1.00) | rare_loss 1.00 | 0 | 7 |" in shown


def test_a_task_without_baselines_is_shown_apart(monkeypatch):
    monkeypatch.setitem(TASKS, "queue", dataclasses.replace(TASKS["queue"], has_baselines=False))
    found = {"rare_loss": 0.875, "queue": 400}
    plan = {(task, "ours"): [Run.of("ours", "ppo", task, 0)] for task in found}
    known = {plan[task, "ours"][0]: Result(value, 7) for task, value in found.items()}
    shown = report.tables("ppo", plan, results.read(results.COMMITTED) | known)
    compared, alone = shown.split("| PPO, with no baseline |")
    assert "| On 1 tasks |" in compared and "queue" not in compared
    assert "| queue |" in alone and "rare_loss" not in alone


def test_a_held_out_task_is_refused_without_the_flag(tmp_path):
    finished = python("-m", "benchmarks.defaults", "--tasks=acrobot", f"--out={tmp_path}")
    assert finished.returncode == 1
    assert "Held out" in finished.stderr


def test_each_run_is_kept_as_soon_as_it_ends(tmp_path):
    def train(run):
        if run.seed == 2:
            raise KeyboardInterrupt
        return always(0) if run.seed else None

    runs, file = [Run.of("ours", "ppo", "rare_loss", seed) for seed in range(3)], tmp_path / "kept"
    with pytest.raises(KeyboardInterrupt):
        results.train_and_record({"runs": json.loads(json.dumps(runs)), "results": file}, train)
    kept = {run: result.mean_return for run, result in results.read(file).items()}
    assert kept == {runs[0]: None, runs[1]: 0.5}


def test_the_runner_trains_with_the_settings_to_try(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    settings = json.dumps({"hidden_units": [], "update_epochs": 1})
    run = Run.of("ours", "ppo", "cliffwalking", 0, settings)._replace(steps=1)
    workload = {"source": str(ROOT), "results": tmp_path / "kept"}
    tfrl_defaults_runner.run(workload | {"runs": [run]})
    assert -20_000 <= results.read(tmp_path / "kept")[run].mean_return <= -13
    with pytest.raises(tfrl.InputError, match="gama"):
        tfrl_defaults_runner.run(workload | {"runs": [run._replace(settings='{"gama": 1}')]})
