"""Discrete spaces whose choices have names, as the text in a log gives them."""

from collections.abc import Sequence

from gymnasium import Space
from gymnasium.spaces import Discrete, MultiDiscrete


class LabelledDiscrete(Discrete):
    """Choice i stands for `labels[i]`. It equals a plain Discrete of its size."""

    def __init__(self, labels: Sequence[str]) -> None:
        super().__init__(len(labels))
        self.labels = list(labels)

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) and getattr(other, "labels", self.labels) == self.labels

    def __repr__(self) -> str:
        return f"Discrete({self.labels})"


class LabelledMultiDiscrete(MultiDiscrete):
    """Choice i of part k stands for `labels[k][i]`."""

    def __init__(self, labels: Sequence[Sequence[str]]) -> None:
        super().__init__([len(part) for part in labels])
        self.labels = [list(part) for part in labels]

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) and getattr(other, "labels", self.labels) == self.labels

    def __repr__(self) -> str:
        return f"MultiDiscrete({self.labels})"


def labels_by_part(space: Space | None) -> list[list[str]]:
    """The labels of each number in a value of `space`, or nothing if it has none."""
    if isinstance(space, LabelledDiscrete):
        return [space.labels]
    return space.labels if isinstance(space, LabelledMultiDiscrete) else []
