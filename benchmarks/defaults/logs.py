"""The logs that offline agents are scored on: public files, and ones that are made here."""

import dataclasses
from pathlib import Path

import numpy as np

import tfrl
from benchmarks.defaults.tasks import TASKS
from tfrl.datasets.saving import save_dataset
from tfrl.runs.collecting import collect

_SEED, _CHECK_EPISODES = 1000, 10


@dataclasses.dataclass(frozen=True)
class Log:
    """A public `file`, or else `steps` sampled by a PPO that was trained until it scored `level`.

    Attributes:
        task: Where the agent is scored.
        random_share: Of the episodes, those that are played at random.
    """

    task: str
    kind: str
    file: str | None = None
    level: float = 0.0
    steps: int = 100_000
    random_share: float = 0.0

    def load(self, data_dir: Path | None, cache: Path) -> tfrl.Dataset:
        env = TASKS[self.task].make()
        if self.file:
            if data_dir is None:
                raise FileNotFoundError(f"needs {self.file} in --data_dir")
            return tfrl.load_dataset(data_dir / self.file, env=env)
        if not cache.exists():
            save_dataset(self._collect(), cache)
        return tfrl.load_dataset(cache, env=env)

    def _collect(self) -> tfrl.Dataset:
        task, score = TASKS[self.task], -np.inf
        agent = tfrl.PPO(seed=_SEED, layer_norm=False)  # The stored results are on its logs.
        while score < self.level:
            agent.fit(task.make, steps=task.steps // 30, verbose=0)
            score = agent.evaluate(task.make, episodes=_CHECK_EPISODES, sample=True)
        options = {"noise": 0.0, "random_share": self.random_share, "seed": _SEED}
        return collect(agent.policy(sample=True), task.make, self.steps, **options)


LOGS = {
    "pendulum_expert": Log("pendulum", "good", "pendulum_expert.npz"),
    "pendulum_replay": Log("pendulum", "mixed", "pendulum_replay.h5"),
    "cartpole_expert": Log("cartpole", "narrow", "cartpole_rollouts.npz"),
    "cartpole_replay": Log("cartpole", "mixed", "cartpole_replay.h5"),
    "acrobot": Log("acrobot", "weak", "acrobot_log.csv"),
    "pendulum_mixed": Log("pendulum", "mixed", level=-250, steps=40_000, random_share=0.5),
    "hopper_weak": Log("hopper", "weak, saturated", level=900),
    "hopper_good": Log("hopper", "good, saturated", level=2800),
    "lunarlander_weak": Log("lunarlander", "weak", level=-60, steps=50_000),
    "reacher_weak": Log("reacher", "weak", level=-25, steps=30_000),
    "inventory_weak": Log("inventory_box", "weak", level=-400_000, steps=30_000),
}
