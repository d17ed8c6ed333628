"""Some version of tfrl, through the calls that every release has, for `benchmarks.defaults`."""

import json
import sys

from benchmarks.defaults import results
from benchmarks.defaults.tasks import TASKS
from benchmarks.runners import protocol


def run(workload: protocol.Workload) -> protocol.Result:
    sys.path.insert(0, workload["source"])
    import tfrl  # First, since it chooses a setting that TensorFlow reads as it loads.

    # isort: split
    from keras.optimizers.schedules import PolynomialDecay

    def train(run: results.Run) -> protocol.Policy | None:
        task = TASKS[run.task]
        settings = {**task.settings, **json.loads(run.settings)}
        agent = getattr(tfrl, run.algo.upper())(seed=run.seed, **settings)
        env = tfrl.EnvConfig(task.make, **task.env_options) if task.env_options else task.make
        for name, (first, last) in task.curriculum.items():
            agent.set_env_attr(name, PolynomialDecay(first, run.steps // 2, last))
        try:
            agent.fit(env, steps=run.steps, verbose=0)
        except tfrl.DivergedError:
            return None
        return agent.predict

    return results.train_and_record(workload, train)


if __name__ == "__main__":
    protocol.main(run)
