"""The values that a swept setting takes: a list of them, or a range to draw from."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from tfrl.errors import InputError

_VALUE = re.compile(r"\s*(?:\[([^\[\]]*)\]|([^,]+))")
_RANGE = re.compile(r"([\d._eE+-]+):([\d._eE+-]+)(:log)?")


@dataclasses.dataclass(frozen=True)
class Axis:
    """`values` holds the choices or, if there is a `scale`, the two ends of a range."""

    values: list[Any]
    scale: str | None = None

    def __post_init__(self) -> None:
        is_list = isinstance(self.values, list) and bool(self.values)
        if not is_list or (self.scale and not self.holds(self.values[0])):
            raise ValueError(f"{self.values!r:.60} is neither a list of values nor a range")

    def holds(self, value: Any) -> bool:
        if not self.scale:
            return value in self.values
        low, high = self.values
        return (0 if self.scale == "log" else -math.inf) < low <= value <= high


def parse_axes(entries: Iterable[str], read: Callable[[str, str], Any]) -> dict[str, Axis]:
    """Each entry is NAME=A,B,... or NAME=LOW:HIGH[:log]. `read(name, text)` gives one value."""
    axes = {}
    for entry in entries:
        name, _, text = (part.strip() for part in entry.partition("="))
        if name in axes:
            raise InputError(f"{name} is swept twice. List all its values in one place.")
        ends = _RANGE.fullmatch(text)
        texts = ends.groups()[:2] if ends else map("".join, _VALUE.findall(text))
        # Layer sizes become lists, so that they are the same after a trip through JSON.
        values = [read(name, each.strip()) for each in texts]
        values = [list(value) if isinstance(value, tuple) else value for value in values]
        if not values:
            raise InputError(f"Expected NAME=A,B,... or NAME=LOW:HIGH, not {entry!r}.")
        if len(set(map(repr, values))) < len(values):
            raise InputError(f"{name} has the same value twice in {text!r}.")
        axes[name] = _range(name, values, log=bool(ends[3])) if ends else Axis(values)
    return axes


def _range(name: str, ends: list[Any], log: bool) -> Axis:
    if type(ends[0]) not in (int, float):
        raise InputError(f"{name} is not a number, so it takes a list of values and no range.")
    if ends[0] > ends[1]:
        raise InputError(f"The range of {name} goes from low to high: {ends[1]}:{ends[0]}.")
    if log and ends[0] <= 0:
        raise InputError(f"A log range starts above 0, and that of {name} starts at {ends[0]}.")
    return Axis(ends, "log" if log else "linear")
