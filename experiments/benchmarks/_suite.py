"""Finding and running the benchmarks, for `fedps bench`."""

import importlib
import pkgutil
import warnings
from collections.abc import Sequence
from pathlib import Path

from threadpoolctl import threadpool_limits

from fedps.cli.terminal import say, status

from .. import terminal
from ..config import choose
from ..results import environment
from .measure import Benchmark, Measurement, Skipped


def discover() -> dict[str, Sequence[Benchmark]]:
    """Each topic's benchmarks. A topic is a module here that lists `BENCHMARKS`."""
    names = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    modules = {name: importlib.import_module(f".{name}", __package__) for name in names}
    return {name: m.BENCHMARKS for name, m in modules.items() if hasattr(m, "BENCHMARKS")}


def report(topics: Sequence[str]) -> bool:
    """Print a table for each topic, and return whether every measured target was met."""
    available = discover()
    all_met = True
    for topic in topics:
        choose("the topic", topic, available)
    say(", ".join(f"{name} {version}" for name, version in environment().items()))
    for topic in topics or available:
        measurements: list[Measurement] = []
        for benchmark in available[topic]:
            status(f"Measuring {topic}.{benchmark.__name__}")
            try:
                # Fits warn of rare values and of noise, which is beside the point here.
                with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
                    measurements.extend(benchmark())
            except Skipped as reason:
                say(f"Skipped {topic}.{benchmark.__name__}: {reason}")
        if measurements:
            header = ["benchmark", "peer", "unit", "ours", "peer's", "ratio", "target"]
            terminal.show_table(topic, header, map(_row, measurements), names=3)
        all_met &= all(each.met for each in measurements)
    return all_met


def _row(each: Measurement) -> list[str]:
    figures = [_figure(value) for value in (each.ours, each.peer, each.ratio)]
    verdict = each.target and f"{each.target} {'met' if each.met else 'MISSED'}"
    return [each.name, each.peer_name, each.unit, *figures, verdict]


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
