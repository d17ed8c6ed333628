"""Discrete spaces whose choices have names, as the text in a log gives them."""

import re
import reprlib
from collections.abc import Sequence

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete, MultiDiscrete

MISSING = ""
# What programs write in an empty cell. "NA" may also be a country, so it stays a label.
GAP_WORDS = ("n/a", "#n/a", "nan", "nat", "null", "<na>")
# pandas writes 12 as 12.0 in a column that has gaps.
WHOLE_NUMBER = r"^(-?\d+)\.0+$"
_SHOWN = reprlib.Repr()
_SHOWN.maxlist, _SHOWN.maxstring = 20, 60


class LabelledDiscrete(Discrete):
    """Choice i stands for `labels[i]`. It equals a plain Discrete of its size.

    Attributes:
        numeric: The labels are numbers, such as prices, and are answered as numbers.
        common: In an agent's observations, the labels that have an input of their own, in the
            inputs' order. All others share one place. None is all of them.
        embedded: Those inputs are the rows of an embedding, and not a one-hot vector.
    """

    def __init__(
        self,
        labels: Sequence[str],
        numeric: bool = False,
        common: Sequence[int] | None = None,
        embedded: bool = False,
    ) -> None:
        super().__init__(len(labels))
        self.labels, self.numeric, self.embedded = list(labels), numeric, embedded
        self.common = None if common is None else list(common)

    @property
    def input_count(self) -> int:
        return len(self.labels) if self.common is None else max(len(self.common), 1)

    def inputs(self) -> np.ndarray:
        """Each label's input, or -1 for the shared place. One more entry is for unseen labels."""
        common = range(len(self.labels)) if self.common is None else self.common
        inputs = np.full(len(self.labels) + 1, -1, np.int32)
        inputs[list(common)] = np.arange(len(common))
        return inputs

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) and getattr(other, "labels", self.labels) == self.labels

    def __repr__(self) -> str:
        return f"Discrete({_SHOWN.repr(self.labels)})"


class LabelledMultiDiscrete(MultiDiscrete):
    """Choice i of part k stands for `labels[k][i]`, which is a number if `numeric[k]`."""

    def __init__(
        self, labels: Sequence[Sequence[str]], numeric: Sequence[bool] | None = None
    ) -> None:
        super().__init__([len(part) for part in labels])
        self.labels = [list(part) for part in labels]
        self.numeric = list(numeric or [False] * len(labels))

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) and getattr(other, "labels", self.labels) == self.labels

    def __repr__(self) -> str:
        return f"MultiDiscrete({_SHOWN.repr(self.labels)})"


def labels_by_part(space: Space | None) -> list[list[str]]:
    """The labels of each number in a value of `space`, or nothing if it has none."""
    if isinstance(space, LabelledDiscrete):
        return [space.labels]
    return space.labels if isinstance(space, LabelledMultiDiscrete) else []


def numeric_by_part(space: Space | None) -> list[bool]:
    if isinstance(space, LabelledDiscrete):
        return [space.numeric]
    return space.numeric if isinstance(space, LabelledMultiDiscrete) else []


def with_labels(space: Space, parts: Sequence[Sequence[str]]) -> Discrete | MultiDiscrete:
    """A labelled `space` with more labels after its own. They get no input yet."""
    if isinstance(space, LabelledMultiDiscrete):
        return LabelledMultiDiscrete(parts, space.numeric)
    assert isinstance(space, LabelledDiscrete)
    is_kept = space.common is not None or len(parts[0]) == len(space.labels)
    common = space.common if is_kept else range(len(space.labels))
    return LabelledDiscrete(parts[0], space.numeric, common, space.embedded)


def label_of(number: float) -> str:
    return repr(float(number)).removesuffix(".0")


def key_of(label: str) -> str:
    """Labels with one key are one label."""
    return (re.sub(WHOLE_NUMBER, r"\1", label) if label.endswith("0") else label).casefold()


def places_by_key(labels: Sequence[str]) -> dict[str, int]:
    """Each label's number by its key, and by what spreadsheets and pandas turn it into."""
    places = {key_of(label): place for place, label in enumerate(labels)}
    others = {k.lstrip("0") or "0": at for k, at in places.items() if k[:1] == "0" and k.isdigit()}
    if (gap := places.get(MISSING, places.get("na"))) is not None:
        others |= dict.fromkeys([MISSING, "na", *GAP_WORDS], gap)
    elif "none" in places:
        others[MISSING] = places["none"]
    return others | places


def numbered(labels: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """The place of each of `labels` among `known`, or -1."""
    places = places_by_key(known)
    return np.array([places.get(key_of(label), -1) for label in labels], np.int64)


def extended(known: Sequence[str], labels: Sequence[str]) -> list[str]:
    """`known`, followed by those of `labels` that it lacks."""
    new = {
        key_of(each): each
        for each, at in zip(labels, numbered(labels, known), strict=True)
        if at < 0
    }
    return [*known, *new.values()]
