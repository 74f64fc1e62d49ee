"""Swept mechanisms, widths and algorithms as curves of one plot, named for what really ran."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from ..config import WITHOUT_NOISE
from .summary import as_written, last_rounds, named_value, without_epsilon

_CURVE_KEYS = {"privacy", "mechanisms", "algorithm", "compressor", "bits", "unit", "noise"}


def curve_keys(swept: Sequence[str]) -> list[str]:
    """The swept keys that make curves. Any other makes pages."""
    return [key for key in swept if key.removeprefix("training.").split(".")[0] in _CURVE_KEYS]


def page_keys(swept: Sequence[str]) -> list[str]:
    return [key for key in swept if key not in curve_keys(swept)]


def as_curves(rows: pd.DataFrame, swept: Sequence[str], config: Mapping[str, Any]) -> pd.DataFrame:
    """`series` names each row's curve, and `family` is that name without its ε."""
    runs = last_rounds(rows).set_index("run")
    runs["spent"] = runs["total_epsilon"].fillna(runs["epsilon"])
    setting = ["dataset", "partition", "series", *swept]
    runs["spent"] = runs.groupby(setting)["spent"].transform("max")
    is_one_approach = runs["approach"].nunique() == 1
    series, family = {}, {}
    for run_id, run in runs.iterrows():
        keys = [key for key in curve_keys(swept) if _is_read(key, run, config)]
        is_implied = run["series"] == "federated" or is_one_approach
        if run["approach"] == "federated" and "mechanisms" in config:
            is_implied = False
        head = [] if is_implied else [run["series"]]
        others = [key for key in keys if not key.endswith("epsilon")]
        series[run_id] = _with_epsilon(_joined(head, keys, run), run)
        family[run_id] = without_epsilon(_joined(head, others, run))
    named = rows.assign(series=rows["run"].map(series), family=rows["run"].map(family))
    # A run that ignores a key has the same rows under each of its values.
    curve = ["dataset", "partition", "approach", "series", *page_keys(swept)]
    return named.drop_duplicates([*curve, "seed", "round"])


def _is_read(key: str, run: pd.Series, config: Mapping[str, Any]) -> bool:
    """Whether the swept value of `key` is the one that this run used."""
    is_federated = run["approach"] == "federated"
    entry = as_written(run["mechanism"]) if is_federated else None
    table, _, rest = key.partition(".")
    if table == "privacy":
        return is_federated or run["train_privacy"] == "dp"
    if table == "mechanisms":
        if entry == WITHOUT_NOISE:
            return not key.endswith(("epsilon", "delta"))
        return is_federated and (not rest or rest.partition(".")[0] == entry)
    own = config.get("mechanisms", {}).get(entry, {}).get("training", {})
    noise = own.get("noise") or run.get("training.noise") or config["training"].get("noise")
    if rest == "bits" and noise == "central":
        return False
    return rest.partition(".")[0] not in own


def _joined(head: list[str], keys: Sequence[str], run: pd.Series) -> str:
    parts = [*head, *(_part(key, run) for key in keys)]
    return ", ".join(filter(None, parts)) or run["series"]


def _part(key: str, run: pd.Series) -> str:
    value, last = run[key], key.rpartition(".")[2]
    if last in ("privacy", "mechanism", "algorithm", "compressor", "use"):
        return value
    if last == "bits":
        return f"{value} bits"
    if last == "noise":
        return "central noise" if value == "central" else ""
    if last == "epsilon":
        is_spent = pd.isna(run["spent"]) or math.isclose(float(value), run["spent"], rel_tol=0.02)
        return f"ε = {value}" if is_spent else named_value(key, value)
    return named_value(last, value)


def _with_epsilon(name: str, run: pd.Series) -> str:
    if pd.isna(run["spent"]):
        return name
    if "ε" not in name:
        name += f", ε = {run['spent']:.3g}"
    return name if pd.notna(run["total_epsilon"]) else f"{name} (preprocessing only)"
