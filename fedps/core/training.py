"""The settings of training by gradient steps, and the network that is trained."""

from collections.abc import Callable, Sized
from dataclasses import dataclass, field
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, ClassVar, Literal

import numpy as np

from fedps.protocol.requests import Frozen
from fedps.protocol.steps import Steps, done

MAX_STEPS = 100_000
_RANGES = {
    "sampling_rate": (1e-6, 1.0),
    "clip": (1e-9, 1e9),
    "share": (1e-6, 1.0),
    "learning_rate": (1e-12, 1e3),
}


@dataclass(frozen=True)
class Training:
    """How a model trains by gradient steps. Pass it to `Federation.fit`.

    MLPClassifier always trains that way, and LogisticRegression does under differential privacy.
    Each step is one round. The defaults follow from the number of rows and the budget.

    Parameters
    ----------
    steps : int, optional
        The number of steps. By default from 50 to 800 under DP, and from 200 to 800 without.
    sampling_rate : float, optional
        The chance that a row takes part in a step. By default 24 / `steps`, but enough for 200
        rows, and at most 1.
    clip : float, default 1
        Under DP, the L2 norm that each row's gradient is clipped to.
    share : float, optional
        Under DP, training's share of the fit's budget. By default 0.8, or all of it if nothing
        else needs any.
    learning_rate : float, optional
        Adam's first step size, which falls to 0 along a cosine. By default an MLPClassifier's
        `learning_rate_init` if that is not 0.001, or else 0.1, or 0.03 with hidden layers.
    callback : function, optional
        After each step the server calls `callback(step, model)`, with the number of steps so far
        and a fitted copy of the model. Under DP, only the last one is calibrated.
    gradient_bits : {64, 32}, default 64
        Without DP, the width of each gradient in the sum. 32 halves what clients send, and needs
        scaled columns. DP sends 32, and room for its noise.

    Raises
    ------
    ValueError
        For a value that an option cannot take.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.neural_network import MLPClassifier
    >>> import fedps
    >>> X = np.linspace(-2, 2, 400)[:, None]
    >>> parts, labels = [X[::2], X[1::2]], [X[::2, 0] > 0, X[1::2, 0] > 0]
    >>> fed = fedps.Federation(parts, labels, allow_row_disclosure=True)
    >>> model = fed.fit(MLPClassifier((8,), random_state=0), training=fedps.Training(steps=40))
    >>> model.predict([[-1.0], [1.0]])
    array([False,  True])
    """

    # Whether the server stops a private fit in which nearly no row has one of the classes.
    checks_labels: ClassVar[bool] = True

    steps: int | None = None
    sampling_rate: float | None = None
    clip: float = 1.0
    share: float | None = None
    learning_rate: float | None = None
    callback: Callable[[int, Any], object] | None = field(default=None, compare=False, repr=False)
    gradient_bits: int = 64

    def __post_init__(self) -> None:
        self._settle("steps", Integral, 1, MAX_STEPS)
        for option, (low, high) in _RANGES.items():
            self._settle(option, Real, low, high)
        if self.gradient_bits not in (32, 64):
            raise ValueError(
                f"training's gradient_bits must be 32 or 64, not {self.gradient_bits!r:.60}"
            )
        if self.callback is not None and not callable(self.callback):
            raise ValueError(f"training's callback must be a function, not {self.callback!r:.60}")

    def _settle(self, option: str, kind: type, low: float, high: float) -> None:
        value: Any = getattr(self, option)
        if value is None and option != "clip":
            return
        is_number = isinstance(value, kind) and not isinstance(value, bool)
        if not (is_number and low <= value <= high):
            number = "a whole number" if kind is Integral else "a number"
            raise ValueError(
                f"training's {option} must be {number} from {low:g} to {high:g}, not {value!r:.60}"
            )
        object.__setattr__(self, option, (int if kind is Integral else float)(value))


def n_outputs(classes: Sized) -> int:
    return len(classes) if len(classes) > 2 else 1


class Network(Frozen):
    """Dense layers of these `widths`, under the log loss of the `classes`, which are names.

    A row counts with its class's weight, which is at most 1.
    """

    widths: tuple[int, ...]
    classes: tuple[bytes, ...]
    class_weights: np.ndarray
    activation: Literal["identity", "logistic", "relu", "tanh"] = "identity"
    has_bias: bool = True

    def __post_init__(self) -> None:
        # Otherwise only a row of a certain class would raise, and so show itself.
        is_whole = len(self.widths) > 1 and min(self.widths) > 0 and len(self.classes) > 1
        shapes = (self.widths[-1:], self.class_weights.shape)
        if not is_whole or shapes != ((n_outputs(self.classes),), (len(self.classes),)):
            raise ValueError("the network's layers do not fit its classes")

    @property
    def size(self) -> int:
        return sum((n_in + 1) * n_out for n_in, n_out in pairwise(self.widths))

    def layers(self, weights: np.ndarray) -> list[np.ndarray]:
        """Views of flat weights: a matrix of inputs by outputs, whose last row is the bias."""
        shapes = [(n_in + 1, n_out) for n_in, n_out in pairwise(self.widths)]
        parts = np.split(
            weights, np.cumsum([rows * columns for rows, columns in shapes[:-1]], dtype=int)
        )
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


@dataclass(frozen=True)
class Schedule:
    """`gradient(weights)` is one step's estimate of the mean gradient over all `n_rows`.

    Under DP the last layer's biases start at `prior`, and `calibrated(weights)` mends them after
    the last step.
    """

    steps: int
    n_rows: float
    gradient: Callable[[np.ndarray], Steps[np.ndarray]]
    prior: np.ndarray | None = None
    calibrated: Callable[[np.ndarray], Steps[np.ndarray]] = done
