"""Reading the sweeps of earlier releases."""

from typing import Any

from tfrl.migrations.settings import with_former_values

# A sweep records these, so that a later release can tell which settings it never had.
ADDED_SETTINGS = sorted(with_former_values({}))


def current_flags(stored: dict[str, Any]) -> dict[str, Any]:
    """Trials that have yet to start must take the values that the earlier ones trained with."""
    known = stored.get("added_settings", ())
    former = {name: value for name, value in with_former_values({}).items() if name not in known}
    return former | stored["flags"]
