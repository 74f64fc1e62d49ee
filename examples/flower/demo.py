"""Fit the example recipe over a real SuperLink and three SuperNodes on this machine.

The rows are made up. The script checks the result against the same fit in one process, and stops
everything that it started.
"""

import argparse
import importlib.util
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from loopback import APP, Loopback

RECIPE = APP / "clinics" / "recipe.toml"
WARDS = {
    "clinic-a": ["cardiology", "surgery"],
    "clinic-b": ["surgery", "oncology"],
    "clinic-c": ["cardiology", "geriatrics"],
}


def make_sites(folder: Path) -> dict[str, Path]:
    """A folder for each clinic, with its rows and its site file. Gives the site files."""
    rng, site_files = np.random.default_rng(0), {}
    for number, (name, wards) in enumerate(WARDS.items()):
        n_rows = 100 * (number + 1)
        age = rng.normal(45 + 12 * number, 10, n_rows).round()
        weight = rng.normal(75, 12, n_rows).round(1)
        rows = {
            "patient": [f"{name}-{row:04}" for row in range(n_rows)],
            "age": age,
            "weight": np.where(rng.random(n_rows) < 0.1, np.nan, weight),
            "ward": rng.choice(wards, n_rows),
            "readmitted": (age + rng.normal(0, 8, n_rows) > 60).astype(int),
        }
        (folder / name).mkdir()
        pd.DataFrame(rows).to_csv(folder / name / f"{name}.csv", index=False)
        site_files[name] = folder / name / "site.toml"
        site_files[name].write_text(
            f'version = 1\nname = "{name}"\ndata = "{name}.csv"\n\n'
            f'[privacy]\nmechanism = "masking"\n'
        )
    return site_files


def demonstrate(folder: Path, training_rounds: int, recipe: Path = RECIPE) -> None:
    site_files, out = make_sites(folder), folder / "fitted.json"
    with Loopback(folder) as flower:
        flower.start_nodes(site_files)
        print("A SuperLink and three SuperNodes are up. Each round takes some seconds.", flush=True)
        run = flower.submit(
            {"recipe": str(recipe), "out": str(out), "training-rounds": training_rounds}
        )
        with (folder / "run.log").open(encoding="utf-8", errors="replace") as log:
            while run.poll() is None:
                print(log.read(), end="", flush=True)
                time.sleep(0.5)
            print(log.read(), flush=True)
    if not out.exists():
        sys.exit("The fit failed. Run again with --folder DIR to keep the sites' logs.")
    if training_rounds and "Trained weights" not in flower.log("run"):
        sys.exit("Training failed. Run again with --folder DIR to keep the sites' logs.")

    reference = folder / "in-process.json"
    files = [folder / name / f"{name}.csv" for name in site_files]
    command = ["fit", *files, "--recipe", recipe, "--out", reference]
    subprocess.run(
        [sys.executable, "-m", "fedps_experiments", *command], check=True, stdout=subprocess.DEVNULL
    )
    for path in (out, *(folder / name / "fitted.json" for name in site_files)):
        if path.read_bytes() != reference.read_bytes():
            sys.exit(f"{path} differs from the in-process fit.")
    print("The server and all three sites hold the in-process fit, bit for bit.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="a new folder in which to keep files and logs")
    parser.add_argument("--training-rounds", type=int, default=1, metavar="N")
    arguments = parser.parse_args()
    if importlib.util.find_spec("flwr") is None:
        parser.error("Flower is missing. Install FedPS with its extra: pip install '.[flower]'")
    if arguments.folder is not None and arguments.folder.exists():
        parser.error(f"{arguments.folder} exists already. Name a new folder.")
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda *_: sys.exit("Stopped."))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = (arguments.folder or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        demonstrate(folder, arguments.training_rounds)


if __name__ == "__main__":
    main()
