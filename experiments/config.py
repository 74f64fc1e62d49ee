"""An experiment's config: reading it, checking it, and expanding its sweep into settings."""

import copy
import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field, structs, to_builtins

from fedps.csvfiles.tables import naming
from fedps.storage.settings import TOML_VERSION, as_struct, check_version, read_toml
from privacy import from_config

from . import metrics
from .data import datasets, partitions
from .network import Network

APPROACHES = ("centralized", "none", "transfer", "local", "federated")
_PARTITIONS = (*partitions.NAMES, partitions.BY_SITE)
MAX_RUNS = 100_000
# These decide which runs there are, or nothing about the results.
_UNSWEPT = {"version", "partitions", "approaches", "repeats", "seed", "sweep", "metrics"}
_UNSWEPT |= {"figures", "plot"}
# Keys that version 1 of the stored formats lacks. At their defaults they are left out of manifests
# and of checkpoints' names, so that older folders resume.
_LATER_KEYS = {"algorithm", "sampling_rate", "clip", "share", "client_share", "optimizer"}
_LATER_KEYS |= {"mechanisms", "metrics", "network", "plot", "dp_epsilons", "dp_bounds", "adversary"}
_LATER_KEYS |= {"bits", "compressor", "unit", "noise", "gradient_bits"}
ALGORITHMS = ("fedavg", "fedsgd", "fedprox", "fedadam", "fedyogi", "scaffold")
WITHOUT_NOISE = "FedSGD, no noise"

Count = Annotated[int, Meta(ge=1, le=1_000_000)]
Positive = Annotated[float, Meta(gt=0, le=1e12)]
Rate = Annotated[float, Meta(ge=0, lt=1)]
Share = Annotated[float, Meta(gt=0, lt=1)]
Search = Literal["secure", "open"]


class Transfer(Struct, frozen=True):
    """The public sample: its share of the training rows, and how it is drawn.

    With "label_skew" or "feature_skew", it is drawn as one such client's rows are.
    """

    size: Share = 0.01
    skew: str = "iid"


class Preprocessing(Struct, frozen=True):
    """Options of the Federation."""

    dropout_rate: Rate = 0.0
    rank_error: Share | None = None
    allow_row_disclosure: bool = False
    adversary: Literal["passive", "active"] = "passive"
    search: Search = "secure"


class Training(Struct, frozen=True):
    model: str = "mlp"
    hidden: tuple[Annotated[int, Meta(ge=1, le=100_000)], ...] = (128, 64)
    options: dict[str, Any] = {}
    rounds: Count = 100
    epochs: Count = 1
    batch_size: Count = 32
    learning_rate: Positive | None = None
    learning_rates: dict[str, Positive] = {}
    dropout_rate: Rate = 0.0
    privacy: dict[str, Any] = field(default_factory=lambda: {"mechanism": "plain"})
    algorithm: str | dict[str, Any] | None = None
    sampling_rate: Annotated[float, Meta(ge=1e-6, le=1)] | None = None
    clip: Annotated[float, Meta(ge=1e-9, le=1e9)] | None = None
    share: Share | None = None
    client_share: Annotated[float, Meta(gt=0, le=1)] = 1.0
    optimizer: Literal["adam", "sgd"] = "adam"
    bits: Annotated[int, Meta(ge=4, le=32)] = 32
    compressor: str | dict[str, Any] | None = None
    unit: Literal["row", "client"] = "row"
    noise: Literal["distributed", "central"] = "distributed"
    gradient_bits: Literal[32, 64] = 64

    @property
    def algorithm_name(self) -> str | None:
        if isinstance(self.algorithm, dict):
            return str(self.algorithm.get("use"))
        return self.algorithm

    @property
    def layers(self) -> tuple[int, ...]:
        """The widths of a built-in model's hidden layers."""
        return self.hidden if self.model == "mlp" else ()

    def asked(self, clients: int) -> int:
        """How many take part in a round. Secure aggregation needs two."""
        return min(max(int(self.client_share * clients + 0.5), 2), clients)

    def rate_for(self, partition: str, approach: str) -> float:
        """FedAvg's learning rate: the one that is set, or else the paper's."""
        papers = 1e-4 if approach == "none" or partition == "feature_skew" else 1e-3
        return self.chosen_rate(partition, approach) or papers

    def chosen_rate(self, partition: str, approach: str) -> float | None:
        """The most specific rate that is set. That of "label_skew" serves the paper's too."""
        for name in (_algorithm(self), approach, partition, partitions.kind(partition)):
            if name in self.learning_rates:
                return self.learning_rates[name]
        return self.learning_rate


class Config(Struct, frozen=True):
    """One setting of an experiment: a config with each swept key at one of its values."""

    dataset: datasets.Name
    version: int = TOML_VERSION
    csv: dict[str, Any] = {}
    clients: Count = 30
    partitions: tuple[str, ...] = ("iid", "label_skew")
    approaches: tuple[str, ...] = ("none", "local", "federated")
    repeats: Count = 1
    seed: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    test_size: Share = 0.2
    alpha: Positive = 0.5
    skew_feature: str | None = None
    steps: list[dict[str, Any]] | None = None
    privacy: dict[str, Any] = field(default_factory=lambda: {"mechanism": "masking"})
    preprocessing: Preprocessing = Preprocessing()
    transfer: Transfer = Transfer()
    training: Training = field(default_factory=Training)
    figures: tuple[str, ...] | None = None
    sweep: dict[str, Any] = {}
    mechanisms: dict[str, dict[str, Any]] = {}
    metrics: tuple[str, ...] = ("accuracy",)
    network: Network | None = None
    plot: dict[str, Any] = {}

    @property
    def is_regression(self) -> bool:
        return "rmse" in self.metrics

    @property
    def measured(self) -> tuple[str, ...]:
        """The metrics, and for a classifier always accuracy."""
        if self.is_regression:
            return self.metrics
        return ("accuracy", *(name for name in self.metrics if name != "accuracy"))


@dataclass(frozen=True)
class Setting:
    """`mechanism` names the entry of [mechanisms] that the config was made from."""

    config: Config
    swept: Mapping[str, Any]
    mechanism: str | None = None


def stored_form(table: Struct) -> dict[str, Any]:
    """A config, or one of its tables, as manifests and the names of checkpoints hold it."""
    stored = {}
    for each in structs.fields(table):
        value = getattr(table, each.name)
        if each.name in _LATER_KEYS and _is_default(each, value):
            continue
        # Folders that lack this key were searched openly.
        if each.name == "search" and value == "open":
            continue
        stored[each.name] = stored_form(value) if isinstance(value, Struct) else to_builtins(value)
    return stored


def _is_default(option: structs.FieldInfo, value: object) -> bool:
    factory = option.default_factory
    return value == (factory() if callable(factory) else option.default)


def read(path: Path) -> dict[str, Any]:
    with naming(path):
        return read_toml(path)


def settings(document: Mapping[str, Any]) -> list[Setting]:
    """One checked setting for each combination of the swept values."""
    check_version(document)
    sweep = swept_values(document)
    combinations = math.prod(map(len, sweep.values()))
    found = []
    for values in itertools.product(*sweep.values()):
        swept = dict(zip(sweep, values, strict=True))
        variant = copy.deepcopy({**document, "sweep": {}})
        for key, value in swept.items():
            _assign(variant, key, copy.deepcopy(value))
        config = _checked(variant)
        curves = len(config.approaches) + max(len(config.mechanisms) - 1, 0)
        check_runs(combinations * config.repeats * len(config.partitions) * curves)
        found.append(Setting(config, swept))
    return found


def by_mechanism(setting: Setting, is_inherited: bool = False) -> list[Setting]:
    """A setting for each entry of [mechanisms], which covers preprocessing and training.

    A folder that `is_inherited` from an earlier release goes on as it began: there, every
    entry has the learning rates of [training], and FedSGD without noise sends 64 bits.
    """
    found = []
    for name, entry in setting.config.mechanisms.items():
        try:
            found.append(Setting(_entry(setting.config, entry, is_inherited), setting.swept, name))
        except ValueError as error:
            raise ValueError(f'mechanisms."{name}": {error}') from None
    stepwise = [each.config for each in found if _algorithm(each.config.training) == "fedsgd"]
    all_noisy = stepwise and all(from_config(config.privacy).noisy for config in stepwise)
    if all_noisy and WITHOUT_NOISE not in setting.config.mechanisms:
        # Otherwise a plot would blame the noise for what comes of the algorithm.
        twin = _without_noise(stepwise[0], gradient_bits=64 if is_inherited else 32)
        found.append(Setting(twin, setting.swept, WITHOUT_NOISE))
    return found or [setting]


def _entry(config: Config, entry: Mapping[str, Any], shares_rates: bool) -> Config:
    privacy = {key: value for key, value in entry.items() if key != "training"}
    own = entry.get("training", {})
    if not isinstance(own, dict) or "privacy" in own:
        raise ValueError("its training must be a table of keys of [training], but privacy")
    from_config(privacy)

    def under(training: Training) -> Config:
        table = stored_form(training) | own | {"privacy": privacy}
        changes = {"privacy": privacy, "training": table, "mechanisms": {}}
        options = {"preprocessing": to_builtins(config.preprocessing)}
        return _checked(stored_form(config) | options | changes)

    shared = config.training
    algorithm = _algorithm(under(shared).training)
    both = {algorithm, _algorithm(shared)}
    if shares_rates or len(both) == 1 or both == {"fedavg", "fedprox"}:
        return under(shared)
    # Algorithms step in different ways, so a rate that was chosen for one does not suit another.
    rate = shared.learning_rates.get(algorithm)
    return under(structs.replace(shared, learning_rate=rate, learning_rates={}))


def _algorithm(training: Training) -> str:
    """The one that is named, or else the default for the mechanism."""
    if training.algorithm_name:
        return training.algorithm_name
    # A table for dp may be incomplete, and take the rest from [privacy].
    is_noisy = training.privacy.get("mechanism") == "dp" or from_config(training.privacy).noisy
    protects_rows = training.unit == "row" and is_noisy
    return "fedsgd" if protects_rows else "fedavg"


def _without_noise(config: Config, gradient_bits: int) -> Config:
    over = config.privacy.get("over", "masking")
    privacy = {"mechanism": over} if isinstance(over, str) else over
    training = structs.replace(
        config.training, privacy=privacy, algorithm="fedsgd", gradient_bits=gradient_bits
    )
    return structs.replace(config, privacy=privacy, training=training)


def searching_openly(document: Mapping[str, Any]) -> Mapping[str, Any]:
    """The config with the open search, unless it names a search itself."""
    options = document.get("preprocessing", {})
    if not isinstance(options, dict):
        return document
    return {**document, "preprocessing": {"search": "open"} | options}


def check_runs(runs: int) -> None:
    if runs > MAX_RUNS:
        raise ValueError(f"the config asks for {runs:,} runs; the limit is {MAX_RUNS:,}")


def swept_values(document: Mapping[str, Any]) -> dict[str, list[Any]]:
    return dict(_swept_lists(document.get("sweep", {})))


def choose(key: str, value: object, choices: Collection[str], also: str = "") -> None:
    if value not in choices:
        raise ValueError(f"{key} cannot be {value!r}. Choose from: {', '.join(choices)}{also}.")


def _swept_lists(table: object, prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Flatten, because TOML reads an unquoted `privacy.epsilon` as a table in a table."""
    if not isinstance(table, dict):
        raise ValueError('sweep must be a table of lists, such as "privacy.epsilon" = [0.1, 1]')
    for name, values in table.items():
        key = prefix + name
        if isinstance(values, dict):
            yield from _swept_lists(values, f"{key}.")
        elif key.split(".")[0] in _UNSWEPT:
            raise ValueError(f'sweep: "{key}" cannot be swept. Set it at the top of the config.')
        elif not isinstance(values, list) or not values:
            raise ValueError(f'sweep: "{key}" needs a list of one or more values, not {values!r}')
        elif any(value in values[:i] for i, value in enumerate(values)):
            raise ValueError(f'sweep: "{key}" lists a value twice')
        else:
            yield key, values


def _assign(document: dict[str, Any], key: str, value: object) -> None:
    node: Any = document
    *parents, last = key.split(".")
    try:
        for part in parents:
            node = node[int(part)] if isinstance(node, list) else node.setdefault(part, {})
        node[int(last) if isinstance(node, list) else last] = value
    except (AttributeError, IndexError, TypeError, ValueError):
        raise ValueError(
            f'sweep: the config has no place for "{key}". '
            f'Keys look like "clients", "privacy.epsilon" or "steps.0.n_bins".'
        ) from None


def _with_defaults(document: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults that depend on other keys."""
    defaults: dict[str, Any] = {"dataset": ""}
    dataset, csv, training = map(document.get, ("dataset", "csv", "training"))
    has_site_column = isinstance(csv, dict) and "site" in csv
    if dataset == "heart" or isinstance(dataset, list) or has_site_column:
        defaults["partitions"] = [partitions.BY_SITE]
    if document.get("mechanisms"):
        if "privacy" in document or (isinstance(training, dict) and "privacy" in training):
            raise ValueError(
                "each entry of [mechanisms] covers preprocessing and training, so remove "
                "[privacy] and training.privacy"
            )
        defaults |= {"approaches": ["federated"], "network": {}}
    return defaults | dict(document)


def _checked(document: Mapping[str, Any]) -> Config:
    network = document.get("network")
    if isinstance(network, dict):
        with naming("[network]"):
            as_struct(network, Network)
    config = as_struct(_with_defaults(document), Config)
    _check_dataset(config.dataset)
    _check_list("partitions", config.partitions, _PARTITIONS, allows_own=True)
    _check_list("approaches", config.approaches, APPROACHES)
    _check_list("metrics", config.metrics, metrics.LABELS, allows_own=True)
    built_in = set(config.metrics).intersection(metrics.LABELS)
    if config.is_regression and len(built_in) > 1:
        raise ValueError('the metric "rmse" is for regression, and the others are for classes')
    if config.mechanisms and "federated" not in config.approaches:
        raise ValueError('[mechanisms] is for the approach "federated". Add that to approaches.')
    if not all(name.strip() for name in config.mechanisms):
        raise ValueError("each entry of [mechanisms] needs a name")
    choose("transfer.skew", config.transfer.skew, partitions.NAMES)
    _check_training(config.training)
    return config


def _check_dataset(dataset: datasets.Name) -> None:
    if not dataset:
        raise ValueError(f"set dataset to one of {', '.join(datasets.NAMES)}, or a CSV file's path")
    if isinstance(dataset, str) and not Path(dataset).suffix:
        choose("dataset", dataset, datasets.NAMES, ", or a CSV file's path")
    files = datasets.own_files(dataset)
    if len(files) > len({file.resolve() for file in files}):
        raise ValueError("dataset lists a file twice")


def _check_list(
    key: str, values: Collection[str], choices: Collection[str], allows_own: bool = False
) -> None:
    for value in values:
        if not allows_own:
            choose(key, value, choices)
        elif ":" not in value:
            choose(key, value, choices, ', or "module:function"')
    if not values or len(set(values)) < len(values):
        raise ValueError(f"{key} must list one or more of {', '.join(choices)}, once each")


def _check_training(training: Training) -> None:
    if ":" not in training.model:
        choose("training.model", training.model, ("mlp", "logistic"), ', or "module:Class"')
        if training.options:
            raise ValueError("training.options is for a model of your own; remove it")
    elif training.optimizer != "adam":
        raise ValueError("training.optimizer is for the built-in models; use training.options")
    for name in training.learning_rates:
        if ":" not in name:
            known = (*APPROACHES, *_PARTITIONS, *ALGORITHMS)
            choose("a key of training.learning_rates", name, known)
