"""Opponents that search a game's tree. Each takes a board as Pgx and PettingZoo show it."""

import functools

import numpy as np

_LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
_ROWS, _COLUMNS = 6, 7
# A column takes one bit more than its rows, so that no line of four runs on into the next.
_STRIDE = _ROWS + 1
_BOTTOMS = [1 << (_STRIDE * column) for column in range(_COLUMNS)]
_CELLS = [bottom * (2**_ROWS - 1) for bottom in _BOTTOMS]


class Search:
    """Takes a move of the highest value, and breaks ties at random."""

    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)

    def __call__(self, observation: np.ndarray | dict) -> int:
        board = observation["observation"] if isinstance(observation, dict) else observation
        values = self.values(board.astype(int))
        best = max(values.values())
        return int(self._random.choice([move for move in values if values[move] == best]))

    def values(self, board: np.ndarray) -> dict[int, int]:
        """Of each legal move. `board` is [rows, columns, 2], with the mover's pieces first."""
        raise NotImplementedError


class Minimax(Search):
    """Perfect tic-tac-toe."""

    def values(self, board: np.ndarray) -> dict[int, int]:
        return _tic_tac_toe(tuple((board[..., 0] - board[..., 1]).ravel().tolist()))


@functools.cache
def _tic_tac_toe(cells: tuple[int, ...]) -> dict[int, int]:
    values = {}
    for move in (index for index, cell in enumerate(cells) if not cell):
        after = (*cells[:move], 1, *cells[move + 1 :])
        if any(all(after[cell] == 1 for cell in line) for line in _LINES):
            values[move] = 1
        else:
            values[move] = -max(_tic_tac_toe(tuple(-cell for cell in after)).values(), default=0)
    return values


class FourPlies(Search):
    """Connect Four, four moves deep. It prefers a quick win and a slow loss, and knows no more."""

    def values(self, board: np.ndarray) -> dict[int, int]:
        own, theirs = (
            sum(_BOTTOMS[column] << int(row) for row, column in np.argwhere(board[::-1, :, side]))
            for side in range(2)
        )
        return _connect_four(own, own | theirs, 4)


def _connect_four(own: int, filled: int, plies: int) -> dict[int, int]:
    values = {}
    for column in range(_COLUMNS):
        if not (cell := (filled + _BOTTOMS[column]) & _CELLS[column]):
            continue
        if _has_four(own | cell):
            return {column: plies}
        replies = _connect_four(own ^ filled, filled | cell, plies - 1) if plies > 1 else {}
        values[column] = -max(replies.values(), default=0)
    return values


def _has_four(pieces: int) -> bool:
    for shift in (1, _STRIDE - 1, _STRIDE, _STRIDE + 1):
        pairs = pieces & (pieces >> shift)
        if pairs & (pairs >> 2 * shift):
            return True
    return False
