"""Reading the run folders of earlier releases."""

from typing import Any

import numpy as np

# What runs did up to 6fd59ec, for the settings that they do not state.
FORMER_RUN = {"holdout": 0.0, "holdout_by": "position", "reading_rules": 1}


def current_config(config: dict[str, Any]) -> dict[str, Any]:
    """The first release recorded no devices, and its location only if `run_dir` was given."""
    absent: dict[str, Any] = {"execution": {}, "location": config["run"].get("run_dir") or ""}
    return absent | config | {"run": FORMER_RUN | config["run"]}


def held_out_by_position(episodes: int, share: float) -> np.ndarray:
    # Unlike a Generator's, this stream is the same in every release of NumPy.
    return np.random.RandomState(0).permutation(episodes) < round(share * episodes)
