"""What a benchmark reports, and how it times its work."""

import importlib
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import ModuleType

_LONG_SECONDS = 10


class Skipped(Exception):
    """A benchmark cannot run here. The text says what it lacks."""


@dataclass(frozen=True)
class Measurement:
    """Our figure beside a peer's, in the same `unit`.

    The target bounds `ours / peer`: `at_most` for a cost, `at_least` for a rate. To hold a figure
    against a fixed limit, give the limit as the peer, with `at_most=1`.
    """

    name: str
    ours: float
    peer: float
    unit: str
    peer_name: str = ""
    at_most: float | None = None
    at_least: float | None = None

    @property
    def ratio(self) -> float:
        return self.ours / self.peer

    @property
    def target(self) -> str:
        bounds = (("≥", self.at_least), ("≤", self.at_most))
        return ", ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None)

    @property
    def met(self) -> bool:
        high_enough = self.at_least is None or self.ratio >= self.at_least
        return high_enough and (self.at_most is None or self.ratio <= self.at_most)


Benchmark = Callable[[], Iterable[Measurement]]


def cpu_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The least CPU time of `repeats` calls, which leaves out warm-up and a busy machine.

    A call that takes over `_LONG_SECONDS` is not repeated, since it averages those out itself.
    """
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
        if min(times) > _LONG_SECONDS:
            break
    return min(times)


def require(module: str, package: str | None = None) -> ModuleType:
    """Import a peer, or skip the benchmark with a note on what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Skipped(f"needs {module}: pip install {package or module}") from error
