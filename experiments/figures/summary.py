"""Reading the results of training runs, and reducing them over repeats."""

from collections.abc import Iterator, Sequence

import pandas as pd

from ..config import APPROACHES
from ..results import RESULTS, ResultFolder

_LABELS = ("run", "dataset", "partition", "approach", "privacy", "train_privacy")
_NUMBERS = (
    "seed",
    "round",
    "accuracy",
    "majority_accuracy",
    "preprocess_rounds",
    "preprocess_bytes",
    "train_bytes",
)


def swept_keys(folder: ResultFolder) -> list[str]:
    """What tells settings apart, besides the data set."""
    return [key for key in folder.manifest().config.get("sweep", {}) if key != "dataset"]


def complete_rows(
    folder: ResultFolder, labels: Sequence[str], numbers: Sequence[str], required: bool
) -> pd.DataFrame:
    """The stored rows, each with these labels and numbers. There may be none, unless `required`."""
    rows = folder.read(labels)
    if rows.empty:
        if required:
            raise ValueError(f"{folder.path} holds no finished run yet")
        return rows
    for name in (*labels, *numbers):
        is_whole = name in rows and rows[name].notna().all()
        if not is_whole or (name in numbers and rows[name].dtype.kind not in "if"):
            raise ValueError(f'{folder.path / RESULTS} has no complete column "{name}"')
    return rows


def training_results(folder: ResultFolder, required: bool = True) -> pd.DataFrame:
    rows = complete_rows(folder, [*_LABELS, *swept_keys(folder)], _NUMBERS, required)
    if unknown := set(rows.get("approach", ())) - set(APPROACHES):
        raise ValueError(f"{folder.path / RESULTS} has the unknown approaches {sorted(unknown)}")
    return rows


def by_setting(rows: pd.DataFrame, keys: Sequence[str]) -> list[tuple[str, pd.DataFrame]]:
    """The rows of each data set and combination of `keys`, under a title."""
    groups = []
    for (dataset, *values), group in rows.groupby(["dataset", *keys], sort=False):
        details = [f"{key} = {value}" for key, value in zip(keys, values, strict=True)]
        groups.append((", ".join([dataset, *details]), group))
    return groups


def by_approach(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    for approach in APPROACHES:
        if len(own := rows[rows["approach"] == approach]):
            yield approach, own


def last_rounds(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.loc[rows.groupby("run", sort=False)["round"].idxmax()]


def final_summary(rows: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Each setting, partition and approach after its last round, over its repeats."""
    summaries = []
    for title, setting in by_setting(last_rounds(rows), keys):
        for partition, panel in setting.groupby("partition", sort=False):
            for approach, runs in by_approach(panel):
                labels = {"setting": title, "partition": partition, "approach": approach}
                spread = {"spread": runs["accuracy"].std(), "repeats": len(runs)}
                summaries.append(labels | runs[list(_NUMBERS[1:])].mean().to_dict() | spread)
    return pd.DataFrame(summaries)


def mean_and_spread(mean: float, spread: float) -> str:
    return f"{mean:.3f}" if pd.isna(spread) else f"{mean:.3f} ± {spread:.3f}"


def repeats_note(rows: pd.DataFrame, mark: str = "band") -> str:
    counts = rows.groupby(["partition", "approach"])["seed"].nunique()
    if counts.max() == 1:
        return "Preprocessing (one run each)"
    number = counts.max() if counts.nunique() == 1 else f"{counts.min()} to {counts.max()}"
    return f"Preprocessing (mean of {number} repeats; {mark}: lowest to highest)"
