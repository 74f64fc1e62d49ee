"""Bytes, rounds and time for each preprocessor under each mechanism, beside a raw upload."""

import io
import time
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import msgspec
import numpy as np
import pandas as pd
from sklearn.impute import KNNImputer

from fedps.registry import declaration_of
from fedps.storage.settings import as_struct
from privacy import Mechanism, from_config

from ..config import Rate, choose
from ..data.datasets import Dataset
from ..training.approaches import as_parquet
from .base import (
    Case,
    Columns,
    Figures,
    Study,
    Tables,
    cost,
    estimator_of,
    select,
    split,
    timed_fit,
)

RAW_UPLOAD = "raw upload"


class Inputs(msgspec.Struct, frozen=True):
    """The keys of a preprocessor's table that are not scikit-learn's options.

    `columns` is "numeric", "text" or a list of names. `target` is a column, or a list of them for
    MultiLabelBinarizer. `gaps` is the share of cells to blank, and `without` lists mechanisms to
    skip.
    """

    columns: Columns = "numeric"
    target: str | tuple[str, ...] | None = None
    gaps: Rate = 0.0
    without: tuple[str, ...] = ()


class Costs(Study, frozen=True, kw_only=True):
    name: ClassVar[str] = "costs"

    mechanisms: Tables
    preprocessors: Tables

    def cases(self, data: Dataset) -> Iterator[Case]:
        if RAW_UPLOAD in self.mechanisms:
            raise ValueError(f'"{RAW_UPLOAD}" is always measured. Give the mechanism another name.')
        for table in self.mechanisms.values():
            from_config(table).quorum(self.clients)
        for name, table in self.preprocessors.items():
            try:
                inputs, estimator = read_entry(table)
                if inputs.target is None and declaration_of(estimator).reads_labels:
                    raise ValueError("it encodes labels. Name their column as its target.")
                inputs_of(data, inputs, self.seed)
                for mechanism in inputs.without:
                    choose("without", mechanism, self.mechanisms)
            except ValueError as error:
                raise ValueError(f'preprocessor "{name}": {error}') from error
            for mechanism in (*self.mechanisms, RAW_UPLOAD):
                if mechanism not in inputs.without:
                    yield {"preprocessor": name, "mechanism": mechanism}

    def measure(self, data: Dataset, case: Case, seed: int) -> Figures:
        inputs, estimator = read_entry(self.preprocessors[case["preprocessor"]])
        fixed = {"random_state": seed, "subsample": None}
        estimator.set_params(**{key: fixed[key] for key in estimator.get_params() if key in fixed})
        shards, (X, y) = self.shards(data, seed), inputs_of(data, inputs, seed)
        if case["mechanism"] == RAW_UPLOAD:
            read = [y] if declaration_of(estimator).reads_labels else [X, y]
            return _upload(split(pd.concat(read, axis=1), shards), estimator, y)
        mechanism = declared_for(X, self.mechanisms[case["mechanism"]])
        labels = None if y is None else split(y, shards)
        options = {"privacy": mechanism, "allow_row_disclosure": not mechanism.noisy}
        return timed_fit(split(X, shards), estimator, labels, search=self.search, **options)[1]


def read_entry(table: Mapping[str, Any]) -> tuple[Inputs, Any]:
    options = {key: value for key, value in table.items() if key not in Inputs.__struct_fields__}
    return as_struct(
        {key: table[key] for key in table if key not in options}, Inputs
    ), estimator_of(options)


def inputs_of(data: Dataset, inputs: Inputs, seed: int) -> tuple[pd.DataFrame, pd.Series | None]:
    X, target = select(data, inputs.columns), inputs.target
    if inputs.gaps:
        X = X.mask(np.random.default_rng(seed).random(X.shape) < inputs.gaps)
    if target is None:
        return X, None
    if isinstance(target, str):
        return X.drop(columns=target, errors="ignore"), select(data, (target,))[target]
    label_sets = select(data, target).to_numpy().tolist()
    return X, pd.Series(label_sets, name=" and ".join(target))


def declared_for(X: pd.DataFrame, table: Mapping[str, Any]) -> Mechanism:
    """The mechanism, without its declarations for columns that this fit does not have."""
    own = {
        key: {name: value for name, value in table[key].items() if name in X} or None
        for key in ("bounds", "categories")
        if isinstance(table.get(key), dict)
    }
    return from_config({**table, **own})


def _upload(parts: list[pd.DataFrame], estimator: Any, y: pd.Series | None) -> Figures:
    """Clients send the columns that the fit reads, and the server fits scikit-learn on the pool."""
    start = time.thread_time()
    files = [as_parquet(part) for part in parts]
    pool = pd.concat([pd.read_parquet(io.BytesIO(file), use_threads=False) for file in files])
    if declaration_of(estimator).reads_labels:
        estimator.fit(pool.squeeze("columns"))
    elif isinstance(estimator, KNNImputer):
        estimator.fit_transform(pool)
    else:
        labels = None if y is None else pool.pop(y.name)
        estimator.fit(pool, labels)
    return cost(parts, 1, sum(map(len, files)), 0, time.thread_time() - start)
