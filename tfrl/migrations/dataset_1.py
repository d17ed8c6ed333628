"""Reading the spaces of datasets of version 1."""

from typing import Any

from tfrl.spaces.codec import SpaceConfig


def upgrade_space(version_1: dict[str, Any]) -> SpaceConfig:
    """Version 1 wrote {type: fields}. Its bounds, a number or nested lists, read as they are."""
    [(kind, fields)] = dict(version_1).items()
    match kind:
        case "Dict":
            fields = {"spaces": [[key, upgrade_space(part)] for key, part in fields]}
        case "Tuple":
            fields = {"spaces": [upgrade_space(part) for part in fields]}
        case "MultiBinary":
            fields = {"n": fields}
        case "MultiDiscrete":
            fields = {**fields, "n": fields["nvec"]}
    return {"type": kind, **fields}
