"""One line that says how far a slow fit has come, for someone who is watching."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console

from fedps.protocol.schema import printable

Progress = Callable[[int, str], None]

QUIET_SECONDS = 3.0
_REFRESH_SECONDS = 0.2


@contextmanager
def reporting(progress: bool | Progress) -> Iterator[Progress | None]:
    """Whom to tell of each round. For True, that is a terminal or a notebook, but no log."""
    if callable(progress):
        yield progress
        return
    if not (progress and _is_watched()):
        yield None
        return
    line, has_ended, width = "", threading.Event(), Console(stderr=True).width - 1

    def note(number: int, step: str) -> None:
        nonlocal line
        line = printable(f"FedPS, round {number}: {step}")[:width]

    def show() -> None:
        # In a thread, since a single round can take minutes.
        shown, pause = "", QUIET_SECONDS
        while not has_ended.wait(pause):
            if (latest := line) != shown:
                print(latest.ljust(len(shown)), end="\r", file=sys.stderr, flush=True)
            shown, pause = latest, _REFRESH_SECONDS
        if shown:
            print(" " * len(shown), end="\r", file=sys.stderr, flush=True)

    (thread := threading.Thread(target=show, daemon=True)).start()
    try:
        yield note
    finally:
        has_ended.set()
        thread.join()


def _is_watched() -> bool:
    return sys.stderr is not None and (sys.stderr.isatty() or Console().is_jupyter)
