"""Export a saved agent as the next numbered SavedModel, or as a LiteRT model.

python -m apps.export --model=FILE.keras --export_dir=DIR [--format=litert]
"""

from pathlib import Path
from typing import Annotated

from apps import _flags, _program
from tfrl import files
from tfrl.agents.loading import load_agent
from tfrl.errors import InputError
from tfrl.serving.export import export_next_version
from tfrl.settings import Config, Option


class Settings(Config):
    model: Annotated[str | None, Option("A .keras agent.")] = None
    export_dir: Annotated[
        str | None, Option("Gets the next numbered version, or for LiteRT a MODEL.tflite.")
    ] = None
    format: Annotated[str, Option("What to write.", choices=("saved_model", "litert"))] = (
        "saved_model"
    )


def main(_: list[str]) -> None:
    settings = Settings(**_flags.given(Settings))
    if not settings.model or not settings.export_dir:
        raise InputError("--model=FILE.keras and --export_dir=DIR are needed.")
    directory, agent = Path(settings.export_dir), load_agent(settings.model)
    files.require_writable(directory)
    if settings.format == "litert":
        path = directory / f"{Path(settings.model).stem}.tflite"
        agent.export(path, format="litert")
        print(f"LiteRT model: {path}")
    else:
        print(f"SavedModel: {export_next_version(agent, directory)}")


if __name__ == "__main__":
    _flags.define(Settings)
    _program.run(main)
