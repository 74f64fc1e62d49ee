"""`fedps transform` on Cover as a CSV file: its memory as the file grows, and its speed."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import fedps
from fedps.apply.applying import transform_file
from fedps.csvfiles import ReadOptions
from fedps.recipes.steps import build_pipeline

from .data import cover_features
from .measure import Measurement, cpu_seconds, require

COPIES = 10

# A child starts with its parent's peak memory, so a small process in between takes the reading.
_LAUNCHER = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def _prepare(folder: Path, n_rows: int | None = None) -> tuple[Path, Path]:
    """A fitted file that scales Cover's ten continuous columns, and the rows as CSV."""
    table = pd.DataFrame(cover_features()[:n_rows].astype(int)).add_prefix("x")
    recipe = build_pipeline([{"use": "StandardScaler", "columns": list(table.columns[:10])}])
    fedps.save(fedps.Federation([table[::2], table[1::2]]).fit(recipe), folder / "fitted.json")
    table.to_csv(folder / "cover.csv", index=False)
    return folder / "fitted.json", folder / "cover.csv"


def _peak_megabytes(fitted: Path, rows: Path) -> float:
    command = ["-m", "fedps_experiments", "transform", str(fitted), str(rows), f"--out={rows}.csv"]
    peak = subprocess.check_output([sys.executable, "-c", _LAUNCHER, sys.executable, *command])
    return int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e6


def transform_memory() -> Iterator[Measurement]:
    require("resource")
    with tempfile.TemporaryDirectory() as folder:
        fitted, once = _prepare(Path(folder))
        many = once.with_name("many.csv")
        with once.open("rb") as source, many.open("wb") as sink:
            header = source.readline()
            sink.write(header)
            for _ in range(COPIES):
                source.seek(len(header))
                shutil.copyfileobj(source, sink)
        peaks = [_peak_megabytes(fitted, rows) for rows in (many, once)]
    name = f"fedps transform, peak memory on {COPIES} × Cover"
    yield Measurement(name, peaks[0], peaks[1], "MB", "1 × Cover", at_most=1.1)


def transform_speed() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as folder:
        fitted, rows = _prepare(Path(folder), 100_000)
        out = rows.with_name("out.csv")
        ours = cpu_seconds(lambda: transform_file(fitted, rows, out, ReadOptions()))
        peer = cpu_seconds(
            lambda: fedps.load(fitted).transform(pd.read_csv(rows)).to_csv(out, index=False)
        )
    yield Measurement("fedps transform, 100,000 rows", ours, peer, "s", "pandas, in memory")


BENCHMARKS = [transform_speed, transform_memory]
