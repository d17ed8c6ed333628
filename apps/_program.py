"""What every command shares: flag parsing, flags in messages, and errors in one line."""

import ast
import contextlib
import re
import shlex
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from absl import app, flags, logging

from apps import _startup, _watchdog  # noqa: F401
from tfrl.errors import Interrupted, TfrlError, without_secrets
from tfrl.runtime import signals
from tfrl.runtime.compile_cache.enabling import enable_compile_cache

_ARGUMENT = r'`(?P<name>\w+)(?:=(?P<value>"(?:\\.|[^"\\])*"|[^`"]+))?`'
# Messages quote a user's names and cells with repr.
_QUOTED = r"""(?<!\w)(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")(?!\w)"""


def as_flags(text: str) -> str:
    """Rewrite `name` and `name="value"` as --name and --name=value, if the command has that flag.

    Quoted text and what was typed on the command line are the user's, and stay as they are, but
    for a URL's password or token.
    """
    # In parts, since a message may show a path without its "./", or one name of a list.
    typed = {part for word in sys.argv[1:] for part in re.split("[=/,+]", word) if "`" in part}
    kept = [*map(re.escape, sorted(typed, key=len, reverse=True)), _QUOTED]
    pattern = "|".join([*kept, rf"(?<![\w/`]){_ARGUMENT}(?![\w/`])"])
    return re.sub(pattern, _as_flag, without_secrets(text))


def say(text: str) -> None:
    """Print a message of the library's."""
    print(as_flags(text), flush=True)


def remark(text: str) -> None:
    """The same, kept out of the standard output, which a program may be reading."""
    print(as_flags(text), file=sys.stderr)


def _as_flag(match: re.Match[str]) -> str:
    name = match["name"]
    if name is None or name not in flags.FLAGS:
        return match[0]
    if match["value"] is None:
        return f"--{name}"
    try:
        value = ast.literal_eval(match["value"])
    except (ValueError, SyntaxError):
        value = match["value"]  # A placeholder, such as PATH.
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no{name}"
    if isinstance(value, tuple | list):
        value = ",".join(map(str, value))
    return f"--{name}={shlex.quote('none' if value is None else str(value))}"


def _format_warning(
    message: Warning | str, category: type[Warning], filename: str, *_: object, **__: object
) -> str:
    # Gymnasium puts its own arguments in backticks, and its `seed` is not the command's.
    foreign = "gymnasium" in Path(filename).parts
    return f"warning: {(without_secrets if foreign else as_flags)(str(message))}\n"


def fail(message: object, status: int = 1) -> NoReturn:
    line = " ".join(filter(None, map(str.strip, str(message).splitlines())))
    print("error:", as_flags(line), file=sys.stderr)
    sys.exit(status)


def _with_notes(message: str, error: BaseException) -> str:
    notes = getattr(error, "__notes__", [])
    return " ".join([f"{message.rstrip('.')}.", *notes]) if notes else message


def run(
    main: Callable[[list[str]], None],
    *,
    takes_arguments: bool = False,
    compiles: bool = False,
    watched: bool = False,
) -> NoReturn:
    """Parse the flags and call `main` with the positional arguments.

    A command that `compiles` with XLA keeps the programs on disk. One that is `watched` is
    killed if a second Ctrl-C does not end it.
    """
    warnings.formatwarning = _format_warning
    if compiles:
        # Not in `main`: absl lets TensorFlow list its devices first, and then it is too late.
        enable_compile_cache()

    def parse(argv: list[str]) -> list[str]:
        try:
            arguments = flags.FLAGS(argv)[1:]
        except flags.Error as error:
            # absl repeats a value that it cannot read, and this one may hold a password.
            is_private = str(error).startswith("flag --env_kwargs=")
            fail(f"flag --env_kwargs: {error.__context__}" if is_private else error, status=2)
        if arguments and not takes_arguments:
            fail(f"unexpected argument {arguments[0]!r}; flags look like --name=value", status=2)
        return arguments

    def guarded(arguments: list[str]) -> None:
        logging.set_verbosity(logging.ERROR)
        watchdog = _watchdog.watched(signals.heeded(), signals.ECHO_SECONDS)
        try:
            with watchdog if watched else contextlib.nullcontext():
                main(arguments)
        except (TfrlError, OSError) as error:
            fail(_with_notes(str(error), error))
        except (Interrupted, signals.Abandoned) as stop:
            # The signal may also have ended the terminal, or the `tee` that reads this.
            with contextlib.suppress(OSError):
                print("\n" + without_secrets(_with_notes(str(stop), stop)), file=sys.stderr)
            sys.exit(128 + stop.signal_number)
        except KeyboardInterrupt as stop:
            fail(_with_notes("interrupted", stop), status=130)

    app.run(guarded, flags_parser=parse)
