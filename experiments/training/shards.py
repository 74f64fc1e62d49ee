"""Splitting a data set into what each client holds."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from ..config import Config, choose
from ..data import partitions
from ..data.datasets import Dataset
from .dropouts import client_name

# The paper's split. Every repeat has the same test set.
SPLIT_SEED = 42


class Stream(IntEnum):
    """Each use of the seed has its own stream, so that one setting never shifts another's draws."""

    PARTITION = 1
    TEST_SHARDS = 2
    PUBLIC_SAMPLE = 3
    PREPROCESSING_DROPOUTS = 4
    START = 5
    BATCHES = 6
    TRAINING_DROPOUTS = 7
    ASKED_CLIENTS = 8
    SLOW_CLIENTS = 9
    SERVER_STEP = 10
    PUBLIC_COMPRESSION = 11
    ROUNDING = 12

    def rng(self, seed: int, *position: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(self, *position)))


@dataclass(frozen=True)
class Shards:
    """Row numbers of the data set: each client's, and those of the public sample."""

    train: list[np.ndarray]
    test: list[np.ndarray]
    public: np.ndarray
    sites: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.sites or tuple(map(client_name, range(len(self.train))))


def n_clients(data: Dataset, config: Config, partition: str) -> int:
    if partition != partitions.BY_SITE:
        return config.clients
    if data.sites is None:
        raise ValueError(
            'the partition "by_site" needs rows that have sites. Name their column as csv.site, '
            "or list several files as dataset."
        )
    return len(data.sites.categories)


def deal(data: Dataset, config: Config, partition: str, seed: int, *, public: bool) -> Shards:
    """Partition the rows. With `public`, a sample is then taken away from the clients."""
    train, test = data.split or train_test_split(
        np.arange(len(data.y)), test_size=config.test_size, random_state=SPLIT_SEED
    )
    clients, sites = n_clients(data, config, partition), ()
    if clients > len(train):
        raise ValueError(f"clients is {clients}, but there are {len(train)} training rows")
    if partition == partitions.BY_SITE and data.sites is not None:
        codes, sites = data.sites.codes, tuple(data.sites.categories)
        held, tested = ([r[codes[r] == site] for site in range(clients)] for r in (train, test))
    else:
        held = [train[each] for each in _positions(data, config, partition, train, seed)]
        # A client without training rows could fit nothing locally, so it gets no test rows either.
        active = [client for client, rows in enumerate(held) if len(rows)]
        dealt = partitions.iid(len(test), len(active), Stream.TEST_SHARDS.rng(seed))
        tested = [test[:0]] * clients
        for client, each in zip(active, dealt, strict=True):
            tested[client] = test[each]

    if not public:
        return Shards(held, tested, train[:0], sites)
    sample = _public_sample(data, config, train, Stream.PUBLIC_SAMPLE.rng(seed))
    return Shards([rows[~np.isin(rows, sample)] for rows in held], tested, sample, sites)


def _positions(
    data: Dataset, config: Config, partition: str, train: np.ndarray, seed: int
) -> list[np.ndarray]:
    rng, clients = Stream.PARTITION.rng(seed), config.clients
    if partition == "iid":
        return partitions.iid(len(train), clients, rng)
    if partition == "label_skew":
        return partitions.label_skew(data.strata[train], clients, config.alpha, rng)
    if partition == "paper_label_skew":
        return partitions.paper_label_skew(data.strata[train], clients, config.alpha)
    if partition == "quantity_skew":
        return partitions.quantity_skew(len(train), clients, config.alpha, rng)
    if partition == "feature_skew":
        return partitions.feature_skew(_skew_feature(data, config).iloc[train], clients, rng)
    X = data.X.iloc[train].reset_index(drop=True)
    return partitions.own(partition, X, data.y[train], clients, rng)


def _skew_feature(data: Dataset, config: Config) -> pd.Series:
    name = config.skew_feature or data.skew_feature
    choose("skew_feature", name, list(data.X.columns))
    return data.X[name]


def _public_sample(
    data: Dataset, config: Config, train: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    size = min(max(2, round(config.transfer.size * len(train))), len(train) - 1)
    if config.transfer.skew == "feature_skew":
        (order,) = partitions.feature_skew(_skew_feature(data, config).iloc[train], 1, rng)
        start = rng.integers(len(train) - size + 1)
        return train[order[start : start + size]]
    if partitions.kind(config.transfer.skew) == "label_skew":
        # As for one client among many, each class's share is in proportion to a gamma draw.
        shares = rng.gamma(config.alpha, size=data.strata.max() + 1) + 1e-12
        odds = shares[data.strata[train]]
        return rng.choice(train, size, replace=False, p=odds / odds.sum())
    return rng.choice(train, size, replace=False)
