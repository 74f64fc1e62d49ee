"""Reading the results of training runs, and reducing them over repeats."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ..config import APPROACHES
from ..results import RESULTS, ResultFolder

_LABELS = ("run", "dataset", "partition", "approach", "privacy", "train_privacy")
_NUMBERS = ("seed", "round", "preprocess_rounds", "preprocess_bytes", "train_bytes")
BASELINES = {
    "accuracy": ("majority_accuracy", "majority class"),
    "rmse": ("constant_rmse", "the mean"),
}
_BANDS = {"range": "; {}: lowest to highest", "ci": "; {}: 95% confidence interval", "none": ""}


def swept_keys(folder: ResultFolder) -> list[str]:
    """What tells settings apart, besides the data set."""
    return [key for key in folder.manifest().config.get("sweep", {}) if key != "dataset"]


def metrics_of(folder: ResultFolder) -> list[str]:
    return list(folder.manifest().config.get("metrics", ["accuracy"]))


def complete_rows(
    folder: ResultFolder, labels: Sequence[str], numbers: Sequence[str], required: bool
) -> pd.DataFrame:
    """The stored rows, each with these labels and numbers. There may be none, unless `required`."""
    rows = folder.read([*labels, "mechanism"])
    if rows.empty:
        if required:
            raise ValueError(f"{folder.path} holds no finished run yet")
        return rows
    for name in (*labels, *numbers):
        is_whole = name in rows and (name == "auc" or rows[name].notna().all())
        if not is_whole or (name in numbers and rows[name].dtype.kind not in "if"):
            raise ValueError(f'{folder.path / RESULTS} has no complete column "{name}"')
    return rows


def stored_results(folder: ResultFolder, required: bool = True) -> pd.DataFrame:
    metrics = metrics_of(folder)
    first = "rmse" if "rmse" in metrics else "accuracy"
    numbers = [*_NUMBERS, first, BASELINES[first][0], *metrics]
    rows = complete_rows(folder, [*_LABELS, *swept_keys(folder)], numbers, required)
    if unknown := set(rows.get("approach", ())) - set(APPROACHES):
        raise ValueError(f"{folder.path / RESULTS} has the unknown approaches {sorted(unknown)}")
    return rows


def completed(rows: pd.DataFrame) -> pd.DataFrame:
    """With the columns that a folder from an earlier release lacks."""
    later = {
        "total_epsilon": np.nan,
        "mechanism": rows["privacy"],
        "algorithm": "fedavg",
        "total_bytes": rows["preprocess_bytes"] + rows["train_bytes"],
    }
    return rows.assign(**{name: value for name, value in later.items() if name not in rows})


def training_results(folder: ResultFolder) -> pd.DataFrame:
    """The rows as figures show them. `series` names a row's curve: its mechanism or approach."""
    rows = completed(stored_results(folder))
    is_entry = (rows["approach"] == "federated") & ("mechanisms" in folder.manifest().config)
    rows["series"] = rows["mechanism"].where(is_entry, rows["approach"])
    for name in ("series", "dataset", "partition"):
        rows[name] = rows[name].map(as_written)
    for key in swept_keys(folder):
        rows[key] = rows[key].map(_readable(list(rows[key].unique())))
    return rows


def as_written(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it."""
    return cell[1:] if cell[:1] == "'" and cell[1:2] in tuple("=+-@\t\r") else cell


def _readable(cells: list[str]) -> dict[str, str]:
    """A swept table is shown by its kind, and by what sets it apart from others of that kind."""
    tables = {cell: _flat(_parsed(cell)) for cell in cells}
    labels = {}
    for cell, own in tables.items():
        kinds = {key: own[key] for key in own if key.rpartition(".")[2] in ("mechanism", "use")}
        rivals = [other for other in tables.values() if other.items() >= kinds.items()]
        apart = [
            key for key in own if key == "epsilon" or any(r.get(key) != own[key] for r in rivals)
        ]
        details = [f"{'ε' if key == 'epsilon' else key} = {own[key]}" for key in apart]
        labels[cell] = ", ".join([*map(str, kinds.values()), *details]) or as_written(cell)
    return labels if len(set(labels.values())) == len(cells) else {cell: cell for cell in cells}


def _parsed(cell: str) -> Any:
    try:
        return json.loads(cell)
    except ValueError:
        return cell


def _flat(value: Any, path: str = "") -> dict[str, Any]:
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {path[1:]: value} if path else {}
    return {k: v for key, item in value.items() for k, v in _flat(item, f"{path}.{key}").items()}


def by_setting(rows: pd.DataFrame, keys: Sequence[str]) -> list[tuple[str, pd.DataFrame]]:
    """The rows of each data set and combination of `keys`, under a title."""
    groups = []
    for (dataset, *values), group in rows.groupby(["dataset", *keys], sort=False):
        groups.append((", ".join([dataset, *map(named_value, keys, values)]), group))
    return groups


def named_value(key: str, value: str) -> str:
    return f"{key}: {value}" if " = " in value else f"{key} = {value}"


def by_series(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """In the order of the approaches, and then of the config's mechanisms."""
    for approach in APPROACHES:
        yield from rows[rows["approach"] == approach].groupby("series", sort=False)


def last_rounds(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.loc[rows.groupby("run", sort=False)["round"].idxmax()]


def margin(deviation: Any, repeats: Any) -> Any:
    """Half of Student's 95% confidence interval for a mean. NaN for one repeat."""
    return stats.t.ppf(0.975, repeats - 1) * deviation / np.sqrt(repeats)


def band_of(groups: Any, band: str) -> tuple[pd.Series, pd.Series]:
    if band == "range":
        return groups.min(), groups.max()
    half = margin(groups.std(), groups.count()).fillna(0) if band == "ci" else 0
    return groups.mean() - half, groups.mean() + half


def repeats_note(rows: pd.DataFrame, mark: str = "band", band: str = "range") -> str:
    counts = rows.groupby(["partition", "series"])["seed"].nunique()
    subject = "Preprocessing" if rows["series"].isin(APPROACHES).all() else "Mechanism"
    if counts.max() == 1:
        return f"{subject} (one run each)"
    number = counts.max() if counts.nunique() == 1 else f"{counts.min()} to {counts.max()}"
    return f"{subject} (mean of {number} repeats{_BANDS[band].format(mark)})"
