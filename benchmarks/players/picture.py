"""A game of Connect Four, drawn with each piece's move number."""

import itertools
from collections.abc import Callable

import jax
import numpy as np
import pgx
from matplotlib.figure import Figure
from matplotlib.patches import Circle

_COLOURS = ("#E69F00", "#0072B2")


def play(agent: Callable, opponent: Callable) -> list[int]:
    """The columns that were chosen, the opponent's first."""
    env, columns = pgx.make("connect_four"), []
    state = env.init(jax.random.PRNGKey(0))
    while not state.terminated:
        board, mask = np.float32(state.observation), np.array(state.legal_action_mask)
        columns.append(int(agent(board, mask) if len(columns) % 2 else opponent(board)))
        state = env.step(state, columns[-1])
    return columns


def draw(columns: list[int], path: str) -> None:
    figure = Figure(figsize=(4.2, 3.9), layout="constrained")
    axes = figure.subplots()
    for cell in itertools.product(range(7), range(6)):
        axes.add_patch(Circle(cell, 0.44, color="#EEEEEE"))
    for move, column in enumerate(columns):
        cell = column, columns[:move].count(column)
        axes.add_patch(Circle(cell, 0.44, color=_COLOURS[move % 2]))
        axes.text(*cell, str(move + 1), ha="center", va="center", color="white", weight="bold")
    axes.set(xlim=(-0.5, 6.5), ylim=(-0.5, 5.5), aspect="equal")
    axes.set_title("The search is orange, and the agent blue", size=10)
    axes.set_axis_off()
    figure.savefig(path, dpi=90)
