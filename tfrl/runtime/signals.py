"""Answering the signals that ask a process to stop."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import NoReturn

# Ctrl-C, `kill` or a scheduler, and a terminal that has closed.
STOPPING = tuple(each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP"))
# A launcher such as `timeout` passes on a signal that the whole group got, so one can come twice.
ECHO_SECONDS = 0.1


class Abandoned(KeyboardInterrupt):
    """A signal stopped the work at once, with no checkpoint saved."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(signal_number).name}.")
        self.signal_number = signal_number


def abandon(number: int) -> NoReturn:
    raise Abandoned(number)


def die(number: int) -> None:
    """End the process as the signal would have, had nothing handled it."""
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def unhandled() -> list[signal.Signals]:
    """The signals that would end the process at once, with no `finally` run."""
    return [number for number in STOPPING if signal.getsignal(number) is signal.SIG_DFL]


def heeded() -> list[signal.Signals]:
    """All of `STOPPING`, but for a hang-up that is ignored, as under `nohup`."""
    return [n for n in STOPPING if n.name != "SIGHUP" or signal.getsignal(n) is not signal.SIG_IGN]


@contextlib.contextmanager
def handled(numbers: Iterable[int], respond: Callable[[int], None]) -> Iterator[None]:
    """Call `respond` on these signals. Python allows that on the main thread alone."""
    process = os.getpid()

    def handler(number: int, frame: FrameType | None) -> None:
        # A forked child inherits the handler, and whoever made it expects it to be stoppable.
        (respond if os.getpid() == process else die)(number)

    with contextlib.ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                # A handler that was set from C reads as None, and cannot be put back.
                before = signal.signal(number, handler) or signal.SIG_DFL
                undo.callback(signal.signal, number, before)
        yield
