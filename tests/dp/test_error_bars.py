"""Error bars, and the warnings about noise. `fedps bench small_tables` measures the accuracy."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, RobustScaler, StandardScaler

from fedps import Federation
from fedps.dp.quantile_search import Search
from fedps.dp.queries import RankSums
from tests.dp.support import BOUNDS, NUMERIC, federation, people

# Many columns in one fit stand for many runs, as each gets noise of its own.
X = np.random.default_rng(0).beta(2, 4, (4000, 150))


def truth_of(row):
    column = X[:, row.column]
    if row.statistic == "quantile":
        return np.quantile(column, row.level)
    return column.mean() if row.statistic == "mean" else column.std()


@pytest.mark.parametrize(
    "estimator", [StandardScaler(), RobustScaler(), QuantileTransformer(n_quantiles=7)], ids=repr
)
def test_bars_cover_the_truth_and_are_not_much_wider_than_the_error(estimator):
    """At 95%, fewer than 80% of 150 are covered once in 10**10 runs."""
    fed = federation(X, epsilon=4, n_clients=1, bounds=(0, 1))
    fed.fit(estimator)
    for _, bars in fed.ledger.errors().groupby(["statistic", "level"], dropna=False):
        truth = bars.apply(truth_of, axis=1)
        assert len(bars) == 150 and truth.between(bars.low, bars.high).mean() > 0.8
        assert (bars.high - bars.low).median() < 40 * (bars.estimate - truth).abs().median()


def test_bars_name_the_input_columns_through_a_pipeline_and_exact_fits_have_none():
    table, recipe = people()[NUMERIC], make_pipeline(SimpleImputer(), StandardScaler())
    fed = federation(table, bounds=BOUNDS)
    fitted = fed.fit(make_column_transformer((recipe, ["income", "age"])))
    scales = fed.ledger.errors().query("statistic == 'scale'")
    assert scales["column"].tolist() == ["income", "age"]
    assert scales["estimate"].tolist() == fitted.transformers_[0][1][1].scale_.tolist()
    exact = Federation([table[:9], table[9:]])
    exact.fit(recipe)
    assert exact.ledger.errors().empty


def test_a_thin_tail_beside_a_spike_keeps_its_variance():
    """Like Adult's capital-gain: mostly 0, and one row in 200 holds most of the variance."""
    column = np.repeat([0, 3000, 7500, 15_000, 99_999], [44_800, 1800, 1400, 550, 250])[:, None]
    fitted = federation(column, epsilon=1, n_clients=1, bounds=(0, 100_000)).fit(StandardScaler())
    assert fitted.scale_ == pytest.approx(column.std(), rel=0.1)


def test_a_fit_warns_when_noise_outweighs_the_signal():
    with pytest.warns(UserWarning, match="noise outweighs the signal in the scale"):
        federation(X[:50], epsilon=0.5, bounds=(-100, 100)).fit(StandardScaler())


def test_a_fit_warns_when_most_rows_fall_outside_the_categories_found():
    names = pd.DataFrame({"town": ["Lima"] * 1000 + [f"hamlet {k}" for k in range(9000)]})
    with pytest.warns(UserWarning, match='"town": most of its rows'):
        federation(names, epsilon=2, categories="private").fit(OneHotEncoder())


@pytest.mark.filterwarnings("error")
def test_a_fit_with_little_noise_does_not_warn():
    fed = federation(people(), epsilon=1000, bounds=BOUNDS, categories="private")
    fed.fit(make_column_transformer((StandardScaler(), NUMERIC), (OneHotEncoder(), ["city"])))
    assert len(fed.ledger.errors()) == 6


@pytest.mark.parametrize(("cut", "excess"), [(49.9, 0.1), (30.1, -0.1)])
def test_a_cut_at_the_quantile_beats_a_round_number_in_its_bracket(cut, excess):
    search = Search(0, 100, 0.5)
    search.add(np.array([cut, 80 - cut]), np.array([excess, -500 * excess]), sigma=0.2)
    search.add(np.array([cut + excess]), np.array([30 * excess]), sigma=0.2)
    assert search.estimate(300, 0.2) == pytest.approx(cut, abs=0.1)


def test_the_sensitivity_of_many_cuts_never_overflows():
    probes = np.ones((3, 2**20 + 1))
    assert RankSums((probes[:, 1:],)).sensitivity == pytest.approx(2**30)
    with pytest.raises(ValueError, match="at most 1,048,576 cuts"):
        RankSums((probes,))
