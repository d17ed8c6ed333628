"""What every command shares: flag parsing, and one line in place of a traceback."""

import sys
import warnings
from collections.abc import Callable
from typing import NoReturn

from absl import app, flags, logging

from tfrl.errors import Interrupted, TfrlError


def fail(message: object, status: int = 1) -> NoReturn:
    print("error:", " ".join(str(message).split()), file=sys.stderr)
    sys.exit(status)


def run(main: Callable[[list[str]], None], *, takes_arguments: bool = False) -> NoReturn:
    """Parse the flags and call `main` with the positional arguments."""

    def parse(argv: list[str]) -> list[str]:
        try:
            arguments = flags.FLAGS(argv)[1:]
        except flags.Error as error:
            fail(error, status=2)
        if arguments and not takes_arguments:
            fail(f"unexpected argument {arguments[0]!r}; flags look like --name=value", status=2)
        return arguments

    def guarded(arguments: list[str]) -> None:
        logging.set_verbosity(logging.ERROR)
        warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
        try:
            main(arguments)
        except (TfrlError, OSError) as error:
            fail(error)
        except Interrupted as stop:
            print("\n" + " ".join([str(stop), *getattr(stop, "__notes__", [])]), file=sys.stderr)
            sys.exit(128 + stop.signal_number)
        except KeyboardInterrupt:
            fail("interrupted", status=130)

    app.run(guarded, flags_parser=parse)
