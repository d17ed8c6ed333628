"""The values that a stored agent or run takes for settings that were added after it was stored."""

from collections.abc import Mapping
from typing import Any

# Each gives what agents did before they had the setting.
_FORMER_VALUES = {"image_axes": "positional"}


def with_former_values(stored: Mapping[str, Any]) -> dict[str, Any]:
    return _FORMER_VALUES | dict(stored)
