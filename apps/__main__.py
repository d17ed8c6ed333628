"""The `tfrl` command, which runs one of the programs beside this file."""

import difflib
import runpy
import sys
from pathlib import Path

_COMMANDS = {
    "train": "Train an agent, score it and export it.",
    "evaluate": "Score a saved agent in an environment, or estimate its return from logged data.",
    "export": "Export a saved agent as a SavedModel, or as a LiteRT or ONNX model.",
    "serve": "Serve an exported agent over TensorFlow Serving's REST API.",
    "collect": "Roll out a saved or a random policy into a dataset.",
    "sweep": "Train many seeds, a grid or an Optuna search, and rank the results.",
    "plot": "Compare runs and sweeps.",
}


def _usage() -> str:
    listed = "\n".join(f"  {command:<9} {summary}" for command, summary in _COMMANDS.items())
    return (
        f"usage: tfrl COMMAND [--flag=value ...]\n\n{listed}\n\n"
        "tfrl COMMAND --help lists a command's flags. Start with: tfrl train --algo=a2c"
    )


def main() -> None:
    command, *arguments = sys.argv[1:] or ["--help"]
    if command in ("--help", "-h", "help"):
        print(_usage())
        return
    if command not in _COMMANDS:
        close = difflib.get_close_matches(command, _COMMANDS, n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        print(
            f"error: Unknown command {command!r}.{hint} The commands are: {', '.join(_COMMANDS)}.",
            file=sys.stderr,
        )
        sys.exit(2)
    sys.argv[1:] = arguments
    # As under `python -m`, --algo=module:Name finds a module in the current folder.
    sys.path.append(str(Path.cwd()))
    runpy.run_module(f"apps.{command}", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
