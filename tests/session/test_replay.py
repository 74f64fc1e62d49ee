"""Honest runs never trip the replay, although the server's processor rounds otherwise."""

import multiprocessing
import warnings

import pytest
from numpy._core._multiarray_umath import __cpu_dispatch__
from sklearn.impute import KNNImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer, StandardScaler

from fedps import Federation, Masking, Rules, Sketch
from fedps.core.documents import dumps
from fedps.core.job import Job
from fedps.session.coordinator import Coordinator
from fedps.session.in_process import InProcess
from tests.transcripts.test_exposure import CLASS, FITS, NUMBERS, TABLE, WITH_WORDS, thirds

pytestmark = pytest.mark.filterwarnings("ignore")

PUBLIC = [fit for fit in FITS if not isinstance(fit[0], KNNImputer)]
# A power transform is where processors differ most, and every later query inherits that.
PUBLIC += [
    (make_pipeline(PowerTransformer(), step), columns, y)
    for step, columns, y in PUBLIC
    if columns == NUMBERS[: len(columns)] and "Label" not in type(step).__name__
]
PLAIN_CPU = {"NPY_DISABLE_CPU_FEATURES": " ".join(__cpu_dispatch__), "OPENBLAS_CORETYPE": "Nehalem"}


def _serve(pipe):
    def transport(messages):
        pipe.send(messages)
        return pipe.recv()

    warnings.simplefilter("ignore")
    while True:
        clients, job = pipe.recv()
        try:
            pipe.send(
                dumps(Coordinator(clients, Masking(), adversary="active").fit(job, transport))
            )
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


@pytest.mark.parametrize(("step", "columns", "y"), PUBLIC, ids=lambda v: type(v).__name__)
def test_clients_accept_a_server_on_another_code_path(server, step, columns, y):
    fed = Federation(thirds(TABLE[columns]), thirds(y), adversary="active")
    for client in fed._clients.values():
        client.prepare(step)
        client.approve(Job(step), Masking())
    server.send(([*fed._clients], Job(step)))
    deliver = InProcess(fed._clients.values())
    while isinstance(received := server.recv(), dict):
        server.send(deliver(received))
    assert {dumps(client.fitted) for client in fed._clients.values()} == {received}


@pytest.mark.parametrize(
    ("options", "fit_options"),
    [
        ({"rules": Rules(min_count=5, min_rows=10)}, {}),
        ({"privacy": Masking(threshold=2)}, {}),
        ({}, {"sketch": Sketch()}),
    ],
    ids=["rules", "threshold", "sketch"],
)
def test_the_active_mode_changes_no_result_and_only_a_threshold_adds_a_round(options, fit_options):
    recipe = make_pipeline(WITH_WORDS, StandardScaler(), LogisticRegression())
    recipe.set_params(columntransformer__onehotencoder__handle_unknown="ignore")
    runs = []
    for adversary in ("passive", "active"):
        parts = thirds(TABLE[["age", "lab", "illness"]])
        fed = Federation(parts, thirds(CLASS % 2), adversary=adversary, **options)
        fitted = fed.fit(recipe, **fit_options)
        runs.append((dumps(fitted), fed.ledger.rounds, fed.score(fitted), fed.describe().table))
    (fitted, rounds, score, table), active = runs
    assert active[:3] == (fitted, rounds + ("privacy" in options), score)
    assert active[3].equals(table)


def test_a_fit_whose_state_stays_with_the_clients_is_refused_by_name():
    fed = Federation(thirds(TABLE[NUMBERS]), adversary="active")
    with pytest.raises(ValueError, match='KNNImputer cannot meet adversary="active"'):
        fed.fit(KNNImputer(), allow_row_disclosure=True)
