import math
import statistics

from tfrl.runs.folder import RunFolder
from tfrl.sweeps.cluster import Resources
from tfrl.sweeps.outcomes import TrialOutcome
from tfrl.sweeps.search import draw
from tfrl.sweeps.space import Axis
from tfrl.sweeps.stopping import median_curve
from tfrl.sweeps.sweep import Sweep, Trial
from tfrl.sweeps.trial import Job
from tfrl.sweeps.tuning import Dispatcher

SPACE = {
    "learning_rate": Axis([1e-6, 1.0], "log"),
    "num_envs": Axis([1, 8], "linear"),
    "hidden_units": Axis([[8], [8, 8]]),
}


def outcome(curve, stopped_early=False):
    return TrialOutcome([1000, 2000, 3000][: len(curve)], curve, max(curve), 0.0, stopped_early)


def test_the_search_closes_in_and_survives_its_file(tmp_path):
    sweep, outcomes = Sweep("a2c", {}, [0], 40, [], SPACE, True), {}
    for index in range(sweep.total):
        sweep.candidates.append(candidate := draw(sweep, outcomes, ()))
        outcomes[Trial(index, 0)] = outcome([-abs(math.log10(candidate["learning_rate"]) + 2)])
    # Blind draws miss by 1.5 at the median.
    assert statistics.median(-each.validation for each in list(outcomes.values())[20:]) < 0.7
    assert {type(candidate["num_envs"]) for candidate in sweep.candidates} == {int}
    sweep.write(tmp_path)
    assert draw(Sweep.read(tmp_path), outcomes, ()) == draw(sweep, outcomes, ())


def test_the_bar_is_the_median_best_of_full_trials():
    full = [outcome([5, 1, 1]), outcome([1, 7, 2]), outcome([2, 3, 9])]
    stopped = outcome([0], stopped_early=True)
    assert median_curve([*full, stopped]) == ([1000, 2000, 3000], [2, 5, 7])
    assert median_curve([*full[:2], stopped]) is None


def test_later_trials_get_the_bar_and_their_share_of_the_machine(tmp_path, write_run):
    sweep = Sweep("a2c", {}, [0], 5, [], SPACE, True)
    dispatcher = Dispatcher(sweep, tmp_path, Resources(cpus=2, gpus=0.5), log=print)
    jobs = []
    for name in "abcd":
        jobs.append(dispatcher.suggest(name)["job"])
        write_run(jobs[-1].path, [1, 2, 3, 4])
        dispatcher.on_trial_complete(name)
    assert [job.median and job.median[1] for job in jobs] == [None, None, None, [1, 2, 3, 4]]
    assert (jobs[0].flags["threads"], jobs[0].device) == (2, "gpu")
    assert dispatcher.remaining == 1


def test_a_trial_stops_when_it_falls_behind_and_is_whole(tmp_path):
    flags = {"steps": 2560, "eval_interval": 256, "eval_episodes": 1, "final_episodes": 2}
    # No return reaches 1000. The median is out of reach in the grace period too, which is ignored.
    median = ([512, 513, 1024, 1025], [1000, 0, 0, 1000])
    Job("a2c", flags, tmp_path, median).run()
    assert TrialOutcome.read(tmp_path).stopped_early
    result = RunFolder(tmp_path).read_result()
    assert result["steps"] == 1280
    assert result["export_path"] == str(tmp_path / "saved_model" / "1")
