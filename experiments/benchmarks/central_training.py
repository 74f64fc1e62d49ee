"""DP-SGD beside Opacus, whose trusted curator holds all the rows and preprocesses them for free."""

import warnings
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from fedps import DifferentialPrivacy, Training
from fedps.core.names import name_of
from fedps.core.training import Network, n_outputs
from fedps.dp.gradients import ClippedGradients
from fedps.models import sgd
from fedps.models.logistic import alpha_of
from fedps.protocol.policy import Policy
from fedps.protocol.rows import Rows, Site
from privacy import Seat, Session

from ..data import datasets
from . import private_training as ours
from .measure import Measurement, cpu_seconds, require
from .noisy_fits import CLIENTS

_CLIP = Training().clip
_TIMINGS = 15


class Curator:
    """Opacus's ghost clipping on one thread, for a ReLU network of these `widths`."""

    def __init__(self, X: np.ndarray, y: np.ndarray, widths: tuple[int, ...]) -> None:
        self.torch = torch = require("torch", "torch==2.13.0")
        self.opacus = require("opacus")
        torch.set_num_threads(1)
        self.is_binary = widths[-1] == 1
        self.X = torch.tensor(np.ascontiguousarray(X, np.float32))
        self.y = torch.tensor(y, dtype=torch.float32 if self.is_binary else torch.int64)
        self.linears = [torch.nn.Linear(*shape) for shape in pairwise(widths)]
        layers = [layer for linear in self.linears for layer in (linear, torch.nn.ReLU())]
        self.network = torch.nn.Sequential(*layers[:-1])

    def prepare(self, batch: float, multiplier: float = 0, **adam: float) -> None:
        nn, wrappers = self.torch.nn, require("opacus.utils.fast_gradient_clipping_utils", "opacus")
        self.module = wrappers.GradSampleModuleFastGradientClipping(
            self.network, max_grad_norm=_CLIP, use_ghost_clipping=True
        )
        self.optimizer = wrappers.DPOptimizerFastGradientClipping(
            self.torch.optim.Adam(self.module.parameters(), **adam),
            noise_multiplier=multiplier,
            max_grad_norm=_CLIP,
            expected_batch_size=batch,
        )
        loss = nn.BCEWithLogitsLoss() if self.is_binary else nn.CrossEntropyLoss()
        self.loss = wrappers.DPLossFastGradientClipping(self.module, self.optimizer, loss)

    def clip_and_sum(self, sample: np.ndarray) -> None:
        """Leaves the sum of the clipped gradients in the parameters."""
        rows = self.torch.from_numpy(sample)
        self.optimizer.zero_grad()
        logits = self.module(self.X.index_select(0, rows)).squeeze(1)
        # PyTorch warns that the inputs need no gradient.
        with warnings.catch_warnings(action="ignore"):
            self.loss(logits, self.y[rows]).backward()

    def flat(self, attribute: str) -> np.ndarray:
        """The parameters' "data" or "grad", in the order of `Network.layers`."""
        parts = (getattr(p, attribute) for each in self.linears for p in (each.weight, each.bias))
        return np.concatenate([part.numpy().T.ravel() for part in parts])

    def train(self, steps: int, rate: float, learning_rate: float, alpha: float) -> None:
        """With the least noise that Opacus's tightest accountant allows for ε = 1."""
        with warnings.catch_warnings(action="ignore"):
            multiplier = require("opacus.accountants.utils", "opacus").get_noise_multiplier(
                target_epsilon=1,
                target_delta=ours.DELTA,
                sample_rate=rate,
                steps=steps,
                accountant="prv",
            )
        n_rows, rng = len(self.y), np.random.default_rng()
        self.prepare(rate * n_rows, multiplier, lr=learning_rate, weight_decay=alpha / n_rows)
        cosine = self.torch.optim.lr_scheduler.CosineAnnealingLR(self.optimizer, steps)
        for _ in range(steps):
            self.clip_and_sum(np.flatnonzero(rng.random(n_rows) < rate))
            self.optimizer.step()
            cosine.step()

    def accuracy(self, X: np.ndarray, y: np.ndarray) -> float:
        with self.torch.no_grad():
            logits = self.network(self.torch.tensor(X, dtype=self.torch.float32)).numpy()
        return float(np.mean((logits[:, 0] > 0 if self.is_binary else logits.argmax(axis=1)) == y))


def _widths(X: np.ndarray, y: np.ndarray, hidden: tuple[int, ...]) -> tuple[int, ...]:
    return (X.shape[1], *hidden, n_outputs(np.unique(y)))


def adult_accuracy() -> Iterator[Measurement]:
    """Each of Opacus's runs takes its steps and sampling rate from the ledger of one of ours."""
    require("opacus")
    X, X_test, y, y_test = split = ours._split("adult", ours._ROWS_IN_ADULT_DATA)
    declared = ours._declared(X, ours.ADULT_BOUNDS)
    linear, network = LogisticRegression(), MLPClassifier((16,))
    for name, model, hidden, learning_rate, alpha in (
        ("logistic", linear, (), sgd._LINEAR_RATE, alpha_of(linear)),
        ("16 units", network, (16,), sgd._DEEP_RATE, network.alpha),
    ):
        recipe, scores = ours._recipe(X, [*ours.ADULT_BOUNDS], model), []
        exact = clone(recipe[0]).fit(X)
        train, test = exact.transform(X), exact.transform(X_test)
        for fitted, ledger in ours._runs(split, recipe, **declared):
            rates = [entry.sampling_rate for entry in ledger.disclosures if entry.noise_multiplier]
            curator = Curator(train, y, _widths(train, y, hidden))
            curator.train(len(rates), rates[0] or 1, learning_rate, alpha)
            scores.append((fitted.score(X_test, y_test), curator.accuracy(test, y_test)))
        own, peer = np.mean(scores, axis=0)
        yield Measurement(f"Adult, {name}", own, peer, "accuracy", "Opacus", None, 1 - 0.01 / peer)


def clipped_gradients() -> Iterator[Measurement]:
    """The batches are about those of a default step: of all clients together, and of one."""
    require("opacus")
    for name, n_rows, numeric, hidden, batch in (
        ("adult", ours._ROWS_IN_ADULT_DATA, [*ours.ADULT_BOUNDS], (16,), 4500),
        ("cover", None, datasets.COVER_TERRAIN, (128, 64), 18_000),
    ):
        X, _, y, _ = ours._split(name, n_rows)
        X = ours._recipe(X, numeric, None)[0].fit_transform(X)
        yield from beside_ghost_clipping(name.title(), X, y, hidden, (batch, batch // CLIENTS))


def beside_ghost_clipping(
    name: str, X: np.ndarray, y: np.ndarray, hidden: tuple[int, ...], batches: tuple[int, ...]
) -> Iterator[Measurement]:
    """Both sides gather the same rows, and sum their clipped gradients at the same weights."""
    widths, classes = _widths(X, y, hidden), np.unique(y)
    curator, dp = Curator(X, y, widths), DifferentialPrivacy(1)
    curator.prepare(batches[0])
    network = Network(widths, tuple(map(name_of, classes)), np.ones(len(classes)), "relu")
    query = ClippedGradients(1.0, network, curator.flat("data"), _CLIP)
    site = Site(Seat(Session(b"", ("client",), 1), "client"), dp, Policy([dp]), {})
    rows, rng = Rows(site, X, y, None, range(X.shape[1])), np.random.default_rng(0)

    def seconds(batch: int) -> list[float]:
        sample = np.sort(rng.choice(len(y), batch, replace=False))
        works: Any = (lambda: query.over(rows, sample), lambda: curator.clip_and_sum(sample))
        return [cpu_seconds(work) for work in works]

    label = f"{name}, {'-'.join(map(str, widths))}"
    for batch in batches:
        # The two take turns, so that a busy machine slows both alike.
        fast, slow = batch / np.min([seconds(batch) for _ in range(_TIMINGS)], axis=0)
        yield Measurement(f"{label}, batch {batch:,}", fast, slow, "rows/s", "Opacus", at_least=2)
    sample = np.arange(batches[0])
    curator.clip_and_sum(sample)
    own, peer = query.over(rows, sample) * _CLIP / query.unit, curator.flat("grad")
    gap = float(np.linalg.norm(own - peer) / np.linalg.norm(peer))
    yield Measurement(f"{label}, distance to Opacus's sum", gap, 0.01, "share", "limit", at_most=1)


BENCHMARKS = [clipped_gradients, adult_accuracy]
