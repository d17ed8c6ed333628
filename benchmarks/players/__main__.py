"""Trains teams and self-play with PPO's defaults, and scores them against scripts and search.

python -m benchmarks.players spread porters tic_tac_toe speed [--seeds=0,1,2]
python -m benchmarks.players connect_four [--model=FILE.keras] [--picture=docs/connect-four.png]
"""

import functools
import statistics
import time
from collections.abc import Callable

import numpy as np
from absl import app, flags

import tfrl
from benchmarks.players import picture, search, teams
from tfrl.training.evaluation import SCORING_SEED

SEEDS = flags.DEFINE_list("seeds", ["0", "1", "2"], "The seeds to train with.")
MODEL = flags.DEFINE_string("model", "saved_models/zoo/connect_four.keras", "Plays Connect Four.")
PICTURE = flags.DEFINE_string("picture", None, "A file in which to draw a game of Connect Four.")
TEAM_STEPS, TIC_TAC_TOE_STEPS, EPISODES, GAMES = 3_000_000, 1_000_000, 300, 1000


def mean_return(game: tfrl.EnvConfig, choose: Callable[[np.ndarray, int], int]) -> float:
    """Of one player, on the episodes that `evaluate` plays, by PettingZoo's own interface."""
    from pettingzoo import ParallelEnv
    from pettingzoo.utils import aec_to_parallel

    env, total = game.bare(), 0.0
    env = env if isinstance(env, ParallelEnv) else aec_to_parallel(env)
    for episode in range(EPISODES):
        seen, _ = env.reset(seed=SCORING_SEED + episode)
        while env.agents:
            actions = {name: choose(seen[name], i) for i, name in enumerate(env.agents)}
            seen, rewards, *_ = env.step(actions)
            total += statistics.fmean(rewards.values())
    return total / EPISODES


def team(game: tfrl.EnvConfig, script: Callable[[np.ndarray, int], int]) -> None:
    random = np.random.default_rng(0)
    low, high = mean_return(game, lambda *_: int(random.integers(5))), mean_return(game, script)
    print(f"Random play {low:.1f}, the script {high:.1f}", flush=True)
    for seed in map(int, SEEDS.value):
        for central in (False, True):
            agent = tfrl.PPO(seed=seed, central_critic=central)
            agent.fit(game, steps=TEAM_STEPS, verbose=0)
            found = agent.evaluate(game, episodes=EPISODES)
            share = (found - low) / (high - low)
            print(f"Seed {seed}, {central=}: {found:.1f}, or {share:.0%} of the gap", flush=True)


def tic_tac_toe() -> None:
    for seed in map(int, SEEDS.value):
        agent, game = tfrl.PPO(seed=seed), functools.partial(tfrl.EnvConfig, "pgx/tic_tac_toe")
        agent.fit(game(opponent="self"), steps=TIC_TAC_TOE_STEPS, verbose=0)
        found = agent.evaluate(game(opponent=search.Minimax(seed)), episodes=GAMES)
        print(f"Seed {seed}: {found:.3f} against minimax", flush=True)


def connect_four() -> None:
    agent, opponent = tfrl.load_agent(MODEL.value), search.FourPlies(0)
    games = agent.episodes(tfrl.EnvConfig("pgx/connect_four", opponent=opponent), GAMES)
    outcomes = games["outcome"].map({1: "wins", 0: "draws", -1: "losses"})
    print(outcomes.groupby(games["seat"]).value_counts().unstack(fill_value=0))
    if PICTURE.value:
        picture.draw(picture.play(agent.act, opponent), PICTURE.value)


def speed() -> None:
    """Steps a second against itself, over those against the id's random opponent, in turn."""
    for name in ("pgx/tic_tac_toe", "pgx/connect_four"):
        own, games = tfrl.PPO(), (tfrl.EnvConfig(name, opponent="self"), tfrl.EnvConfig(name))
        own.build(games[0])
        agents, seconds = (own, tfrl.PPO(**vars(own.config))), []
        for _ in range(4):
            for agent, game in zip(agents, games, strict=True):
                began = time.perf_counter()
                agent.fit(game, steps=200_000, verbose=0)
                seconds.append(time.perf_counter() - began)
        # The first round compiles.
        itself, at_random = np.median(np.reshape(seconds, (-1, 2))[1:], axis=0)
        print(f"{name}: {200_000 / itself:,.0f} steps/s, {at_random / itself:.2f}x", flush=True)


PARTS = {
    "spread": lambda: team(tfrl.EnvConfig(teams.SPREAD), lambda seen, _: teams.spread_script(seen)),
    "porters": lambda: team(tfrl.EnvConfig(teams.Porters), teams.porter_script),
    "tic_tac_toe": tic_tac_toe,
    "connect_four": connect_four,
    "speed": speed,
}


def main(arguments: list[str]) -> None:
    if not arguments[1:] or set(arguments[1:]) - PARTS.keys():
        raise app.UsageError(f"Name some of: {', '.join(PARTS)}.")
    for name in arguments[1:]:
        PARTS[name]()


if __name__ == "__main__":
    app.run(main)
