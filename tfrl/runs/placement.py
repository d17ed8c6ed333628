"""Choosing a run's device."""

import contextlib
import math

from tfrl.agent.registry import agent_class
from tfrl.batches.specs import ReplaySettings
from tfrl.envs.making import compiled_form, spaces_of
from tfrl.errors import InputError
from tfrl.runs.plan import Plan
from tfrl.runtime import devices

_WIDEST_SMALL_LAYER = 128
_LARGEST_SMALL_OBSERVATION = 1024
_MOST_ENVS_ON_A_CPU = 64


def place(plan: Plan) -> str:
    """Take the run's device, before TensorFlow runs an op. Returns a line that says which."""
    remark = ""
    if plan.execution.device == "auto" and devices.has_gpu():
        if plan.run.init_from:
            # Only loading that agent would tell its size, and loading puts it on the GPU.
            remark = '. Small networks may be faster with `device="cpu"`.'
        elif reason := _why_the_cpu_is_faster(plan):
            # An environment's module may have started TensorFlow, and then the GPU stays.
            with contextlib.suppress(InputError):
                devices.take("cpu")
                remark = f', which is faster for {reason}. `device="gpu"` takes the GPU.'
    devices.take(plan.execution.device)
    return f"Device: {devices.name()}{remark}"


def _why_the_cpu_is_faster(plan: Plan) -> str | None:
    run, kind = plan.run, agent_class(plan.algo)
    if not run.env or plan.offline or not _is_small(plan):
        return None
    if not compiled_form(plan.env_config(), training=True):
        return "small networks on a Python simulator"
    # Replay agents spend their time on updates, which a GPU speeds up even with one environment.
    few = plan.settings.get("num_envs", 1) <= _MOST_ENVS_ON_A_CPU
    if few and not issubclass(kind.config_class, ReplaySettings):
        return "small networks on a few environments"
    return None


def _is_small(plan: Plan) -> bool:
    sizes = (value for name, value in plan.settings.items() if name.endswith("_units") and value)
    widths = (max(size) if isinstance(size, list | tuple) else size for size in sizes)
    if max(widths, default=0) > _WIDEST_SMALL_LAYER:
        return False
    shapes = [leaf.shape or () for leaf in spaces_of(plan.run.env_config()).leaves.values()]
    has_image = any(len(shape) >= 3 for shape in shapes)
    return not has_image and sum(map(math.prod, shapes)) <= _LARGEST_SMALL_OBSERVATION
