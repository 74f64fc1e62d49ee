"""Runs in local processes, which end with their parent."""

import os
import threading
import time
import warnings
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor
from typing import Any

import joblib
from joblib.parallel import LokyBackend, get_active_backend

_SECONDS_BETWEEN_CHECKS = 0.2


def results_of(tasks: Sequence[Callable[[], Any]], jobs: int | None) -> Generator[Any, None, None]:
    """Each task's result, as soon as it is there."""
    # A backend that the caller chose is left alone. On Windows, orphans keep their parent's id.
    is_tethered = os.name == "posix" and type(get_active_backend()[0]) is LokyBackend
    pool = joblib.Parallel(
        min(jobs or joblib.cpu_count(), len(tasks)),
        _TetheredBackend() if is_tethered else None,
        return_as="generator_unordered",
        batch_size=1,
    )
    try:
        with warnings.catch_warnings():
            # joblib replaces a worker whose memory has grown. That loses no run.
            warnings.filterwarnings("ignore", "A worker stopped while some jobs")
            yield from pool([joblib.delayed(task)() for task in tasks])
    except BrokenExecutor as error:
        raise OSError(
            "a worker process died, perhaps for lack of memory. Finished work is kept: "
            "run the command again, with fewer --jobs."
        ) from error


class _TetheredBackend(LokyBackend):
    """joblib's processes, with an initializer, which joblib 1.4 takes in no other way."""

    def configure(self, *arguments: Any, **options: Any) -> int:
        options.update(initializer=_end_with, initargs=(os.getpid(),))
        return super().configure(*arguments, **options)


def _end_with(parent: int) -> None:
    """A parent that is killed cannot stop its workers, so each one watches for that itself."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_SECONDS_BETWEEN_CHECKS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
