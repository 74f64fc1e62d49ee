"""One run: a setting, a partition, an approach and a seed, from raw rows to a curve."""

import hashlib
import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from . import approaches, datasets
from .config import Config, Setting
from .fedavg import FedAvg
from .results import cell
from .shards import deal


@dataclass(frozen=True)
class Run:
    setting: Setting
    partition: str
    approach: str
    seed: int

    @property
    def id(self) -> str:
        """Unique within one experiment."""
        swept = msgspec.json.encode(dict(self.setting.swept), order="sorted")
        suffix = f"-{hashlib.sha256(swept).hexdigest()[:12]}" if self.setting.swept else ""
        return f"{self.partition}-{self.approach}-{self.seed}{suffix}"


def load(config: Config, data: str | None) -> datasets.Dataset:
    """The config's data set. A process keeps the last one, for as long as its file is unchanged."""
    path = Path(config.dataset)
    stamp = None
    if config.dataset not in datasets.NAMES and path.is_file():
        stamp = (path.resolve(), path.stat().st_mtime_ns, path.stat().st_size)
    return _load(config.dataset, data, json.dumps(config.csv), stamp)


@lru_cache(maxsize=1)
def _load(name: str, data: str | None, csv: str, _stamp: object) -> datasets.Dataset:
    return datasets.load(name, data, json.loads(csv))


def execute(run: Run, data: str | None, checkpoints: Path) -> pd.DataFrame:
    """The run's rows of the results, one for each round."""
    import scipy.linalg  # noqa: F401  (numba's BLAS must be loaded for the limit to reach it)

    # One thread gives the same rounding for any number of jobs, and small products are no slower.
    with threadpool_limits(1):
        try:
            return _execute(run, load(run.setting.config, data), checkpoints)
        except ValueError as error:
            raise ValueError(f"approach {run.approach}, {run.partition}: {error}") from error


def _execute(run: Run, data: datasets.Dataset, checkpoints: Path) -> pd.DataFrame:
    config = run.setting.config
    shards = deal(data, config, run.partition, run.seed, public=run.approach == "transfer")
    prepared = approaches.BY_NAME[run.approach](data, shards, config, run.seed)
    clients, test = prepared.examples(data, shards)
    rate = config.training.rate_for(run.partition, run.approach)
    history = FedAvg(clients, test, data.n_classes, config.training, rate, run.seed).run(
        checkpoints
    )

    majority = np.bincount(np.concatenate([client.y for client in clients])).argmax()
    mechanism = config.privacy.get("mechanism", "masking")
    labels = {
        "run": run.id,
        "dataset": config.dataset,
        "partition": run.partition,
        "approach": run.approach,
        "privacy": mechanism if run.approach == "federated" else "none",
        "train_privacy": config.training.privacy.get("mechanism", "masking"),
        **run.setting.swept,
    }
    return pd.DataFrame(
        {
            **{key: cell(value) for key, value in labels.items()},
            "seed": run.seed,
            "round": np.arange(1, config.training.rounds + 1),
            "accuracy": np.round(history.accuracy, 6),
            "majority_accuracy": round(float(np.mean(test.y == majority)), 6),
            "epsilon": np.nan if prepared.epsilon is None else prepared.epsilon,
            "preprocess_rounds": prepared.rounds,
            "preprocess_bytes": prepared.bytes,
            "train_bytes": history.train_bytes,
        }
    )
