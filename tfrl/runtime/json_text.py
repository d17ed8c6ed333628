"""Reading JSON that may be damaged, or written by someone else."""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tfrl.errors import InputError, TfrlError
from tfrl.runtime import files

# Python's parser takes far deeper nests than `repr`, `copy` and `json.dumps` can then handle.
DEEPEST = 64


def parse(text: str | bytes, load: Callable[[Any], Any] = json.loads) -> Any:
    """What `load` makes of `text`. A nest that is too deep is a `ValueError` too."""
    with contextlib.suppress(RecursionError):
        level = [value := load(text)]
        for _ in range(DEEPEST + 1):
            nests = (each for each in level if isinstance(each, dict | list))
            level = [x for nest in nests for x in (nest.values() if type(nest) is dict else nest)]
            if not level:
                return value
    raise ValueError(f"its JSON is nested more than {DEEPEST} deep")


def write_versioned(path: Path, version: int, content: Mapping[str, Any]) -> None:
    files.write_text(path, json.dumps({"format_version": version, **content}, indent=2) + "\n")


@contextlib.contextmanager
def read_versioned(path: Path, newest: int) -> Iterator[dict[str, Any]]:
    """Yield what `write_versioned` was given. Faults inside the block are blamed on the file."""
    with blaming(path):
        version = typed(content := parse(path.read_bytes()), "format_version", int)
    if version > newest:
        raise InputError(f"{path} has format {version}, which needs a newer tfrl.")
    del content["format_version"]
    with blaming(path):
        yield content


def typed(content: Any, key: str, *kinds: type | None) -> Any:
    """`content[key]`, which must be of one of these types. None allows it to be absent."""
    value = content.get(key) if None in kinds else content[key]
    if type(value) not in kinds and value not in kinds:
        raise ValueError(f"its {key!r} cannot be {value!r:.60}")
    return value


@contextlib.contextmanager
def blaming(source: object) -> Iterator[None]:
    """A key that is missing or a value of the wrong type, inside the block, is `source`'s fault."""
    try:
        yield
    except TfrlError as error:
        error.add_note(f"That comes from {source}.")
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{source} is damaged, or not tfrl's: {cause}.") from error
