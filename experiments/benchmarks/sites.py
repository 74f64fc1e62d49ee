"""Real processes on 127.0.0.1, and the cost of checking the server."""

import re
import runpy
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import tomlkit
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fedps
from fedps import DifferentialPrivacy, Federation, Masking
from fedps.sites.roster import create_key, read_key, roster_line

from .data import cover_features
from .measure import Measurement, Skipped, cpu_seconds, require

_LOOPBACK = Path(__file__).parents[2] / "examples/flower/loopback.py"
_SCALER = '[[steps]]\nuse = "StandardScaler"\n'
_MEDIAN = '[[steps]]\nuse = "SimpleImputer"\nstrategy = "median"\n'


@contextmanager
def _sites(parts: Mapping[str, np.ndarray], steps: str) -> Iterator[Path]:
    """A folder with the recipe, and a folder in it for each party."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        roster = "[roster]\n"
        for name in ("server", *parts):
            own = folder / name
            own.mkdir()
            create_key(own / "site.key")
            roster += roster_line(name, read_key(own / "site.key")) + "\n"
            site = {"version": 1, "name": name}
            if name in parts:
                pd.DataFrame(parts[name]).add_prefix("x").to_csv(own / "rows.csv", index=False)
                site |= {"data": "rows.csv", "privacy": "masking"}
            (own / "site.toml").write_text(tomlkit.dumps(site))
        (folder / "flower.toml").write_text(steps)
        (folder / "recipe.toml").write_text(steps + roster)
        yield folder


def _served(folder: Path, names: list[str]) -> list[float]:
    """The times at which the server starts each round."""
    with ExitStack() as stack:

        def start(name: str, *arguments: str, **streams: Any) -> subprocess.Popen[str]:
            site = ["recipe.toml", "--site", f"{name}/site.toml"]
            command = [sys.executable, "-m", "fedps_experiments", *arguments, *site]
            options: Any = {"cwd": folder, "text": True, "stdout": subprocess.DEVNULL} | streams
            process = stack.enter_context(subprocess.Popen(command, **options))
            stack.callback(process.kill)
            return process

        server = start("server", "serve", "--port=0", stderr=subprocess.PIPE)
        times = []
        assert server.stderr is not None
        for line in server.stderr:
            if found := re.match(r"Listening on (\S+)", line):
                for name in names:
                    start(name, "join", found[1], stderr=subprocess.DEVNULL)
            if line.startswith("fit, round"):
                times.append(time.perf_counter())
        if server.wait():
            raise RuntimeError(f"fedps serve failed: {line}")
        return times


def _on_flower(folder: Path, names: list[str]) -> list[float]:
    """The times at which one site's log grows, which it does once in a round."""
    log = folder / names[0] / "log.jsonl"
    sizes: dict[int, float] = {}
    with runpy.run_path(str(_LOOPBACK))["Loopback"](folder) as flower:
        flower.start_nodes({name: folder / name / "site.toml" for name in names})
        run = flower.submit({"sites": ",".join(names), "recipe": str(folder / "flower.toml")})
        while run.poll() is None:
            if log.exists():
                sizes.setdefault(log.stat().st_size, time.perf_counter())
            time.sleep(0.05)
    return [*sizes.values()]


def round_time() -> Iterator[Measurement]:
    require("flwr", "'fedps[flower]'")
    if not _LOOPBACK.exists():
        raise Skipped("needs a clone, whose examples/flower starts Flower")
    rows = np.random.default_rng(0).normal(size=(3, 200, 3))
    parts = dict(zip(("north", "east", "south"), rows, strict=True))

    def seconds(run: Callable[[Path, list[str]], list[float]]) -> float:
        with _sites(parts, _MEDIAN + _SCALER) as folder:
            return float(np.diff(run(folder, [*parts])).mean())

    ours, theirs = seconds(_served), seconds(_on_flower)
    yield Measurement("a round of three sites", ours, theirs, "s", "Flower", at_most=1 / 50)


def thirty_sites() -> Iterator[Measurement]:
    X = cover_features()
    parts = {f"site-{k}": part for k, part in enumerate(np.array_split(X.astype(int), 30))}
    with _sites(parts, _SCALER) as folder:
        times = _served(folder, [*parts])
        scales = fedps.load(folder / "server/fitted.json")[0].scale_
    error = np.abs(scales / StandardScaler().fit(X).scale_ - 1).max()
    yield Measurement("Cover's scales at 30 sites", error, 1e-9, "error", "the limit", at_most=1)
    pooled = cpu_seconds(lambda: StandardScaler().fit(X))
    yield Measurement("its rounds before the last", times[-1] - times[0], pooled, "s", "pooled fit")


def active_mode() -> Iterator[Measurement]:
    X, noise = cover_features(), DifferentialPrivacy(1.0, bounds=(-200, 8000))
    cases = (
        ("Cover", X, Masking()),
        ("3,000 rows", X[:3000], Masking()),
        ("terrain, DP", X[:, :10], noise),
    )
    for name, rows, privacy in cases:
        costs = (_costs(rows, privacy, adversary) for adversary in ("active", "passive"))
        seconds, rounds = zip(*costs, strict=True)
        yield Measurement(f"active: {name}", seconds[0], seconds[1], "CPU s", "passive", at_most=3)
        yield Measurement(f"active: {name}", rounds[0], rounds[1], "rounds", "passive", at_most=1)


def _costs(rows: np.ndarray, privacy: Any, adversary: str) -> tuple[float, int]:
    def fit() -> int:
        fed = Federation(np.array_split(rows, 3), privacy=privacy, adversary=adversary)
        fed.fit(make_pipeline(SimpleImputer(strategy="median"), StandardScaler()))
        return fed.ledger.rounds

    return cpu_seconds(fit), fit()


BENCHMARKS = [round_time, thirty_sites, active_mode]
