"""Honest runs never trip the replay, although the server's processor rounds otherwise."""

import multiprocessing
import warnings
from contextlib import nullcontext

import numpy as np
import pytest
from numpy._core._multiarray_umath import __cpu_dispatch__
from sklearn import impute
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, PowerTransformer, RobustScaler

from fedps import (
    DifferentialPrivacy,
    DisclosureWarning,
    Federation,
    Masking,
    Rules,
    Sketch,
    Training,
)
from fedps.core.job import Job
from fedps.preprocessors import power
from fedps.session.coordinator import Coordinator
from fedps.session.in_process import InProcess
from fedps.storage.documents import dumps
from privacy import Refused
from tests.dp.support import NUMERIC, declared_for, people, split
from tests.dp.test_preprocessors import CASES, mixed
from tests.transcripts.test_exposure import CLASS, FITS, NUMBERS, TABLE, thirds

PUBLIC = [fit for fit in FITS if not isinstance(fit[0], impute.KNNImputer)]
# A power transform is where processors differ most, and every later query inherits that.
AFTER_POWER = [
    (make_pipeline(PowerTransformer(), step), columns, y)
    for step, columns, y in PUBLIC
    if columns == NUMBERS[: len(columns)] and "Label" not in type(step).__name__
]
NOISY_MODELS = [
    LogisticRegression(),
    MLPClassifier(2),
    Ridge(),
    PCA(2),
    KMeans(2),
    SelectKBest(k=2),
]
PLAIN_CPU = {"NPY_DISABLE_CPU_FEATURES": " ".join(__cpu_dispatch__), "OPENBLAS_CORETYPE": "Nehalem"}


def _serve(pipe):
    def transport(messages):
        pipe.send(messages)
        return pipe.recv()

    warnings.simplefilter("ignore", DisclosureWarning)
    warnings.filterwarnings("ignore", ".*noise (outweighs|hides)")
    while True:
        clients, job, privacy = pipe.recv()
        try:
            pipe.send(dumps(Coordinator(clients, privacy, adversary="active").fit(job, transport)))
        except Exception as error:
            pipe.send(error)


@pytest.fixture(scope="module")
def server():
    """A process in which NumPy and OpenBLAS use none of the newer vector instructions."""
    processes = multiprocessing.get_context("spawn")
    own, other = processes.Pipe()
    with pytest.MonkeyPatch.context() as patch:
        for key, value in PLAIN_CPU.items():
            patch.setenv(key, value)
        (process := processes.Process(target=_serve, args=[other], daemon=True)).start()
    other.close()
    yield own
    process.kill()


def fit_through(server, step, X, y, privacy, **options):
    fed = Federation(
        split(X), y if y is None else split(y), privacy=privacy, adversary="active", **options
    )
    training = Training(steps=8) if "MLP" in repr(step) else None
    consent = options.get("allow_row_disclosure", False)
    search = options.get("search", "secure")
    job = Job(step, training=training, allow_row_disclosure=consent, search=search)
    for client in fed._clients.values():
        client.prepare(step)
        client.approve(job, privacy)
    server.send(([*fed._clients], job, privacy))
    deliver = InProcess(fed._clients.values())
    try:
        while isinstance(received := server.recv(), dict):
            server.send(deliver(received))
    except Exception:
        server.send({})
        server.recv()
        raise
    assert {dumps(client.fitted) for client in fed._clients.values()} == {received}


@pytest.mark.slow
@pytest.mark.parametrize(("step", "columns", "y"), PUBLIC, ids=lambda v: type(v).__name__)
def test_clients_accept_a_server_on_another_code_path(server, step, columns, y):
    fit_through(server, step, TABLE[columns], y, Masking(), allow_row_disclosure=True)


@pytest.mark.slow
@pytest.mark.parametrize(("step", "columns", "y"), AFTER_POWER, ids=lambda v: type(v).__name__)
def test_and_after_a_power_transform(server, step, columns, y):
    """The open search finds λ sooner, and in floating point, where processors can disagree."""
    options = {"allow_row_disclosure": True, "search": "open"}
    fit_through(server, step, TABLE[columns], y, Masking(), **options)


@pytest.mark.slow
@pytest.mark.parametrize(("error", "is_honest"), [(1e-15, True), (1e-5, False)])
def test_a_lambda_may_differ_by_rounding_alone(server, monkeypatch, error, is_honest):
    """The clients' λ is moved, so that this does not rest on how one processor rounds."""
    search = power._exponents

    def moved(table, box_cox):
        return (1 + error) * (yield from search(table, box_cox=box_cox))

    monkeypatch.setattr(power, "_exponents", moved)
    with nullcontext() if is_honest else pytest.raises(Refused, match="changed a result"):
        fit_through(server, PowerTransformer(), TABLE[["lab"]], None, Masking(), search="open")


@pytest.mark.slow
def test_and_in_secure_searches_after_a_power_transform(server):
    recipe = make_pipeline(PowerTransformer(), RobustScaler(), MinMaxScaler())
    fit_through(server, recipe, TABLE[["bmi", "lab"]], None, Masking(), allow_row_disclosure=True)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_so_they_do_under_dp(server, case):
    step, columns, gaps = CASES[case]
    X = people(gaps=gaps)[columns]
    declared = declared_for(X)
    if case == "box-cox" or case == "ufunc":
        declared["bounds"] = {"age": (1, 120), "income": (1, 500_000)}
    fit_through(server, step, X, None, DifferentialPrivacy(50, **declared))


@pytest.mark.slow
@pytest.mark.parametrize("is_noisy", [False, True])
@pytest.mark.parametrize("option", [{"sample_posterior": True}, {"imputation_order": "random"}])
def test_and_where_the_server_draws_at_random(server, option, is_noisy):
    X = people(300)[NUMERIC].mask(np.random.default_rng(0).random((300, 3)) < 0.1)
    privacy = DifferentialPrivacy(50, **declared_for(X)) if is_noisy else Masking()
    fit_through(server, impute.IterativeImputer(max_iter=2, **option), X, None, privacy)


@pytest.mark.slow
@pytest.mark.parametrize("model", NOISY_MODELS, ids=lambda model: type(model).__name__)
def test_and_with_private_bounds_and_categories_before_a_model(server, model):
    X = people()
    privacy = DifferentialPrivacy(
        50, bounds="private", categories="private", target_classes=[0, 1], target_bounds=(0, 1)
    )
    fit_through(server, make_pipeline(mixed(), model), X, 1 * (X["age"] > 45), privacy)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{"rules": Rules(min_count=5)}, {"privacy": Masking(threshold=2)}, {"sketch": Sketch()}],
    ids=["rules", "threshold", "sketch"],
)
def test_the_active_mode_changes_no_result_and_adds_one_round_or_two(options):
    recipe, X, runs = make_pipeline(mixed(), LogisticRegression()), people(300, gaps=True), []
    for adversary in ("passive", "active"):
        fed = Federation(split(X), split(CLASS[1:301]), adversary=adversary, **options)
        fitted = fed.fit(recipe)
        runs.append((dumps(fitted), fed.ledger.rounds, fed.score(fitted), fed.describe().table))
    (fitted, rounds, score, table), active = runs
    # All confirm the result. A threshold adds the list of survivors, and min_count a check.
    assert active[:3] == (fitted, rounds + (1 if "sketch" in options else 2), score)
    assert active[3].equals(table)


def test_a_fit_whose_state_stays_with_the_clients_is_refused_by_name():
    fed = Federation(thirds(TABLE[NUMBERS]), adversary="active", allow_row_disclosure=True)
    with pytest.raises(ValueError, match='KNNImputer cannot meet adversary="active"'):
        fed.fit(impute.KNNImputer())


@pytest.mark.slow
@pytest.mark.parametrize("privacy", [Masking(), Masking(threshold=2)], ids=["all", "threshold"])
def test_clients_accept_a_server_on_another_code_path_under_min_count(server, privacy):
    recipe, X = make_pipeline(mixed(), Ridge()), people(300, gaps=True)
    fit_through(server, recipe, X, CLASS[1:301], privacy, rules=Rules(min_count=5))


@pytest.mark.slow
@pytest.mark.parametrize("model", [PCA(2), SelectKBest(k=2), LogisticRegression()], ids=repr)
def test_clients_accept_the_guard_of_a_server_on_another_code_path(server, model):
    fit_through(server, make_pipeline(mixed(), model), people(600), np.arange(600) % 2, Masking())
