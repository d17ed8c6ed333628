"""Whether tfrl's default way to run ever loses to no XLA at all, on a user's own body.

    python -m benchmarks.bodies [--agents=ppo,sac] [--bodies=cnn,rnn] [--sources=gymnasium,tensor]

Each case is two equal agents in this process, one as it comes and one after
`compile(jit_compile=False)`. They train in turns, and figures are medians over the turns. A slow
case is a result: only a failed one gives a non-zero status.
"""

import functools
import gc
import os
import statistics
import sys
import traceback
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")  # TensorFlow reads it as it loads.

from absl import app, flags
from gymnasium import spaces

from benchmarks import any_agent
from benchmarks.bodies.models import BODIES, Body
from benchmarks.bodies.sources import EPISODE_STEPS, SOURCES
from benchmarks.steady import SteadyTraining
from tfrl.agent.registry import AGENTS

LIMIT = 1.3
_TURNS = 3
_HEADER = (
    "| Agent | Body | Source | Default, steps/s | No XLA, steps/s | Default's time over no XLA's "
    "| Result |\n| --- | --- | --- | ---: | ---: | ---: | --- |"
)
# Small enough that a turn holds several updates, with more than one pass through each inner loop.
_SETTINGS = {
    "hidden_units": (32,),
    "batch_size": 32,
    "update_epochs": 2,
    "critic_epochs": 2,
    "policy_updates": 2,
    "episodes_per_update": 4,
    "longest_episode": EPISODE_STEPS,
    "warmup_steps": 64,
    "replay_capacity": 4096,
    "sequence_length": 4,
    "burn_in": 2,
}
_ROLLOUTS = {"num_envs": 4, "rollout_steps": 16}


def _define_choices(name: str, default: list[str], allowed: list[str]) -> flags.FlagHolder:
    flag = flags.DEFINE_list(name, default, f"Some of: {', '.join(allowed)}.")
    flags.register_validator(flag, set(allowed).issuperset, f"expected some of {allowed}")
    return flag


CHOSEN_AGENTS = _define_choices("agents", list(AGENTS), list(AGENTS))
CHOSEN_BODIES = _define_choices("bodies", list(BODIES), list(BODIES))
CHOSEN_SOURCES = _define_choices("sources", ["gymnasium"], list(SOURCES))
SECONDS = flags.DEFINE_float("seconds", 0.75, "Steady state to time on a side.", lower_bound=0.01)


@functools.cache
def probe(algo: str) -> tuple[spaces.Space, Any]:
    """Actions that the agent takes, and a built one whose networks and settings can be read."""
    box = spaces.Box(-1, 1, (2,))
    (_, actions), agent = any_agent.first_suitable(algo, [(box, box), (box, spaces.Discrete(3))])
    return actions, agent


def make_agent(algo: str, body: Body) -> Any:
    """Every network gets a body of its own, but for a lone number such as SAC's temperature."""
    built = probe(algo)[1]
    bodies = {
        name: body.make()
        for name, network in built.networks.items()
        if any(len(weight.shape) > 1 for weight in network.weights)
    }
    settings = _SETTINGS | ({} if hasattr(built.config, "warmup_steps") else _ROLLOUTS)
    if getattr(built.config, "episodes_per_update", None) is None:
        del settings["episodes_per_update"]  # Setting it would change how the agent learns.
    return any_agent.make(algo, settings, bodies=bodies)


def measure(algo: str, body: Body, source_name: str) -> tuple[float, float, float]:
    """Steps a second by default and with no XLA, and how many times slower the default is."""
    default, plain = make_agent(algo, body), make_agent(algo, body)
    plain.compile(jit_compile=False)
    both_spaces = body.observation_space, probe(algo)[0]
    if source_name == "log":
        source = any_agent.random_log(SOURCES["gymnasium"](*both_spaces))
    else:
        source = SOURCES[source_name](*both_spaces)
    sides = [SteadyTraining(agent, source, SECONDS.value / _TURNS) for agent in (default, plain)]
    turns = [[side.turn() for side in sides] for _ in range(_TURNS)]
    default_rate, plain_rate = map(statistics.median, zip(*turns, strict=True))
    # Turns are neighbours in time, so their ratio cancels a machine's drift.
    return default_rate, plain_rate, statistics.median(second / first for first, second in turns)


def main(arguments: list[str]) -> int:
    if arguments[1:]:
        raise app.UsageError(f"Unexpected argument {arguments[1]!r}; name agents with --agents.")
    gc.set_threshold(50_000)  # A full collection walks every graph traced so far, in mid-turn too.
    cases = [
        (algo, body, source)
        for algo in CHOSEN_AGENTS.value
        for body in CHOSEN_BODIES.value
        for source in (
            ["log"] if any_agent.learns_from_logs(AGENTS[algo]()) else CHOSEN_SOURCES.value
        )
    ]
    print(_HEADER, flush=True)
    slow = failed = 0
    for algo, body, source in cases:
        try:
            default, plain, ratio = measure(algo, BODIES[body], source)
        except Exception:  # One broken case should not cost the rest of the table.
            traceback.print_exc(file=sys.stderr)
            cells, failed = "| | | **failed**", failed + 1
        else:
            verdict = "**slower**" if ratio > LIMIT else "met"
            cells = f"{default:,.0f} | {plain:,.0f} | {ratio:.2f}x | {verdict}"
            slow += ratio > LIMIT
        print(f"| {algo} | {body} | {source} | {cells} |", flush=True)
    print(
        f"\nOf {len(cases)} cases, {slow} are over {LIMIT}x slower by default, and {failed} failed."
    )
    return 1 if failed else 0


if __name__ == "__main__":
    app.run(main)
