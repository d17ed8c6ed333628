"""Ends a command that has been told twice to stop, and still has not.

A simulator that hangs in compiled code keeps Python's signal handlers, and its threads, from
running. So the watchdog is another process, which reads each signal from `signal.set_wakeup_fd`.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Iterator

_PATIENCE_SECONDS = 3


@contextlib.contextmanager
def watched(numbers: Collection[int], echo_seconds: float) -> Iterator[None]:
    """Watch for the signals in `numbers`.

    A terminal and a launcher may both pass on one Ctrl-C, so a signal within `echo_seconds` of the
    first does not count as a second.
    """
    if os.name != "posix" or threading.current_thread() is not threading.main_thread():
        yield
        return
    command = [sys.executable, "-P", __file__, *map(str, (os.getpid(), echo_seconds, *numbers))]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
    ) as watchdog:
        assert watchdog.stdin is not None
        os.set_blocking(watchdog.stdin.fileno(), False)
        before = signal.set_wakeup_fd(watchdog.stdin.fileno(), warn_on_full_buffer=False)
        try:
            yield
        finally:
            signal.set_wakeup_fd(before)
            watchdog.kill()


def _watch(command: int, echo_seconds: float, numbers: Collection[int]) -> None:
    def signalled_within(seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            received = os.read(0, 1) if select.select([0], [], [], min(left, 0.5))[0] else None
            # The command's forked workers may hold the pipe open after it has gone.
            if received == b"" or os.getppid() != command:
                sys.exit()
            if received and received[0] in numbers:
                return True
        return False

    def ignore_for(seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while signalled_within(deadline - time.monotonic()):
            pass

    signalled_within(float("inf"))
    ignore_for(echo_seconds)
    if not signalled_within(_PATIENCE_SECONDS):
        _say("Still stopping. Ctrl-C again leaves at once, and keeps the last checkpoint.")
        signalled_within(float("inf"))
    ignore_for(_PATIENCE_SECONDS)
    _say("The run does not answer, and is killed. --resume goes on from its last checkpoint.")
    _kill_with_children(command)


def _say(text: str) -> None:
    with contextlib.suppress(OSError):
        print(f"\n{text}", file=sys.stderr, flush=True)


def _kill_with_children(command: int) -> None:
    import psutil

    for process in [parent := psutil.Process(command), *parent.children(recursive=True)]:
        if process.pid != os.getpid():
            with contextlib.suppress(psutil.Error):
                process.kill()


if __name__ == "__main__":
    _watch(int(sys.argv[1]), float(sys.argv[2]), [int(word) for word in sys.argv[3:]])
