"""Export a saved agent as the next numbered SavedModel, or as a LiteRT or ONNX model.

python -m apps.export --model=FILE.keras --export_dir=DIR [--format=litert|onnx]
"""

from pathlib import Path
from typing import Annotated

from apps import _flags, _program
from tfrl.agent.loading import load_agent
from tfrl.errors import InputError
from tfrl.runtime import files
from tfrl.serving.export import export_next_version
from tfrl.settings import Config, Option

# The formats that are one file: each one's name and suffix.
_FILES = {"litert": ("LiteRT", "tflite"), "onnx": ("ONNX", "onnx")}


class Settings(Config):
    model: Annotated[str | None, Option("A .keras agent.")] = None
    trust: Annotated[bool, Option("Let the model's file name code to import and run.")] = False
    export_dir: Annotated[
        str | None, Option("Gets the next numbered version, or else MODEL.tflite or MODEL.onnx.")
    ] = None
    format: Annotated[str, Option("What to write.", choices=("saved_model", *_FILES))] = (
        "saved_model"
    )


def main(_: list[str]) -> None:
    settings = Settings(**_flags.given(Settings))
    if not settings.model or not settings.export_dir:
        raise InputError("--model=FILE.keras and --export_dir=DIR are needed.")
    directory, agent = Path(settings.export_dir), load_agent(settings.model, settings.trust)
    files.require_writable(directory)
    if settings.format in _FILES:
        name, suffix = _FILES[settings.format]
        path = directory / f"{Path(settings.model).stem}.{suffix}"
        agent.export(path, format=settings.format)
        print(f"{name} model: {path}")
    else:
        print(f"SavedModel: {export_next_version(agent, directory)}")


if __name__ == "__main__":
    _flags.define(Settings)
    _program.run(main)
