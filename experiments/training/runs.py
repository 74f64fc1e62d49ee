"""One run: a setting, a partition, an approach and a seed, from raw rows to a curve."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from privacy import ClientLost

from .. import own_code
from ..config import Config, Setting, stored_form
from ..data import datasets, partitions
from ..metrics import Examples, Outcome
from ..network import COSTS, UPLOAD
from ..results import CLIENTS, RESULTS, cell
from . import algorithms, approaches, fedsgd
from .fedavg import FedAvg
from .rehearsal import rehearse
from .shards import Shards, deal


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
        suffix += f"-{self.setting.mechanism}" if self.setting.mechanism else ""
        return cell(f"{self.partition}-{self.approach}-{self.seed}{suffix}")

    @property
    def work(self) -> bytes:
        """The same for two runs whose configs differ only in keys that they ignore."""
        config = self.setting.config
        read = stored_form(config)
        for key in self._ignored():
            read.pop(key, None)
        rates = read["training"].pop("learning_rates")
        if rates:
            read["training"]["learning_rate"] = config.training.chosen_rate(
                self.partition, self.approach
            )
        if config.training.noise == "central":
            read["training"].pop("bits", None)
        if self.approach != "federated":
            read["adversary"] = config.preprocessing.adversary
        labels = [self.partition, self.approach, self.seed, self.setting.mechanism]
        return msgspec.json.encode([labels, read], order="sorted")

    def _ignored(self) -> list[str]:
        config, ignored = self.setting.config, ["mechanisms"]
        draws = {partitions.kind(self.partition)}
        if self.approach == "transfer":
            draws.add(partitions.kind(config.transfer.skew))
        else:
            ignored.append("transfer")
        if not draws & {"label_skew", "quantity_skew"}:
            ignored.append("alpha")
        if "feature_skew" not in draws:
            ignored.append("skew_feature")
        if self.approach == "none":
            ignored.append("steps")
        if self.approach != "federated":
            ignored.append("preprocessing")
            # Training under dp takes from [privacy] what its own table leaves out.
            if config.training.privacy.get("mechanism") != "dp":
                ignored.append("privacy")
        return ignored


class _Trained(NamedTuple):
    """`history` has a row for each round, with that round's own costs and the bytes so far."""

    history: pd.DataFrame
    outcome: Outcome


def load(config: Config, data: str | None) -> datasets.Dataset:
    """The config's data set. A process keeps the last one, for as long as its file is unchanged."""
    paths = map(datasets.located, datasets.own_files(config.dataset))
    files = [path for path in paths if path.is_file()]
    stamp = tuple((f.resolve(), f.stat().st_mtime_ns, f.stat().st_size) for f in files)
    return _load(config.dataset, data, json.dumps(config.csv), config.is_regression, stamp)


@lru_cache(maxsize=1)
def _load(
    name: datasets.Name, data: str | None, csv: str, regression: bool, _stamp: object
) -> datasets.Dataset:
    return datasets.load(name, data, json.loads(csv), regression)


def execute(
    run: Run, data: str | None, checkpoints: Path, alike: Sequence[Run] = ()
) -> dict[str, pd.DataFrame]:
    """The run's rows for each file: one for each round, and one for each client.

    Runs that are `alike` do the same work, and get copies of the rows under their own labels.
    """
    import scipy.linalg  # noqa: F401  (numba's BLAS must be loaded for the limit to reach it)

    name = run.setting.mechanism or f"approach {run.approach}"
    network = run.setting.config.network
    # One thread gives the same rounding for any number of jobs, and small products are no slower.
    with threadpool_limits(1):
        try:
            files = _execute(run, load(run.setting.config, data), checkpoints)
        except ValueError as error:
            raise ValueError(f"{name}, {run.partition}: {error}") from error
        except ClientLost as error:
            if network is None or network.deadline_s is None:
                raise
            advice = "Raise network.deadline_s, so that more than half of the clients meet it."
            raise ValueError(f"{name}, {run.partition}: {error}. {advice}") from error
    return {
        file: pd.concat([rows, *(_relabelled(rows, other) for other in alike)])
        for file, rows in files.items()
    }


def _relabelled(rows: pd.DataFrame, run: Run) -> pd.DataFrame:
    swept = {key: cell(value) for key, value in run.setting.swept.items() if key in rows}
    return rows.assign(run=run.id, **swept)


def _execute(run: Run, data: datasets.Dataset, checkpoints: Path) -> dict[str, pd.DataFrame]:
    config = run.setting.config
    shards = deal(data, config, run.partition, run.seed, public=run.approach == "transfer")
    config = msgspec.structs.replace(config, clients=len(shards.train))
    if config.network:
        rehearse(config, shards, run.approach, partial(_rehearsal, run, data))
    return _rows(run, config, data, shards, _checkpoints_of(config, checkpoints))


def _rehearsal(
    run: Run, data: datasets.Dataset, config: Config, shards: Shards, approach: str
) -> None:
    with TemporaryDirectory() as scratch:
        _rows(
            Run(run.setting, run.partition, approach, run.seed), config, data, shards, Path(scratch)
        )


def _checkpoints_of(config: Config, folder: Path) -> Path:
    """A checkpoint's name covers the model's code, and its folder the user's other code."""
    training = stored_form(config.training)
    del training["model"]
    code = own_code.fingerprints({"training": training, "metrics": config.metrics})
    if not code:
        return folder
    return folder / hashlib.sha256(msgspec.json.encode(code, order="sorted")).hexdigest()[:12]


def _rows(
    run: Run, config: Config, data: datasets.Dataset, shards: Shards, checkpoints: Path
) -> dict[str, pd.DataFrame]:
    prepared = approaches.BY_NAME[run.approach](data, shards, config, run.seed)
    before = prepared.parties.meter.lap()
    prepared.parties.meter.upload_lap()
    clients, test = prepared.examples(data, shards)
    is_fedsgd = fedsgd.is_chosen(config)
    if is_fedsgd:
        trained = _by_fedsgd(run, config, data, prepared, clients, test)
    else:
        trained = _by_fedavg(run, config, data, prepared, clients, test, checkpoints)

    history, labels = trained.history, _labels(run)
    privacy = config.privacy.get("mechanism", "masking") if run.approach == "federated" else "none"
    overall = {
        **labels,
        "privacy": cell(privacy),
        "train_privacy": cell(config.training.privacy.get("mechanism", "masking")),
        **{key: cell(value) for key, value in run.setting.swept.items()},
        "seed": run.seed,
        "round": np.arange(1, config.training.rounds + 1),
        **_rounded(history[list(config.measured)], data),
        **_baseline(clients, test, data),
        "epsilon": np.nan if prepared.epsilon is None else prepared.epsilon,
        "preprocess_rounds": prepared.rounds,
        "preprocess_bytes": prepared.bytes,
        "train_bytes": history["train_bytes"],
        "total_epsilon": history.get("total_epsilon", np.nan),
        "mechanism": cell(run.setting.mechanism or privacy),
        "algorithm": "fedsgd" if is_fedsgd else cell(config.training.algorithm_name or "fedavg"),
        "total_bytes": prepared.bytes + history["train_bytes"],
        **_by_direction(prepared, history),
    }
    if config.network:
        for cost in COSTS:
            overall[cost] = (before[cost] + history[cost].cumsum()).round(6)
    by_client = _by_client(trained.outcome, config, data, shards)
    return {CLIENTS: by_client.assign(run=labels["run"]), RESULTS: pd.DataFrame(overall)}


def _by_direction(prepared: approaches.Prepared, history: pd.DataFrame) -> dict[str, Any]:
    """Empty after a checkpoint that does not tell the directions apart."""
    by_round = history.reindex(columns=[UPLOAD])[UPLOAD]
    train_up = by_round.cumsum(skipna=False).astype("Int64")
    up = prepared.bytes_up + train_up
    return {
        "bytes_up": up,
        "bytes_down": prepared.bytes + history["train_bytes"] - up,
        "preprocess_bytes_up": prepared.bytes_up,
        "train_bytes_up": train_up,
    }


def _labels(run: Run) -> dict[str, str]:
    dataset = datasets.title(run.setting.config.dataset)
    labels = {"run": run.id, "dataset": dataset, "partition": run.partition}
    return {key: cell(value) for key, value in labels.items()} | {"approach": run.approach}


def _by_fedavg(
    run: Run,
    config: Config,
    data: datasets.Dataset,
    prepared: approaches.Prepared,
    clients: list[Examples],
    test: Examples,
    checkpoints: Path,
) -> _Trained:
    rate = algorithms.learning_rate(config.training, run.partition, run.approach)
    recording = config.measured, config.network, prepared.parties
    fedavg = FedAvg(clients, test, data.n_classes, config.training, rate, run.seed, *recording)
    state = fedavg.run(checkpoints)
    history = pd.DataFrame(state.history)
    if "total_epsilon" in history and approaches.why_not_private(run.approach, data, config):
        del history["total_epsilon"]
    return _Trained(history, fedavg.outcome)


def _by_fedsgd(
    run: Run,
    config: Config,
    data: datasets.Dataset,
    prepared: approaches.Prepared,
    clients: list[Examples],
    test: Examples,
) -> _Trained:
    parties, dp = prepared.parties, fedsgd.mechanism_of(config)
    is_covered = dp.noisy and not approaches.why_not_private(run.approach, data, config)
    model = fedsgd.network_of(config, test.X.shape[1], data.n_classes)
    history: list[dict[str, float]] = []

    def report(step: int, parameters: np.ndarray, traffic: int) -> None:
        costs = parties.meter.lap() | {UPLOAD: parties.meter.upload_lap()}
        # After a restart the steps count from 1 again, and what the earlier ones cost is spent.
        while len(history) >= step:
            abandoned = history.pop()
            costs = {name: cost + abandoned[name] for name, cost in costs.items()}
        epsilon = parties.epsilon(dp) if is_covered else np.nan
        measures = Outcome(model, parameters, test).scores(config.measured)
        history.append(measures | costs | {"train_bytes": traffic, "total_epsilon": epsilon})

    rate = config.training.chosen_rate(run.partition, run.approach)
    parameters = fedsgd.train(parties, clients, data.n_classes, config, rate, run.seed, report)
    return _Trained(pd.DataFrame(history), Outcome(model, parameters, test))


def _rounded(measures: pd.DataFrame, data: datasets.Dataset) -> dict[str, Any]:
    """RMSE goes back to the units of the target."""
    if "rmse" in measures:
        measures = measures.assign(rmse=data.y_scale * measures["rmse"])
    return {str(name): values.round(6) for name, values in measures.items()}


def _baseline(clients: list[Examples], test: Examples, data: datasets.Dataset) -> dict[str, float]:
    """How the best constant answer on the training rows does."""
    y = np.concatenate([client.y for client in clients])
    if data.n_classes == 1:
        error = np.sqrt(np.mean((test.y - y.mean()) ** 2, dtype=float))
        return {"constant_rmse": round(float(data.y_scale * error), 6)}
    return {"majority_accuracy": round(float(np.mean(test.y == np.bincount(y).argmax())), 6)}


def _by_client(
    outcome: Outcome, config: Config, data: datasets.Dataset, shards: Shards
) -> pd.DataFrame:
    """The last model's metrics on each client's test rows."""
    sizes = [len(rows) for rows in shards.test]
    spans = pairwise(np.cumsum([0, *sizes]))
    found = [outcome.scores(config.measured, slice(a, b)) if a < b else {} for a, b in spans]
    return pd.DataFrame(
        {
            "run": "",
            "client": list(map(cell, shards.names)),
            "train_rows": list(map(len, shards.train)),
            "test_rows": sizes,
            **_rounded(pd.DataFrame(found), data),
        }
    )
