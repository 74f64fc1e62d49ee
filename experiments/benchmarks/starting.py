"""How long the command takes to say anything."""

import subprocess
import sys
import time
from collections.abc import Iterator

from .measure import Measurement


def _seconds(*arguments: str) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return min(times)


def help_and_version() -> Iterator[Measurement]:
    peer = "import sklearn.preprocessing"
    theirs = _seconds("-c", peer)
    for flag in ("--help", "--version"):
        ours = _seconds("-m", "fedps_experiments", flag)
        yield Measurement(f"fedps {flag}", ours, theirs, "s", peer, at_most=0.2)


BENCHMARKS = [help_and_version]
