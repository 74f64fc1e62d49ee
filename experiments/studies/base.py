"""What the studies share: common settings, the clients' rows, and the cost of a fit."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from msgspec import Meta, Struct

import fedps
from fedps.recipes.steps import build_pipeline, declaration_for
from fedps.storage.settings import TOML_VERSION

from .. import config
from ..config import Config, Count, Search
from ..data import datasets
from ..data.datasets import Dataset
from ..training.shards import SPLIT_SEED, Shards, deal

# The labels that tell a study's runs apart, and the figures that one run gives.
Case = dict[str, Any]
Figures = dict[str, float]
Columns = str | tuple[str, ...]
Tables = Annotated[dict[str, dict[str, Any]], Meta(min_length=1)]


class Repeated(Struct, frozen=True, kw_only=True):
    """The settings of every study, whether or not it reads a data set."""

    name: ClassVar[str]

    version: int = TOML_VERSION
    clients: Count = 30
    repeats: Count = 3
    seed: Annotated[int, Meta(ge=0, lt=2**31)] = 0


class Study(Repeated, frozen=True, kw_only=True):
    """The config of a study on a data set, which also knows its cases and how to measure one."""

    dataset: str
    csv: dict[str, Any] = {}
    rows: Count | None = None
    partition: str = "iid"
    search: Search = "secure"

    def cases(self, data: Dataset) -> Iterator[Case]:
        """Raises whatever can be known to be wrong before any run."""
        raise NotImplementedError

    def measure(self, data: Dataset, case: Case, seed: int) -> Figures:
        raise NotImplementedError

    def experiment(self, **changes: Any) -> Config:
        """The training experiment that has the same data and clients."""
        shared: dict[str, Any] = {"dataset": self.dataset, "csv": self.csv, "clients": self.clients}
        shared["preprocessing"] = {"search": self.search}
        return config.settings(shared | {"partitions": [self.partition]} | changes)[0].config

    def sampled(self, data: Dataset) -> Dataset:
        """At most `rows` rows, and the same ones in every repeat."""
        if self.rows is None or self.rows >= len(data.y):
            return data
        kept = np.random.default_rng(SPLIT_SEED).choice(len(data.y), self.rows, replace=False)
        X, sites = data.X.iloc[kept].reset_index(drop=True), data.sites
        return Dataset(
            X, data.y[kept], data.skew_feature, sites=sites if sites is None else sites[kept]
        )

    def shards(self, data: Dataset, seed: int, clients: int | None = None) -> Shards:
        setting = self.experiment(clients=clients or self.clients)
        return deal(data, setting, self.partition, seed, public=False)


def select(data: Dataset, columns: Columns) -> pd.DataFrame:
    """The "numeric" or "text" columns, or those named. Numbers are float64, as a CSV file's are."""
    text = datasets.text_columns(data.X)
    if isinstance(columns, str):
        config.choose("columns", columns, ("numeric", "text"), ", or a list of names")
        names = [name for name in data.X if (name in text) == (columns == "text")]
    else:
        names = list(columns)
    for name in names:
        config.choose("a column", name, list(data.X.columns))
    if not names or len(set(names)) < len(names):
        raise ValueError(f"columns = {columns!r} must choose one or more columns, once each")
    return data.X[names].astype({name: np.float64 for name in names if name not in text})


def split(table: Any, shards: Shards) -> list[Any]:
    return [table.iloc[rows] for rows in shards.train]


def estimator_of(step: Mapping[str, Any]) -> Any:
    """The estimator of a table such as `{ use = "KMeans", n_clusters = 4 }`."""
    options = dict(step)
    known = declaration_for(str(options.pop("use", None)))
    if not known.reads_labels:
        return build_pipeline([{**step, "columns": "all"}])[0]
    return known.estimator().set_params(**options)


def timed_fit(
    parts: Sequence[Any], estimator: Any, y: Sequence[Any] | None = None, **options: Any
) -> tuple[Any, Figures]:
    """The fitted estimator and its cost over all parties. `options` are the Federation's.

    The bytes include helpers'. The time is all parties' work on one thread, with no network. Under
    Paillier it includes making the key, and one table of powers that simulated clients share but
    real ones would each build.
    """
    options.setdefault("allow_row_disclosure", True)
    federation = fedps.Federation(parts, y, **options)
    start = time.thread_time()
    fitted = federation.fit(estimator)
    if isinstance(fitted, fedps.LocalFit):
        # Its state stays with the clients, so most of its traffic comes when it is applied.
        federation.transform(fitted)
    seconds, ledger = time.thread_time() - start, federation.ledger
    sent = sum(ledger.bytes_up.values()), sum(ledger.bytes_down.values())
    return fitted, cost(parts, ledger.rounds, *sent, seconds)


def cost(parts: Sequence[Any], rounds: int, up: int, down: int, seconds: float) -> Figures:
    return {
        "clients": len(parts),
        "rows": sum(map(len, parts)),
        "rounds": rounds,
        "bytes_up": up,
        "bytes_down": down,
        "cpu_seconds": seconds,
    }
