"""One run of each accuracy target. `fedps bench noisy_fits` holds 19 runs of 20 to its limit.

The limits here are wider, so that a single run fails less than once in a million.
"""

import numpy as np
import pytest

from fedps_experiments.benchmarks import noisy_fits


@pytest.mark.slow
def test_moments_on_cover_with_bounds_ten_times_too_wide(cover):
    means, scales = np.abs(noisy_fits.scaler_errors(cover, 1, widening=10)[0]).max(axis=1)
    assert means < 0.01 and scales < 0.04


@pytest.mark.slow
def test_quartiles_on_cover(cover):
    assert noisy_fits.quartile_error(np.asfortranarray(cover[:, :10])) < 0.003


def test_private_categories_on_adult(public_data):
    ((missed, lone, rounds, _),) = noisy_fits.adult_categories(1, clients=3, epsilon=2)
    # A misspelt name can pass for one, by its hash.
    assert missed == 0 and lone <= 1 and rounds <= 6
