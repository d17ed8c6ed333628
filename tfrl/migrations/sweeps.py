"""Reading the sweeps of earlier releases."""

from pathlib import Path
from typing import Any

from tfrl.migrations.run_folders import FORMER_RUN
from tfrl.migrations.settings import is_former, with_former_values
from tfrl.runtime import json_text

# A sweep records these, so that a later release can tell which defaults it ran under.
ADDED_SETTINGS = ["image_axes", "weight_averaging"]


def current_flags(stored: dict[str, Any], folder: Path, config_class: type) -> dict[str, Any]:
    """Trials that have yet to start must take the values that the earlier ones trained with.

    The defaults and presets of their time are gone, but a started trial records what they gave.
    """
    if not is_former(dict.fromkeys(stored.get("added_settings", ()))):
        return stored["flags"]
    varied = {*stored["search"], *(name for each in stored["candidates"] for name in each)}
    settings: dict[str, Any] = {}
    if started := min(folder.glob("trial-*/config.json"), default=None):
        settings = json_text.parse(started.read_bytes())["agent"]
    if not varied <= settings.keys():  # Another environment or length may have another preset.
        settings = {}
    settings = with_former_values(settings | stored["flags"], config_class)
    fixed = {name: value for name, value in settings.items() if name not in varied | {"seed"}}
    return fixed | (FORMER_RUN if stored["flags"].get("dataset") else {}) | stored["flags"]
