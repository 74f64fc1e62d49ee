"""Reading the results of training runs, and reducing them over repeats."""

import json
import re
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
_ALGORITHMS = ("FedAvg", "FedSGD", "FedProx", "FedAdam", "FedYogi", "SCAFFOLD")
_TITLES = {title.lower(): title for title in _ALGORITHMS}
_EPSILON = re.compile(r"[, (]*(?:ε|epsilon) ?= ?[\d.]+(?:e[+-]?\d+)?\)?")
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
        may_be_undefined = name == "auc" or (name in numbers and ":" in name)
        is_whole = name in rows and (may_be_undefined or rows[name].notna().all())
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
        **dict.fromkeys(
            ("bytes_up", "bytes_down", "preprocess_bytes_up", "train_bytes_up"), np.nan
        ),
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
        rows[key] = rows[key].map(_readable(key, list(rows[key].unique())))
    rows["series"] = rows["series"].replace(_without_swept_epsilon(folder))
    return rows


def _without_swept_epsilon(folder: ResultFolder) -> dict[str, str]:
    """New names for the entries of [mechanisms] whose own may give an ε that did not run."""
    entries, swept = list(folder.manifest().config.get("mechanisms", {})), swept_keys(folder)
    renamed: dict[str, str] = {}
    for number, entry in enumerate(entries, 1):
        is_swept = f"mechanisms.{entry}.epsilon" in swept or f"mechanisms.{entry}" in swept
        name = without_epsilon(entry)
        if is_swept and name != entry:
            is_taken = name in entries or name in renamed.values()
            renamed[entry] = f"{name} #{number}" if is_taken else name
    return renamed


def without_epsilon(name: str) -> str:
    return _EPSILON.sub("", name).strip(", ") or "DP"


def as_written(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it."""
    return cell[1:] if cell[:1] == "'" and cell[1:2] in tuple("=+-@\t\r") else cell


def _readable(key: str, cells: list[str]) -> dict[str, str]:
    """A swept table is shown by its kind, and by what sets it apart from others of that kind."""
    tables = {cell: _flat(_parsed(cell)) for cell in cells}
    shows_all = key.endswith(("algorithm", "compressor"))
    names_code = shows_all or key.endswith(("mechanism", "use", "model"))
    labels = {}
    for cell, own in tables.items():
        if not own:
            labels[cell] = _short(cell) if names_code else as_written(cell)
            continue
        kinds = {name: own[name] for name in own if name.rpartition(".")[2] in ("mechanism", "use")}
        rivals = [other for other in tables.values() if other.items() >= kinds.items()]
        parts = [_short(str(kind)) for kind in kinds.values()]
        for name, value in own.items():
            differs = any(rival.get(name) != value for rival in rivals)
            if name == "epsilon":
                parts.append(f"ε = {value}")
            elif name not in kinds and (differs or shows_all):
                parts.append(f"{name} = {value}")
        labels[cell] = ", ".join(parts) or cell
    are_distinct = len(set(labels.values())) == len(cells)
    return labels if are_distinct else {cell: cell for cell in cells}


def _short(name: str) -> str:
    """An algorithm as its paper spells it, and a user's class without its module."""
    return _TITLES.get(name) or as_written(name).rpartition(":")[2]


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
    flat = {}
    for key, item in value.items():
        flat.update(_flat(item, f"{path}.{key}"))
    return flat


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
    if counts.max() == 1:
        note = "one run each"
    else:
        number = counts.max() if counts.nunique() == 1 else f"{counts.min()} to {counts.max()}"
        note = f"mean of {number} repeats{_BANDS[band].format(mark)}"
    if rows["series"].isin(APPROACHES).all():
        return f"Preprocessing ({note})"
    return note[0].upper() + note[1:]
