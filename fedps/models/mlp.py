"""MLPClassifier, by federated SGD, which is DP-SGD under differential privacy."""

import warnings

import numpy as np
from sklearn.neural_network import MLPClassifier

from fedps.core.names import name_of
from fedps.core.table import Table
from fedps.core.training import Network, n_outputs
from fedps.models.sgd import NOT_VERTICAL, Adam, train, usual_rate
from fedps.protocol.steps import Steps
from fedps.registry import Parameters, fits, set_attributes
from fedps.sklearn_compat import models as _sklearn_models
from fedps.statistics.categories.labels import classes_of

_UNUSED = ("batch_size", "max_iter", "n_iter_no_change", "shuffle", "tol")
_DEFAULTS = MLPClassifier().get_params()


def _hidden(model: MLPClassifier) -> list[int]:
    sizes = np.ravel(model.hidden_layer_sizes)
    if len(sizes) and (sizes.dtype.kind not in "iu" or sizes.min() < 1):
        raise ValueError(f"hidden_layer_sizes must be whole numbers above 0, not {sizes}")
    return sizes.tolist()


def _check(model: MLPClassifier) -> None:
    _hidden(model)
    for option in ("solver", "early_stopping", "warm_start"):
        value = getattr(model, option)
        if value != _DEFAULTS[option]:
            raise ValueError(
                f"MLPClassifier cannot take {option}={value!r}: it trains afresh by Adam, for a "
                f"number of steps that is fixed beforehand. Leave {option} out."
            )
    if unused := [option for option in _UNUSED if getattr(model, option) != _DEFAULTS[option]]:
        warnings.warn(
            f"MLPClassifier's {', '.join(unused)} has no effect on federated training. Set steps "
            f"and sampling_rate in fedps.Training, or in a recipe's [training].",
            stacklevel=2,
        )


def _first_rate(model: MLPClassifier, table: Table, network: Network) -> float | None:
    """scikit-learn's default suits thousands of small steps, and here there are hundreds."""
    rate, default = model.learning_rate_init, _DEFAULTS["learning_rate_init"]
    if rate != default:
        return float(rate)
    # Only the object tells a typed 0.001 from the default. A saved recipe loses that, so it may
    # decide a warning, but not the rate.
    training = table.context.job.training
    if rate is not default and not (training and training.learning_rate):
        warnings.warn(
            f"{table.step} starts at a learning rate of {usual_rate(network):g}, since "
            f"learning_rate_init={default:g} is scikit-learn's default. To start at {default:g}, "
            f"set learning_rate in fedps.Training, or in a recipe's [training].",
            stacklevel=2,
        )
    return None


def _build(model: MLPClassifier, parameters: Parameters) -> None:
    set_attributes(model, parameters)
    _sklearn_models.complete_mlp(model)


@fits(
    MLPClassifier,
    check=_check,
    build=_build,
    needs_target=True,
    trains=True,
    disclosure="needs consent",
    not_vertical=NOT_VERTICAL,
    tuple_options=("hidden_layer_sizes",),
)
def fit_mlp(model: MLPClassifier, table: Table) -> Steps[Parameters]:
    classes = yield from classes_of(table)
    widths = (table.width, *_hidden(model), n_outputs(classes))
    network = Network(widths, tuple(map(name_of, classes)), np.ones(len(classes)), model.activation)
    rate = _first_rate(model, table, network)

    def learned(layers: list[np.ndarray], steps: int) -> Parameters:
        return {
            "classes_": classes,
            "coefs_": [layer[:-1] for layer in layers],
            "intercepts_": [layer[-1] for layer in layers],
            "n_iter_": steps,
            "n_layers_": len(widths),
            "n_outputs_": widths[-1],
            "out_activation_": "softmax" if len(classes) > 2 else "logistic",
        }

    adam = Adam(model.alpha, rate, model.beta_1, model.beta_2, model.epsilon)
    return (yield from train(model, table, network, adam, learned))
