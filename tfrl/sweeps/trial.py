"""What a worker does for one trial: an ordinary run, started or resumed."""

import dataclasses
from pathlib import Path
from typing import Any

from tfrl.runs import training
from tfrl.runs.folder import RunFolder
from tfrl.runs.plan import Plan
from tfrl.runs.trust import CODE_FLAGS
from tfrl.runtime import devices
from tfrl.runtime.compile_cache.enabling import enable_compile_cache, sync_compile_cache
from tfrl.sweeps.stopping import MedianCurve, StopBehind


@dataclasses.dataclass(frozen=True)
class Job:
    algo: str
    flags: dict[str, Any]
    path: Path
    median: MedianCurve | None
    device: str = "cpu"
    trust: bool = False

    def run(self) -> None:
        enable_compile_cache()
        devices.take(self.device)
        folder, device = RunFolder(self.path), {"device": self.device}
        places = {"run_dir": str(self.path), "export_dir": str(self.path / "saved_model")}
        started = folder.config.exists()
        flags = self.flags | places | device
        plan = folder.read_plan() if started else Plan.make(self.algo, flags, self.trust)
        callbacks = [StopBehind(self.median, folder, plan.run.steps)] if self.median else []
        if started:
            # The sweep's flags have been checked. What else the trial's folder names has not.
            flags["algo"] = self.algo
            same = {k: flags[k] for k in CODE_FLAGS if k in flags and flags[k] == plan.flags[k]}
            training.resume(
                self.path, callbacks=callbacks, verbose=False, flags=same | device, trust=self.trust
            )
        else:
            training.train(plan, callbacks, verbose=False)
        # Ray ends its workers without running their exit handlers.
        sync_compile_cache()
