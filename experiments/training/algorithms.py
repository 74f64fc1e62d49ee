"""What clients and the server do in a round of training, and the interface for bringing another."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pkgutil import resolve_name
from typing import Any, ClassVar, Literal

import numpy as np

from ..config import ALGORITHMS, Training, choose
from .models import Correction, Model

State = dict[str, Any]


@dataclass(frozen=True)
class Server:
    """The server in one round.

    Attributes
    ----------
    state : dict
        Numbers and arrays by name, which last from round to round.
    round : int
        The round's number, from 1.
    rng : numpy.random.Generator
        Follows from the seed and the round.
    share : float
        In `step`, the share of all clients' weight that the means cover. Before that it is NaN.
    """

    state: State
    round: int
    rng: np.random.Generator
    share: float = math.nan


@dataclass(frozen=True)
class Client:
    """One client in one round.

    Attributes
    ----------
    state : dict
        Numbers and arrays by name. Changes last if the client's vectors reach the sum.
    round : int
        The round's number, from 1.
    rng : numpy.random.Generator
        Follows from the seed, the round and the client.
    X, y : ndarray
        Its training rows.
    model : Model
        What `training.model` names.
    epochs, batch_size, learning_rate
        The run's settings.
    """

    state: State
    round: int
    rng: np.random.Generator
    X: np.ndarray
    y: np.ndarray
    model: Model
    epochs: int
    batch_size: int
    learning_rate: float

    @property
    def steps(self) -> int:
        """The batches in one call of `train`. It is at least 1, so that one may divide by it."""
        return max(self.epochs * math.ceil(len(self.y) / self.batch_size), 1)

    def train(
        self, parameters: np.ndarray, mu: float = 0.0, shift: np.ndarray | None = None
    ) -> np.ndarray:
        """Train on this client's rows.

        Parameters
        ----------
        parameters : ndarray
            Where to start. It is left unchanged.
        mu : float, default 0
            Each batch's gradient at the weights `w` gains `mu * (w - parameters)`.
        shift : ndarray, optional
            Each batch's gradient gains this too.

        Returns
        -------
        ndarray
            The parameters after training.
        """
        start = np.array(parameters, np.float32)
        if not len(self.y):
            return start
        extras: dict[str, Any] = {}
        if mu or shift is not None:
            _check_takes_correction(self.model)
            extras["correction"] = Correction.of(start, mu, shift)
        trained = self.model.train(
            start,
            self.X,
            self.y,
            epochs=self.epochs,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            rng=self.rng,
            **extras,
        )
        if np.shape(trained) != start.shape:
            raise ValueError(f"the model's train() must give {len(start)} flat parameters")
        return trained


class Algorithm:
    """FedAvg (McMahan et al., 2017), and the base of every other algorithm.

    A subclass is built as `Class(**options)`, and overrides any of the three methods. It keeps
    what changes in `server.state` and `client.state`, and never on itself, since its own
    attributes would pass from clients to the server uncounted, and be lost on a resume.

    Every vector that the methods exchange counts as traffic. A client with no rows sends zeros,
    whatever `update` gives.

    Attributes
    ----------
    learning_rate : float, optional
        The clients' rate where the config sets none. By default FedAvg's.
    optimizer : "adam" or "sgd", optional
        What the built-in models must step by. By default `training.optimizer`.
    """

    learning_rate: ClassVar[float | None] = None
    optimizer: ClassVar[Literal["adam", "sgd"] | None] = None

    def broadcast(self, server: Server, parameters: np.ndarray) -> Sequence[np.ndarray]:
        """What the server sends each client beside the parameters.

        Parameters
        ----------
        server : Server
        parameters : ndarray
            The model before the round.

        Returns
        -------
        list of ndarray
            Flat vectors, which travel as float32.
        """
        return []

    def update(
        self, client: Client, parameters: np.ndarray, received: Sequence[np.ndarray]
    ) -> Sequence[np.ndarray]:
        """One client's work.

        Parameters
        ----------
        client : Client
        parameters : ndarray
            The model before the round.
        received : list of ndarray
            What `broadcast` gave.

        Returns
        -------
        list of ndarray
            Flat vectors for the secure sum, of the same lengths at every client.
        """
        return [client.train(parameters) - parameters]

    def step(
        self, server: Server, parameters: np.ndarray, means: Sequence[np.ndarray]
    ) -> np.ndarray:
        """The server's work.

        Parameters
        ----------
        server : Server
        parameters : ndarray
            The model before the round.
        means : list of ndarray
            The clients' weighted mean of each vector that `update` gave.

        Returns
        -------
        ndarray
            The model after the round.
        """
        return parameters + means[0]


@dataclass(frozen=True)
class FedProx(Algorithm):
    """Each client's loss gains `mu / 2` times its squared distance from the server's model.

    Li et al., 2020.
    """

    mu: float = 0.01

    def __post_init__(self) -> None:
        _check_range("mu", self.mu, 0, 1e6)

    def update(
        self, client: Client, parameters: np.ndarray, received: Sequence[np.ndarray]
    ) -> Sequence[np.ndarray]:
        return [client.train(parameters, mu=self.mu) - parameters]


@dataclass(frozen=True)
class FedAdam(Algorithm):
    """The server steps by Adam along the mean update, with no bias correction.

    Reddi et al., 2021, Algorithm 2.
    """

    learning_rate = 0.05
    optimizer = "sgd"

    server_rate: float = 0.01
    beta1: float = 0.9
    beta2: float = 0.99
    tau: float = 1e-3

    def __post_init__(self) -> None:
        _check_range("server_rate", self.server_rate, 1e-12, 1e6)
        _check_range("beta1", self.beta1, 0, 0.999999)
        _check_range("beta2", self.beta2, 0, 0.999999)
        _check_range("tau", self.tau, 1e-12, 1e6)

    def step(
        self, server: Server, parameters: np.ndarray, means: Sequence[np.ndarray]
    ) -> np.ndarray:
        (change,) = means
        momentum = self.beta1 * server.state.get("momentum", 0.0) + (1 - self.beta1) * change
        variance = self._variance(server.state.get("variance", self.tau**2), change**2)
        server.state.update(momentum=momentum, variance=variance)
        return parameters + self.server_rate * momentum / (np.sqrt(variance) + self.tau)

    def _variance(self, before: np.ndarray, square: np.ndarray) -> np.ndarray:
        return self.beta2 * before + (1 - self.beta2) * square


class FedYogi(FedAdam):
    """FedAdam, with a second moment that moves by steps that do not depend on its own size."""

    def _variance(self, before: np.ndarray, square: np.ndarray) -> np.ndarray:
        return before - (1 - self.beta2) * square * np.sign(before - square)


@dataclass(frozen=True)
class Scaffold(Algorithm):
    """Control variates cancel each client's drift (Karimireddy et al., 2020, option II)."""

    learning_rate = 0.05
    optimizer = "sgd"

    server_rate: float = 1.0

    def __post_init__(self) -> None:
        _check_range("server_rate", self.server_rate, 1e-12, 1e6)

    def broadcast(self, server: Server, parameters: np.ndarray) -> Sequence[np.ndarray]:
        return [server.state.setdefault("control", np.zeros(len(parameters)))]

    def update(
        self, client: Client, parameters: np.ndarray, received: Sequence[np.ndarray]
    ) -> Sequence[np.ndarray]:
        (shared,) = received
        own = client.state.get("control", 0.0)
        change = client.train(parameters, shift=shared - own) - parameters
        control_change = -change / (client.steps * client.learning_rate) - shared
        client.state["control"] = own + control_change
        return [change, control_change]

    def step(
        self, server: Server, parameters: np.ndarray, means: Sequence[np.ndarray]
    ) -> np.ndarray:
        change, control_change = means
        # The share keeps this the mean of all clients' controls, when only some have answered.
        server.state["control"] += server.share * control_change
        return parameters + self.server_rate * change


_BUILT_IN: dict[str, type[Algorithm]] = {
    "fedavg": Algorithm,
    "fedprox": FedProx,
    "fedadam": FedAdam,
    "fedyogi": FedYogi,
    "scaffold": Scaffold,
}


def chosen(training: Training) -> tuple[str, dict[str, Any]]:
    """The name and options of `training.algorithm`."""
    name, options = _split(training.algorithm)
    if ":" not in name:
        choose("training.algorithm", name, ALGORITHMS, ', or "module:Class"')
    if name == "fedsgd" and options:
        raise ValueError('"fedsgd" has no options. Its settings are keys of [training].')
    return name, options


def build(training: Training) -> Algorithm:
    """Any algorithm but FedSGD, which the library trains."""
    name, options = chosen(training)
    if name == "fedsgd":
        raise ValueError('this training is by local epochs, so it cannot use "fedsgd"')
    kind = _BUILT_IN.get(name) or _own_class(name)
    signature = inspect.signature(kind)
    try:
        signature.bind(**options)
    except TypeError as error:
        valid = ", ".join(signature.parameters) or "none"
        raise ValueError(
            f"cannot build the algorithm {name!r}: {error}. Its options are: {valid}."
        ) from None
    algorithm = kind(**options)
    if algorithm.optimizer is not None:
        choose(f"the optimizer of {name!r}", algorithm.optimizer, ("adam", "sgd"))
    return algorithm


def learning_rate(training: Training, partition: str, approach: str) -> float:
    """The clients' rate: the one that is set, or else the algorithm's own, or else FedAvg's."""
    return (
        training.chosen_rate(partition, approach)
        or build(training).learning_rate
        or training.rate_for(partition, approach)
    )


def _split(value: str | Mapping[str, Any] | None) -> tuple[str, dict[str, Any]]:
    if value is None:
        return "fedavg", {}
    if isinstance(value, str):
        return value, {}
    options = dict(value)
    name = options.pop("use", None)
    if not isinstance(name, str):
        raise ValueError(
            'a table for training.algorithm needs a name, as in { use = "fedprox", mu = 0.01 }'
        )
    return name, options


def _own_class(name: str) -> type[Algorithm]:
    try:
        found = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"cannot load the algorithm {name!r}: {error}. "
            f"Check the name, and that its module is installed or on PYTHONPATH."
        ) from error
    if not (inspect.isclass(found) and issubclass(found, Algorithm)):
        raise ValueError(f"the algorithm {name!r} must be a subclass of {__name__}.Algorithm")
    return found


def _check_range(option: str, value: Any, low: float, high: float) -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and low <= float(value) <= high):
        raise ValueError(
            f"training.algorithm: {option} must be a number from {low:g} to {high:g}, "
            f"not {value!r:.60}"
        )


def _check_takes_correction(model: Model) -> None:
    # A model that swallowed it among other keywords would train by FedAvg under another name.
    if "correction" not in inspect.signature(model.train).parameters:
        raise ValueError(
            f"this algorithm changes each gradient, so {type(model).__name__}.train() needs the "
            f"keyword correction=None. Where that is given, add correction(parameters) to each "
            f"batch's gradient."
        )
