"""Reading the run folders of earlier releases."""

from typing import Any


def current_config(config: dict[str, Any]) -> dict[str, Any]:
    """The first release recorded no devices, and its location only if `run_dir` was given."""
    absent: dict[str, Any] = {"execution": {}, "location": config["run"].get("run_dir") or ""}
    return absent | config
