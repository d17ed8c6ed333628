"""Finding a run's log and its exports after the run folder was moved, renamed or copied."""

import os
from pathlib import Path

from tfrl.runs.plan import PATHS, Plan


def follow_plan(plan: Plan, before: Path, now: Path) -> Plan:
    """The plan of a run folder that was at `before` and is at `now`."""
    given = {name: getattr(plan.run, name) for name in PATHS}
    moved = {name: follow(path, before, now) for name, path in given.items() if path}
    return plan.with_run(**moved, run_dir=str(now)) if before != now else plan


def follow(text: str, before: Path, now: Path) -> str:
    """A path goes along if it was inside whatever moved. A Minari id, which is no path, stays."""
    path = Path(os.path.normpath(text))
    for old, new in zip((before, *before.parents), (now, *now.parents), strict=False):
        if path.is_relative_to(old):
            moved = new / path.relative_to(old)
            # An export folder may not exist yet. It moved if the folder around it is gone.
            renamed = not old.exists() and before.relative_to(old) == now.relative_to(new)
            return str(moved) if old == before or renamed or moved.exists() else text
    return text
