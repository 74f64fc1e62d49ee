"""Bayesian ridge regression as a pure function of the Gram sums, so iterations cost no round.

It follows the newest scikit-learn under every version. Version 1.6 itself counts rows where it
should add their weights, and leaves part of `sigma_` out when columns outnumber rows.
"""

from typing import Any

import numpy as np
import scipy.linalg
from sklearn.linear_model import BayesianRidge

from fedps.core.results import Gram
from fedps.models.lines import agreed_coefficients, intercept_of
from fedps.protocol.server import Server

_UNSOLVABLE = (
    "BayesianRidge has no finite solution for these values. Rescale the columns, or give it "
    "priors above 0."
)


def solve_ridge(options: BayesianRidge, gram: Gram, server: Server | None = None) -> dict[str, Any]:
    """The fitted attributes of a regression of the last column on the others.

    The two precisions follow MacKay's evidence updates (Bayesian Interpolation, 1992).
    A fit that clients can replay passes its `server`.
    """
    if not gram.weight > 0:
        raise ValueError("BayesianRidge needs at least one row with a weight above 0")
    with np.errstate(all="ignore"):
        root, offset = gram.root, gram.mean
        if not options.fit_intercept:
            root, offset = np.vstack([root, np.sqrt(gram.weight) * offset]), np.zeros_like(offset)
        if not np.isfinite(root).all():
            raise ValueError(_UNSOLVABLE)
        variance = np.sum(gram.root[:, -1] ** 2) / gram.weight
        learned = _maximise_evidence(options, _Spectrum(root), gram.weight, variance)
    if not all(np.isfinite(learned[name]).all() for name in ("coef_", "alpha_", "lambda_")):
        raise ValueError(_UNSOLVABLE)
    if server is not None:
        learned["coef_"] = agreed_coefficients(server, learned["coef_"], root)
    width = len(offset) - 1
    return learned | {
        "intercept_": intercept_of(learned["coef_"], offset[:-1], offset[-1]),
        "X_offset_": offset[:-1],
        "X_scale_": np.ones(width),
        "n_features_in_": width,
    }


class _Spectrum:
    """The problem in the basis of the features' singular vectors, where it is diagonal."""

    def __init__(self, root: np.ndarray) -> None:
        root = root if len(root) else np.zeros((1, root.shape[1]))
        left, self.singular, self.basis = scipy.linalg.svd(root[:, :-1], lapack_driver="gesvd")
        self.rank = len(self.singular)
        self.target, beyond = np.split(left.T @ root[:, -1], [self.rank])
        self.unexplained = beyond @ beyond
        self.eigenvalues = np.pad(self.singular**2, (0, len(self.basis) - self.rank))

    def solve(self, penalty: float) -> tuple[np.ndarray, float]:
        """The coefficients, and their sum of squared errors."""
        rotated = self.singular * self.target / (self.singular**2 + penalty)
        rotated[self.singular == 0] = 0
        errors = self.target - self.singular * rotated
        return rotated @ self.basis[: self.rank], errors @ errors + self.unexplained


def _maximise_evidence(
    options: BayesianRidge, spectrum: _Spectrum, weight: float, variance: float
) -> dict[str, Any]:
    default_noise = 1 / (variance + np.finfo(np.float64).eps)
    noise = np.float64(default_noise if options.alpha_init is None else options.alpha_init)
    prior = np.float64(1 if options.lambda_init is None else options.lambda_init)
    eigenvalues, scores = spectrum.eigenvalues, []
    nonzero = eigenvalues[eigenvalues > 0]

    def note_score(coef: np.ndarray, error: float) -> None:
        if options.compute_score:
            scores.append(
                (options.lambda_1 + len(coef) / 2) * np.log(prior)
                + (options.alpha_1 + weight / 2) * np.log(noise)
                - prior * (options.lambda_2 + coef @ coef / 2)
                - noise * (options.alpha_2 + error / 2)
                - (np.log(prior + noise * eigenvalues).sum() + weight * np.log(2 * np.pi)) / 2
            )

    previous, n_iter, settled = None, 0, False
    while n_iter < options.max_iter and not settled:
        coef, error = spectrum.solve(prior / noise)
        note_score(coef, error)
        determined = np.sum(noise * nonzero / (prior + noise * nonzero))
        prior = (determined + 2 * options.lambda_1) / (coef @ coef + 2 * options.lambda_2)
        noise = (weight - determined + 2 * options.alpha_1) / (error + 2 * options.alpha_2)
        settled = previous is not None and np.abs(coef - previous).sum() < options.tol
        previous, n_iter = coef, n_iter + 1
    final, error = spectrum.solve(prior / noise)
    # scikit-learn's last score pairs the final error with the coefficients before it.
    note_score(coef, error)
    return {
        "coef_": final,
        "alpha_": noise,
        "lambda_": prior,
        "sigma_": (spectrum.basis.T / (prior + noise * eigenvalues)) @ spectrum.basis,
        "scores_": np.array(scores) if options.compute_score else [],
        "n_iter_": n_iter,
    }
