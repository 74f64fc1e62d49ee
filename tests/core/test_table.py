"""A statistic that stands beside its estimator takes the form that suits the mechanism."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator

import fedps
from fedps.dp.statistic import statistic

PARTS = [np.array([[1.0], [3.0]]), np.array([[8.0], [4.0]]), np.array([[2.0], [6.0]])]


def exact_mean(table, shift):
    return "exact", (yield from table.means()) + shift


def noisy_mean(table, shift):
    return "noisy", (yield from table.means()) + shift


shifted_mean = statistic(exact_mean, noisy_mean)


class ShiftedMean(BaseEstimator):
    pass


@fedps.fits(ShiftedMean)
def fit_shifted_mean(unfitted, table):
    form, mean = yield from shifted_mean(table.select([0]), shift=10)
    return {"form_": form, "mean_": mean}


@pytest.mark.parametrize(
    ("privacy", "form"),
    [
        (fedps.Plain(), "exact"),
        (fedps.Masking(), "exact"),
        (fedps.DifferentialPrivacy(epsilon=1e6, bounds=(0, 10)), "noisy"),
    ],
)
def test_a_statistic_takes_the_mechanisms_form(privacy, form):
    fitted = fedps.Federation(PARTS, privacy=privacy).fit(ShiftedMean())
    assert fitted.form_ == form
    assert fitted.mean_ == pytest.approx([14], abs=0.5)
