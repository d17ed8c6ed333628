"""Reading a .keras file, and what it says of its agent, without running anything that it names."""

import os
import zipfile
from pathlib import Path
from typing import Any

import keras

from tfrl.errors import InputError
from tfrl.runtime import json_text

_LARGEST_CONFIG = 2**26


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    if not Path(path).is_file():
        raise InputError(f"{path} is not a file. Expected a .keras agent.")
    try:
        with zipfile.ZipFile(path) as archive, archive.open("config.json") as entry:
            return dict(json_text.parse(entry.read(_LARGEST_CONFIG)))
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError, EOFError, RuntimeError) as error:
        raise InputError(f"{path} is cut short, damaged, or no .keras file: {error}") from error


def read_model(path: str | os.PathLike[str]) -> keras.Model:
    read_config(path)
    try:
        return keras.saving.load_model(Path(path).absolute())
    # A damaged file raises almost any type, depending on which part is read first.
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].partition(" Full object config")[0][:400]
        raise InputError(f"Cannot load {path} as a .keras agent: {cause}") from error
