"""Each rule holds in an honest fit, and a client refuses a server that breaks it."""

import hashlib
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, VarianceThreshold, f_regression
from sklearn.impute import IterativeImputer, SimpleImputer
from sklearn.linear_model import BayesianRidge, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    KBinsDiscretizer,
    LabelEncoder,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    PowerTransformer,
    QuantileTransformer,
    RobustScaler,
    SplineTransformer,
    StandardScaler,
    TargetEncoder,
)

import fedps
from fedps import DifferentialPrivacy, Federation, Masking, Plain, Rules, Sketch
from fedps.core.job import Context
from fedps.core.names import name_of
from fedps.core.views import Arranged, Selected
from fedps.exposure.change.history import History
from fedps.protocol.rows import Rows
from fedps.statistics.categories import iblt
from fedps.statistics.categories.name_counts import from_items
from fedps.statistics.categories.tags import Chosen, decode_names, tag_counts
from fedps.storage.documents import dumps
from fedps.transcripts import read_cells, read_sums
from privacy import Refused
from tests.expected_warnings import DEGENERATE_COLUMNS
from tests.mechanisms import EXACT

pytestmark = [DEGENERATE_COLUMNS, pytest.mark.filterwarnings("ignore::fedps.DisclosureWarning")]

FIVE, SECRET = Rules(min_count=5), "kuru"
ONE_HOT = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
ORDINAL = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
rng = np.random.default_rng(0)
# Five sites hold "gout" once each, and four rows in all have the secret.
SITES = [
    pd.DataFrame({"illness": ["flu"] * 9 + ["cold"] * (k + 2) + ["gout"] + [SECRET] * (k < 4)})
    for k in range(5)
]
Y = [rng.normal(size=len(site)) for site in SITES]
NUMBERS = [pd.DataFrame(rng.normal(size=(30, 2)) * 9, columns=["a", "b"]) for _ in range(3)]


class Cheat(StandardScaler):
    """Its fit at the server is whatever a test puts in `program`."""

    program = None


fedps.fits(Cheat)(lambda _, table: Cheat.program(table))


def cheat(program, parts, rules):
    with patch.object(Cheat, "program", program):
        Federation(parts, rules=rules).fit(Cheat())


@contextmanager
def a_server_that_ignores_the_rules():
    with (
        patch("fedps.federation.check_rules"),
        patch("fedps.session.fitting.check_rules"),
        patch("fedps.statistics.order.histogram_search.refuse_extremes"),
        patch.object(Context, "min_count", 0),
    ):
        yield


@pytest.mark.parametrize("privacy", EXACT.values(), ids=EXACT)
def test_min_count_names_just_the_categories_that_reach_it(privacy):
    # With a second rare value, the unknown rows are enough to need no common one.
    parts = [*SITES[:-1], pd.concat([SITES[-1], pd.DataFrame({"illness": ["yaws"]})])]
    fitted = Federation(parts, privacy=privacy, rules=FIVE).fit(ONE_HOT)
    assert fitted.categories_[0].tolist() == ["cold", "flu", "gout"]


@pytest.mark.parametrize("sketch", [None, Sketch()])
@pytest.mark.parametrize(
    "recipe",
    [
        ONE_HOT,
        ORDINAL,
        OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=11),
        TargetEncoder(),
        make_pipeline(SimpleImputer(strategy="most_frequent"), ONE_HOT),
    ],
    ids=lambda e: type(e).__name__,
)
def test_a_rare_category_is_in_no_file_message_or_total(recipe, sketch):
    fed = Federation(SITES, Y, rules=FIVE, record=True, sketch=sketch)
    assert SECRET.encode() not in dumps(fed.fit(recipe))
    assert not any(SECRET.encode() in message.payload for message in fed.transcript)
    assert SECRET not in set(read_cells(read_sums(fed.transcript))["value"])


def test_the_server_sees_the_count_but_cannot_test_a_guess():
    def tag_of_the_secret(fed):
        fed.fit(ONE_HOT)
        table = [each for each in read_sums(fed.transcript) if each.name == "TagTable"][-1]
        (counts,) = from_items(iblt.peel(table.total, table.query.salt), 1)
        return next(tag for tag, count in counts.items() if count == 4)

    fed = Federation(SITES, rules=FIVE, record=True)
    assert tag_of_the_secret(fed) != tag_of_the_secret(fed)
    # No 32 bytes that the server saw are the key.
    tag, seen = tag_of_the_secret(fed), b"".join(m.payload for m in fed.transcript if m.round > 10)
    keys = {seen[start : start + 32] for start in range(min(len(seen), 20_000))}
    scoped = (hashlib.blake2s(b"0/0", key=key).digest() for key in keys)
    assert tag not in {
        hashlib.blake2s(name_of(SECRET), key=k, digest_size=16).digest() for k in scoped
    }


def test_min_count_costs_a_round_and_one_for_each_step_that_names():
    recipe = make_pipeline(ORDINAL, ONE_HOT)
    rounds = []
    for rules in (None, FIVE):
        (fed := Federation(SITES, rules=rules)).fit(recipe)
        rounds.append(fed.ledger.rounds)
    assert rounds[1] == rounds[0] + 1 + 2


@given(
    st.lists(
        st.lists(st.sampled_from([*"abcd", "é" * 40, None]), max_size=12), min_size=2, max_size=4
    )
)
def test_the_other_categories_are_the_pooled_ones(cells):
    # Four values of one row keep the unknown group large enough.
    parts = [
        np.array(["z", "z", f"x{k}", f"y{k}", *own], dtype=object)[:, None]
        for k, own in enumerate(cells)
    ]
    pooled = np.vstack(parts)
    common = [v for v in OneHotEncoder().fit(pooled).categories_[0] if (pooled == v).sum() >= 3]
    assert (
        Federation(parts, rules=Rules(min_count=3)).fit(ONE_HOT).categories_[0].tolist() == common
    )


def test_the_strictest_min_count_holds():
    rules = {"client-3": Rules(min_count=6), "client-0": Rules(min_count=4)}
    assert Federation(SITES, rules=rules).fit(ONE_HOT).categories_[0].tolist() == ["cold", "flu"]


@pytest.mark.parametrize("lost_in", [1, 2, 3])
def test_the_key_survives_the_loss_of_its_dealer(lost_in):
    fed = Federation(
        SITES, privacy=Masking(threshold=3), rules=FIVE, dropouts={"client-0": lost_in}
    )
    assert fed.fit(ONE_HOT).categories_[0].tolist() == ["cold", "flu"]


def test_a_declared_category_keeps_its_count_and_its_target_hidden():
    declared = [["cold", "flu", "gout", SECRET]]
    fed = Federation(SITES, Y, rules=FIVE, record=True)
    encoder = fed.fit(TargetEncoder(categories=declared))
    assert encoder.encodings_[0][3] == encoder.target_mean_ == pytest.approx(np.hstack(Y).mean())
    fed.fit(OneHotEncoder(categories=declared, min_frequency=2, handle_unknown="ignore"))
    assert SECRET not in set(read_cells(read_sums(fed.transcript))["value"])


def test_a_declared_category_is_not_counted_by_elimination():
    encoder = OneHotEncoder(categories=[["cold", "flu", "gout", SECRET]], sparse_output=False)
    fed = Federation(SITES, rules=FIVE, record=True)
    fed.fit(encoder)
    assert "TagTable" not in {each.name for each in read_sums(fed.transcript)}
    with pytest.raises(Refused, match='of column "illness", which cannot fold'):
        fed.fit(make_pipeline(encoder, PCA()))
    for option in ({"min_frequency": 2}, {"drop": "first"}):
        with pytest.raises(Refused, match="Set handle_unknown"):
            fed.fit(clone(encoder).set_params(**option))


def test_a_column_and_y_share_no_tag():
    y = [site["illness"].replace(SECRET, "flu") for site in SITES]
    fed = Federation(SITES, y, rules=FIVE, record=True)
    fed.fit(TargetEncoder())
    tables = [each for each in read_sums(fed.transcript) if each.name == "TagTable"]
    of_y, of_x = (from_items(iblt.peel(each.total, each.query.salt), 1)[0] for each in tables)
    assert len(of_x) == 4
    assert not of_x.keys() & of_y.keys()


def test_a_failed_fit_keeps_no_cell_in_its_ledger():
    fed = Federation(SITES)
    with pytest.raises(ValueError, match=SECRET):
        fed.fit(OneHotEncoder(categories=[["cold", "flu", "gout"]]))
    assert "It failed" in str(fed.ledger)
    assert SECRET not in str(fed.ledger)


@pytest.mark.parametrize(
    ("recipe", "parts", "y", "problem"),
    [
        (OneHotEncoder(), SITES, None, 'OneHotEncoder: .*Set handle_unknown="ignore"'),
        (LabelEncoder(), SITES, [site["illness"] for site in SITES], "y has a class of fewer"),
    ],
)
def test_min_count_refuses_what_it_cannot_cover(recipe, parts, y, problem):
    with pytest.raises(Refused, match=f'client "client-0" refuses .*{problem}'):
        Federation(parts, y, rules=FIVE).fit(recipe)


@pytest.mark.parametrize(
    "model",
    [
        BayesianRidge(),
        PCA(),
        SelectKBest(f_regression, k=1),
        SelectKBest(k=1),
        LogisticRegression(),
    ],
    ids=lambda e: type(e).__name__,
)
@pytest.mark.parametrize(
    ("marked", "allowed"), [(0, True), (1, False), (4, False), (5, True), (86, False)]
)
def test_sums_of_products_need_every_indicator_to_be_common(model, marked, allowed):
    X = pd.concat(NUMBERS).assign(flag=np.where(np.arange(90) < marked, 7.5, -1e3))
    y = np.arange(90) % 2
    fed = Federation(
        [X[k::3] for k in range(3)], [y[k::3] for k in range(3)], rules=FIVE, record=True
    )
    # Logistic regression needs groups of 20.
    if allowed and not (marked and isinstance(model, LogisticRegression)):
        assert fed.fit(model).n_features_in_ == 3
        return
    with pytest.raises(Refused, match='column "flag" marks a group'):
        fed.fit(model)
    assert not {"GramSums", "TargetProducts", "FixedPoint"} & {
        type(s.query).__name__ for s in read_sums(fed.transcript)
    }


@pytest.mark.parametrize(
    ("recipe", "parts", "sketch"),
    [
        (ONE_HOT, SITES, None),
        (
            OneHotEncoder(categories=[["flu", SECRET]], min_frequency=2, handle_unknown="ignore"),
            SITES,
            None,
        ),
        (SimpleImputer(strategy="most_frequent"), SITES, Sketch()),
        (SimpleImputer(strategy="most_frequent"), NUMBERS, None),
        (PCA(), NUMBERS, None),
    ],
)
def test_a_client_refuses_a_query_that_ignores_min_count(recipe, parts, sketch):
    fed = Federation(parts, rules={"client-1": FIVE}, sketch=sketch)
    name = type(recipe).__name__
    with (
        a_server_that_ignores_the_rules(),
        pytest.raises(Refused, match=f'"client-1" refuses {name}: .*min_count=5'),
    ):
        fed.fit(recipe)


def test_a_client_will_not_spell_a_tag_of_four_rows():
    def program(table):
        _, tagged, counts, _ = yield from tag_counts(table)
        yield from decode_names(table, Chosen(tagged, tuple(counts)), 4)

    with pytest.raises(Refused, match=r"refuses Cheat: .*asks for a rarer value"):
        cheat(program, SITES, FIVE)


SHOW_EXTREMES = [
    MinMaxScaler(),
    MaxAbsScaler(),
    RobustScaler(quantile_range=(0, 50)),
    QuantileTransformer(n_quantiles=5),
    KBinsDiscretizer(strategy="uniform"),
    SplineTransformer(knots="quantile"),
    PowerTransformer(),
    IterativeImputer(),
]


@pytest.mark.parametrize("step", SHOW_EXTREMES, ids=lambda e: type(e).__name__)
def test_extremes_are_refused_beforehand_and_by_the_client(step):
    fed, refusal = (
        Federation(NUMBERS, rules=Rules(extremes=False)),
        f"refuses {type(step).__name__}.*extremes=False",
    )
    with pytest.raises(Refused, match=refusal):
        fed.fit(make_pipeline(StandardScaler(), step))
    assert not fed.ledger.rounds
    with a_server_that_ignores_the_rules(), pytest.raises(Refused, match=refusal):
        fed.fit(step)


@pytest.mark.parametrize(
    "step",
    [VarianceThreshold(), SimpleImputer(strategy="most_frequent")],
    ids=lambda e: type(e).__name__,
)
def test_extremes_that_depend_on_the_totals_are_refused_too(step):
    with pytest.raises(Refused, match="extremes=False"):
        Federation(NUMBERS, rules=Rules(extremes=False)).fit(step)


@pytest.mark.parametrize("options", [{}, {"privacy": Plain(), "sketch": Sketch()}])
def test_inner_quantiles_need_no_extreme(options):
    fed = Federation(NUMBERS, rules=Rules(extremes=False), **options)
    np.testing.assert_allclose(fed.fit(RobustScaler()).center_, pd.concat(NUMBERS).median())


def test_columns_keeps_other_names_and_values_at_home():
    parts = [part.assign(patient_name="x") for part in NUMBERS]
    fed = Federation(parts, rules=Rules(columns=["b", "a"]), record=True)
    fitted = fed.fit(StandardScaler())
    assert fitted.feature_names_in_.tolist() == ["a", "b"]
    assert fed.transform(fitted, parts)[0].shape == (30, 2)
    assert not any(b"patient_name" in message.payload for message in fed.transcript)
    chosen = ColumnTransformer([("name", ONE_HOT, ["patient_name"])])
    later = make_pipeline(StandardScaler().set_output(transform="pandas"), chosen)
    for recipe in (chosen, later):
        with pytest.raises(Refused, match=r'refuses ColumnTransformer.*not list "patient_name"'):
            fed.fit(recipe)


@pytest.mark.parametrize(
    "view", [Arranged(("b", "a")), Selected((1,))], ids=lambda e: type(e).__name__
)
def test_a_client_refuses_a_query_on_an_unlisted_column(view):
    with pytest.raises(Refused, match=r"refuses Cheat: .*which columns may be used"):
        cheat(lambda table: table.derive(view).moments(), NUMBERS, Rules(columns=["a"]))


def test_min_rows_stops_exact_totals_only():
    parts, rules = [*NUMBERS, NUMBERS[0][:9]], Rules(min_rows=10)
    with pytest.raises(Refused, match=r'"client-3" refuses StandardScaler: .*min_rows=10'):
        Federation(parts, rules=rules).fit(StandardScaler())
    assert Federation(parts, rules=Rules(min_rows=9)).fit(StandardScaler()).n_samples_seen_ == 99
    noisy = DifferentialPrivacy(50, bounds=(-40, 40))
    assert Federation(parts, privacy=noisy, rules=rules).fit(StandardScaler()).n_features_in_ == 2


def refit(first, second, **options):
    records = {}
    for own in (first, second):
        fed = Federation(
            [own, NUMBERS[1].iloc[:, : own.shape[1]].set_axis(own.columns, axis=1)],
            rules=Rules(min_change=5),
            **options,
        )
        fed._clients["client-0"].records = records
        fed.fit(StandardScaler(), budget_share=0.5 if options else None)


OLD, NEW = NUMBERS[0].round(), NUMBERS[2]


@pytest.mark.parametrize(
    "later",
    [
        pd.concat([OLD, NEW[:1]]),
        pd.concat([OLD, NEW[:4]]),
        OLD[1:],
        OLD.assign(a=[np.nan, *OLD["a"][1:]]),
        pd.concat([OLD, NEW[:1]])[["b"]],
        pd.concat([OLD, NEW[:1]]).assign(a=lambda table: table["a"] * 1000),
        pd.concat([OLD, NEW[:1]]).astype(object),
        OLD.assign(a=[0.5, *OLD["a"][1:]]).astype(str),
        OLD[1:].rename(columns=str.upper),
    ],
)
def test_min_change_refuses_a_few_changed_rows(later):
    with pytest.raises(Refused, match=r'"client-0" refuses StandardScaler: .*min_change=5'):
        refit(OLD, later)


@pytest.mark.parametrize(
    "later", [OLD[::-1], OLD.astype(int), OLD[["b"]], pd.concat([OLD, NEW[:5]])]
)
def test_min_change_allows_the_same_rows_or_enough_new_ones(later):
    refit(OLD, later)


def test_min_change_sees_a_row_that_a_weight_removes():
    fed = Federation(NUMBERS, rules=Rules(min_change=5))
    fed.fit(StandardScaler())
    with pytest.raises(Refused, match="min_change=5"):
        fed.fit(StandardScaler(), sample_weight=[np.arange(30) >= k for k in (1, 0, 0)])


def test_min_change_does_not_apply_under_dp():
    refit(OLD, OLD[1:], privacy=DifferentialPrivacy(1e3, bounds=(-40, 40)))


def test_the_record_of_rows_does_not_change_between_releases():
    X = pd.DataFrame({"n": [1.5, np.nan], "t": ["é", None]})
    key, _ = History(Rows(None, X, None, None, ("n", "t")), None).record_of(["x/n", "x/t"])
    assert key.startswith("fedps/rows/1/7c816476cc54792b")


@pytest.mark.parametrize(
    "options",
    [
        {"min_count": -1},
        {"min_rows": 2.5},
        {"min_change": True},
        {"extremes": "no"},
        {"columns": "age"},
    ],
)
def test_a_wrong_rule_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Rules(**options)
