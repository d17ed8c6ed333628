"""Whether the numbers of one export mean what they meant in an earlier one."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from tfrl.datasets.names import normalize
from tfrl.serving.export import read_description
from tfrl.spaces.labels import key_of, labels_by_part
from tfrl.spaces.leaves import bounds
from tfrl.spaces.records import layout_of
from tfrl.spaces.spaces import Spaces


def recorded_spaces(folder: Path) -> Spaces | None:
    """None for a model that another program exported."""
    with contextlib.suppress(AssertionError, LookupError, OSError, TypeError, ValueError):
        return Spaces.from_config(read_description(folder)["spaces"])
    return None


def changed_meanings(old: Spaces, new: Spaces) -> Iterator[str]:
    """Labels may be added after the earlier ones, and no other change keeps their meaning."""
    before, after = (each.leaves | each.actions.leaves for each in (old, new))
    for name in sorted(before.keys() & after.keys()):
        earlier, later = labels_by_part(before[name]), labels_by_part(after[name])
        if bool(earlier) != bool(later) and _columns(old) and _columns(new):
            yield f"its {name} stands for {'labels' if later else 'plain numbers'}, unlike before"
        for labels, others in zip(earlier, later, strict=False):
            for number, label in enumerate(labels):
                if number >= len(others) or key_of(label) != key_of(others[number]):
                    now = repr(others[number]) if number < len(others) else "nothing"
                    yield f"in its {name}, {number} stands for {now}, and not for {label!r}"
                    break
    was, is_now = _columns(old), _columns(new)
    for place in sorted(was.keys() & is_now.keys()):
        if normalize(was[place]) != normalize(is_now[place]):
            yield f"it has the column {is_now[place]!r} in the place of {was[place]!r}"


def has_added_actions(old: Spaces, new: Spaces) -> bool:
    """Whether an agent that learned from logs has a lone choice, with more values than before."""
    if not (_columns(new) and len(old.actions.choices) == len(new.actions.choices) == 1):
        return False
    earlier, later = (next(iter(each.actions.leaves.values())) for each in (old, new))
    return (
        bool(bounds(earlier)[0] == bounds(later)[0]) and new.actions.choices > old.actions.choices
    )


def _columns(spaces: Spaces) -> dict[tuple[str, int], str]:
    layout = layout_of(spaces)
    fields = [*layout.observations, *layout.actions] if layout else []
    return {(field.leaf, field.place): field.column for field in fields}
