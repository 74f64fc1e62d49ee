"""FedSGD by the library's own training: a round is one step, and under DP it is DP-SGD.

It does not read `epochs` or `batch_size`. The whole training is one session, so a client that
drops out misses all of it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.neural_network import MLPClassifier

import fedps
from fedps.dp.budget import TRAINING_SHARE
from privacy import Mechanism, NoisyMechanism
from privacy.noise.noisy import DECLARATIONS
from privacy.simulation import SERVER

from ..config import Config
from ..metrics import Examples
from . import algorithms, dropouts
from .averaging import training_mechanism
from .compression import FULL_BITS
from .models import MLP
from .parties import Parties
from .shards import Stream


def mechanism_of(config: Config, n_classes: int = 2) -> Mechanism:
    """Training's mechanism. Under DP, what it leaves unset comes from preprocessing's."""
    table, training = config.training.privacy, config.training
    tolerance = training.dropout_rate, training.asked(config.clients), config.network
    if table.get("mechanism") == config.privacy.get("mechanism") == "dp":
        table = config.privacy | table
    mechanism = dropouts.tolerant_mechanism(table, *tolerance)
    if not mechanism.noisy:
        return mechanism
    # Clipping bounds a gradient whatever the columns hold, and class numbers are public.
    table = {key: value for key, value in table.items() if key not in DECLARATIONS}
    table["target_classes"] = list(range(n_classes))
    return dropouts.tolerant_mechanism(table, *tolerance)


def is_chosen(config: Config) -> bool:
    """Whether the config trains by FedSGD. Raises for options that its algorithm cannot honour."""
    training = config.training
    name, _ = algorithms.chosen(training)
    protects_rows = mechanism_of(config).noisy and training.unit == "row"
    if name == "fedsgd" or (protects_rows and training.algorithm is None):
        _check_options(config)
        return True
    if protects_rows:
        raise ValueError(
            f'the algorithm "{name}" cannot add noise for a row, as its updates have no bounded '
            f'sensitivity to one. Set training.algorithm = "fedsgd", or training.unit = "client".'
        )
    algorithms.build(training)
    training_mechanism(training, config.clients, config.network)
    return False


def _check_options(config: Config) -> None:
    training = config.training
    if ":" in training.model:
        raise ValueError('FedSGD, and so dp, trains only the models "mlp" and "logistic"')
    if config.is_regression:
        raise ValueError('FedSGD, and so dp, trains only classifiers. Remove the metric "rmse".')
    if training.unit == "client" or training.noise == "central":
        raise ValueError(
            'FedSGD protects rows, with distributed noise. For training.unit = "client" and '
            "training.noise, choose another algorithm."
        )
    if training.bits != FULL_BITS or training.compressor is not None:
        raise ValueError(
            "FedSGD, and so dp for rows, does not compress. Set training.bits and "
            "training.compressor for the other algorithms alone."
        )
    if training.client_share < 1 or training.optimizer != "adam":
        raise ValueError(
            "FedSGD, and so dp, asks every client and steps by Adam. Set training.client_share "
            "and training.optimizer for FedAvg alone, and sampling_rate for FedSGD."
        )


def network_of(config: Config, n_features: int, n_classes: int) -> MLP:
    """The model that reads the parameters which `train` gives."""
    return MLP(n_features, n_classes, config.training.layers)


def preprocessing_share(config: Config, preprocessing: Mechanism) -> float | None:
    """The share of its own budget that preprocessing may spend, so that training has enough.

    Each client pays for both from one record, and `training.share` divides it in ρ, not in ε.
    """
    if config.training.unit == "client":
        return None  # That budget protects clients, and preprocessing does not draw on it.
    whole = mechanism_of(config)
    if not (isinstance(whole, NoisyMechanism) and isinstance(preprocessing, NoisyMechanism)):
        return None
    training_share = config.training.share or TRAINING_SHARE
    return min(1.0, (1 - training_share) * whole.rho / preprocessing.rho)


def train(
    parties: Parties,
    clients: list[Examples],
    n_classes: int,
    config: Config,
    learning_rate: float | None,
    seed: int,
    report: Callable[[int, np.ndarray, int], None],
) -> np.ndarray:
    """After each step, `report` gets its number, the parameters and the bytes sent so far."""
    training, mechanism = config.training, mechanism_of(config, n_classes)
    lost = dropouts.draw(training.dropout_rate, len(clients), Stream.TRAINING_DROPOUTS.rng(seed))
    federation = parties.federation(
        [client.X for client in clients],
        [client.y for client in clients],
        privacy=mechanism,
        allow_row_disclosure=not mechanism.noisy,
        adversary=config.preprocessing.adversary,
        dropouts={dropouts.client_name(i): dropouts.worst_round(mechanism) for i in lost},
    )

    @parties.meter.charging(None)
    def after_step(step: int, model: Any) -> None:
        ledger = federation.ledger
        traffic = sum(ledger.bytes_up.values()) + sum(ledger.bytes_down.values())
        report(step, _flat(model, n_classes), traffic)

    start = int(Stream.START.rng(seed).integers(np.iinfo(np.int32).max))
    settings = fedps.Training(
        steps=training.rounds,
        sampling_rate=training.sampling_rate,
        clip=training.clip or fedps.Training.clip,
        learning_rate=learning_rate,
        gradient_bits=training.gradient_bits,
        callback=after_step,
    )
    # Without hidden layers it is logistic regression, and takes the same steps with noise or none.
    model = MLPClassifier(training.layers, alpha=0, random_state=start)
    with parties.meter.charging(SERVER):
        return _flat(federation.fit(model, training=settings), n_classes)


def _flat(model: MLPClassifier, n_classes: int) -> np.ndarray:
    """As `MLP` holds parameters, with an output for each class, even one that no client has."""
    *hidden, last = map(np.vstack, zip(model.coefs_, model.intercepts_, strict=True))
    outputs = np.zeros((len(last), n_classes))
    outputs[-1] = -np.finfo(np.float32).max / 4
    # With two classes scikit-learn holds the first one's logit at 0.
    outputs[:, model.classes_] = np.pad(last, ((0, 0), (len(model.classes_) - last.shape[1], 0)))
    return np.concatenate([layer.ravel() for layer in (*hidden, outputs)], dtype=np.float32)
