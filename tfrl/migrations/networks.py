"""Reading the arguments of an `Actor`, a `Critic` or a `VAE` that an earlier release saved."""

from typing import Any

_RENAMED_HEADS = {"spread": "state_dependent", "point": "deterministic"}
# What an `Encoder` did before it had these arguments.
FORMER_ENCODER: dict[str, Any] = {"image_axes": "positional"}


def current_options(stored: dict[str, Any]) -> dict[str, Any]:
    head = stored.get("head")
    return stored | {"head": _RENAMED_HEADS.get(head, head)} if isinstance(head, str) else stored
