"""One line that says how far a slow fit has come, for someone who is watching."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from rich.console import Console
from rich.text import Text

from fedps.protocol.schema import printable

Progress = Callable[[int, str], None]

QUIET_SECONDS = 3.0
_REFRESH_SECONDS = 0.2


@contextmanager
def reporting(progress: bool | Progress) -> Iterator[Progress | None]:
    """Whom to tell of each round. For True, that is a terminal or a notebook, but no log."""
    if callable(progress):
        yield progress
    elif progress and _is_watched():
        with _StatusLine() as line:
            yield line.update
    else:
        yield None


class _StatusLine:
    """It appears once a fit has taken QUIET_SECONDS, and is wiped when the fit ends.

    rich's own `status` needs ipywidgets in a notebook, whereas a carriage return works anywhere.
    """

    def __init__(self) -> None:
        self._console = Console(stderr=True, force_jupyter=False)
        self._text = ""
        self._has_ended = threading.Event()
        # A single round can take minutes, so the line cannot wait for the next one.
        self._thread = threading.Thread(target=self._show, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._has_ended.set()
        self._thread.join()

    def update(self, number: int, step: str) -> None:
        self._text = printable(f"FedPS, round {number}: {step}")

    def _show(self) -> None:
        shown = ""
        self._has_ended.wait(QUIET_SECONDS)
        while not self._has_ended.is_set():
            if self._text != shown:
                shown = self._text
                self._overwrite(shown)
            self._has_ended.wait(_REFRESH_SECONDS)
        if shown:
            self._overwrite("")

    def _overwrite(self, text: str) -> None:
        line = Text(text)
        line.truncate(self._console.width - 1, overflow="ellipsis", pad=True)
        self._console.print(line, end="\r", soft_wrap=True)


def _is_watched() -> bool:
    return sys.stderr is not None and (sys.stderr.isatty() or Console().is_jupyter)
