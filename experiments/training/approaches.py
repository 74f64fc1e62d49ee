"""The five ways of preprocessing that the paper compares. FedAvg trains on what each gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.preprocessing import OrdinalEncoder

import fedps
from fedps.dp.outputs import why_not_row_wise
from fedps.recipes.steps import build_pipeline
from fedps.registry import declaration_of, steps_in
from privacy import from_config
from privacy.simulation import SERVER

from ..config import Config
from ..data.datasets import Dataset, default_steps, text_columns
from ..metrics import Examples
from . import client_dp, dropouts, fedsgd
from .parties import Parties
from .shards import Shards, Stream


@dataclass(frozen=True)
class Prepared:
    """Each client's transformed training and test rows, and what it cost to get them."""

    train: list[np.ndarray]
    test: list[np.ndarray]
    parties: Parties
    rounds: int = 0
    bytes: int = 0
    epsilon: float | None = None
    bytes_up: int = 0

    def examples(self, data: Dataset, shards: Shards) -> tuple[list[Examples], Examples]:
        """Each client's training examples, and all the test shards as one."""
        test = np.concatenate([part for part in self.test if len(part)])
        y = data.targets
        clients = [
            Examples(X.reshape(len(rows), test.shape[1]), y[rows])
            for X, rows in zip(self.train, shards.train, strict=True)
        ]
        mean = float(data.y.mean()) if data.n_classes == 1 else 0.0
        return clients, Examples(test, y[np.concatenate(shards.test)], mean, data.y_scale)


def recipe(data: Dataset, config: Config, seed: int) -> Any:
    """The unfitted steps. Every approach fits on all the rows it has, and draws from `seed`."""
    steps = default_steps(config.dataset, data.X) if config.steps is None else config.steps
    pipeline = build_pipeline(steps, text_columns(data.X))
    fixed: dict[str, int | None] = {}
    for key, value in pipeline.get_params().items():
        option = key.rpartition("__")[2]
        if option == "subsample":
            fixed[key] = None
        elif option == "random_state" and value is None:
            fixed[key] = seed
    return pipeline.set_params(**fixed)


def as_parquet(rows: pd.DataFrame) -> bytes:
    """Raw rows as a client would upload them: compressed, and with little metadata."""
    return rows.to_parquet(index=False, store_schema=False, write_statistics=False)


def centralized(data: Dataset, shards: Shards, config: Config, seed: int) -> Prepared:
    """Clients upload their raw rows, counted as Parquet, and the server fits on the pool."""
    steps, parties, uploads = recipe(data, config, seed), _parties(shards, config, seed), {}
    for name, rows in zip(parties.names, shards.train, strict=True):
        with parties.meter.charging(name):
            uploads[name] = as_parquet(data.X.iloc[rows])
    parties.meter.end_round({}, uploads, patient=True)
    with parties.meter.charging(SERVER):
        fitted = _fit(steps, data, np.concatenate(shards.train))
    upload = sum(map(len, uploads.values()))
    train, test = _apply_fitted(fitted, steps, data, shards)
    return Prepared(train, test, parties, rounds=1, bytes=upload, bytes_up=upload)


def none(data: Dataset, shards: Shards, config: Config, seed: int) -> Prepared:
    """Raw numbers. A model needs numbers, so text gets shared codes, and NaN becomes 0."""
    raw, text = data.X.copy(deep=False), text_columns(data.X)
    if text:
        encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
        encoder.fit(data.X[text].iloc[np.concatenate(shards.train)])
        raw[text] = encoder.transform(data.X[text])
    coded = Dataset(raw, data.y, data.skew_feature)
    parts = _apply(lambda rows: rows.astype(float).fillna(0), coded, shards)
    return Prepared(*parts, _parties(shards, config, seed))


def transfer(data: Dataset, shards: Shards, config: Config, seed: int) -> Prepared:
    """Fitted on a public sample that no client holds."""
    steps = recipe(data, config, seed)
    train, test = _apply_fitted(_fit(steps, data, shards.public), steps, data, shards)
    return Prepared(train, test, _parties(shards, config, seed))


def local(data: Dataset, shards: Shards, config: Config, seed: int) -> Prepared:
    """Each client fits on its own training rows, and applies that to its test shard."""
    steps, train, test = recipe(data, config, seed), [], []
    parties = _parties(shards, config, seed)
    for client, (held, tested) in enumerate(zip(shards.train, shards.test, strict=True)):
        try:
            with parties.meter.charging(parties.names[client]):
                fitted = _fit(steps, data, held) if len(held) or len(tested) else None
            train.append(_transformed(fitted and fitted.transform, data, held))
            test.append(_transformed(fitted and fitted.transform, data, tested))
        except ValueError as error:
            raise ValueError(f'"{shards.names[client]}" failed alone: {error}') from error
    widths = {part.shape[1]: client for client, part in enumerate(train) if len(part)}
    if len(widths) > 1:
        few, many = (f'{w} at "{shards.names[widths[w]]}"' for w in sorted(widths)[:2])
        raise ValueError(
            f"clients' own fits give different numbers of columns ({few}, {many}), and one model "
            f'cannot take both. Remove "local" from approaches, or use steps of a fixed width.'
        )
    return Prepared(train, test, parties)


def federated(data: Dataset, shards: Shards, config: Config, seed: int) -> Prepared:
    """Fitted through the protocol. Clients that drop out of the fit still apply its result."""
    options, parties = config.preprocessing, _parties(shards, config, seed)
    tolerance = options.dropout_rate, config.clients, config.network
    mechanism = dropouts.tolerant_mechanism(config.privacy, *tolerance)
    rng = Stream.PREPROCESSING_DROPOUTS.rng(seed)
    lost = dropouts.draw(options.dropout_rate, config.clients, rng)
    federation = parties.federation(
        [data.X.iloc[rows] for rows in shards.train],
        [data.y[rows] for rows in shards.train],
        privacy=mechanism,
        sketch=fedps.Sketch(rank_error=options.rank_error) if options.rank_error else None,
        allow_row_disclosure=options.allow_row_disclosure,
        adversary=options.adversary,
        search=options.search,
        dropouts={dropouts.client_name(i): dropouts.worst_round(mechanism) for i in lost},
    )
    share = fedsgd.preprocessing_share(config, mechanism)
    steps = recipe(data, config, seed)
    with parties.meter.charging(SERVER):
        fitted = federation.fit(steps, budget_share=share)
    train = [_dense(part) for part in federation.transform(fitted)]
    test_parts = [data.X.iloc[rows] for rows in shards.test]
    test = [_dense(part) for part in federation.transform(fitted, test_parts)]
    ledger = federation.ledger
    up, down = sum(ledger.bytes_up.values()), sum(ledger.bytes_down.values())
    return Prepared(train, test, parties, ledger.rounds, up + down, ledger.epsilon, bytes_up=up)


BY_NAME = {each.__name__: each for each in (centralized, none, transfer, local, federated)}


def why_not_private(approach: str, data: Dataset, config: Config) -> str | None:
    """Why training under DP after this approach gives the raw rows no guarantee, if so."""
    if config.training.unit == "client":
        return None if client_dp.covers(approach) else "its preprocessing protects no whole client"
    if approach == "none":
        return None
    is_noisy = approach == "federated" and from_config(config.privacy).noisy
    if approach != "transfer" and not is_noisy:
        return "its preprocessing learns from the rows without noise"
    return _why_rows_mix(recipe(data, config, 0))


def _why_rows_mix(steps: Any) -> str | None:
    leaves = (step for step in steps_in(steps) if not declaration_of(step).parts)
    return next(filter(None, map(why_not_row_wise, leaves)), None)


def _parties(shards: Shards, config: Config, seed: int) -> Parties:
    return Parties(len(shards.train), config.network, seed)


def _fit(steps: Any, data: Dataset, rows: np.ndarray) -> Any:
    return clone(steps).fit(data.X.iloc[rows], data.y[rows])


def _apply_fitted(
    fitted: Any, steps: Any, data: Dataset, shards: Shards
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Steps that may mix rows get each shard alone, or one client's rows would move another's."""
    if not _why_rows_mix(steps):
        return _apply(fitted.transform, data, shards)
    train = [_transformed(fitted.transform, data, rows) for rows in shards.train]
    return train, [_transformed(fitted.transform, data, rows) for rows in shards.test]


def _apply(
    transform: Callable[[pd.DataFrame], Any], data: Dataset, shards: Shards
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """One call for all shards, since a call for each takes a minute at 1,000 clients."""

    def each(parts: list[np.ndarray]) -> list[np.ndarray]:
        ends = np.cumsum([len(rows) for rows in parts])
        return np.split(_transformed(transform, data, np.concatenate(parts)), ends[:-1])

    return each(shards.train), each(shards.test)


def _transformed(transform: Any, data: Dataset, rows: np.ndarray) -> np.ndarray:
    return _dense(transform(data.X.iloc[rows]) if len(rows) else np.empty((0, 0)))


def _dense(part: Any) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            matrix = np.array(
                part.toarray() if sparse.issparse(part) else part, np.float32, order="C"
            )
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"the steps leave values that are not numbers ({error}). Add an encoder for text "
            f"columns, and an imputer for missing values."
        ) from error
    if not np.isfinite(matrix).all():
        raise ValueError(
            "the steps leave missing or infinite values, which the model cannot take. "
            "Add an imputer, such as SimpleImputer."
        )
    return matrix
