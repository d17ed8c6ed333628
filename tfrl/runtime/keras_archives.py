"""Reading a .keras file, with errors that name the file and the cause."""

import os
import zipfile
from pathlib import Path
from typing import Any

import keras

from tfrl.errors import InputError
from tfrl.runtime import json_text

_LARGEST_CONFIG = 2**28


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """What the file says of its model. Nothing that it names is run."""
    if not Path(path).is_file():
        raise InputError(f"{path} is not a file. Expected a .keras agent, such as a run saves.")
    try:
        with zipfile.ZipFile(path) as archive, archive.open("config.json") as entry:
            return dict(json_text.parse(entry.read(_LARGEST_CONFIG)))
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError, EOFError, RuntimeError) as error:
        raise InputError(f"{path} is cut short, damaged, or no .keras file: {error}") from error


def read_agent(path: str | os.PathLike[str]) -> Any:
    read_config(path)
    try:
        model = keras.saving.load_model(Path(path).absolute())
    # A damaged file raises almost any type, depending on which part is read first.
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].partition(" Full object config")[0][:400]
        raise InputError(f"Cannot load {path} as a .keras agent: {cause}") from error
    if not hasattr(model, "decide"):
        raise InputError(f"{path} holds a {type(model).__name__}, which is no tfrl agent.")
    return model
