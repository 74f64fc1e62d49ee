"""The noise in every sum that the server and its colluders can isolate is the whole noise."""

import math
import warnings
from itertools import combinations, product

import numpy as np
import pytest
from scipy import stats
from sklearn.preprocessing import StandardScaler

from fedps import Federation
from privacy import (
    Block,
    DifferentialPrivacy,
    Masking,
    Plain,
    Request,
    Session,
    Simulation,
    Vector,
)
from privacy.masking.graph import Graph
from privacy.masking.masks import apply_masks
from privacy.masking.pairwise import signed_streams
from tests.shared_key import Paillier

BLOCK = Block(1, 32, sensitivity=1, rho=0.5)


def session_of(n, quorum=None):
    return Session(b"id", tuple(map(str, range(n))), quorum or n)


def subsets(size, most):
    return (set(s) for k in range(most + 1) for s in combinations(range(size), k))


def smallest_sum(masking, n, quorum, n_colluders):
    """By trying every ring size, set of dropouts and set of colluders."""
    smallest = n
    for size in range(quorum, n + 1):
        graph = Graph(np.arange(n) < size, masking.neighbours, bytes(32))
        circles = [set(graph.circle(i)) for i in range(size)]
        needed = masking.threshold
        if needed and not graph.is_complete:
            needed = masking.share_threshold or len(circles[0]) // 2 + 1

        def pieces(clients, circles=circles):
            clients = set(clients)
            while clients:
                piece, grown = set(), {clients.pop()}
                while grown != piece:
                    piece = grown
                    grown = piece | clients & set().union(*(circles[i] for i in piece))
                clients -= piece
                yield piece

        for lost, colluders in product(subsets(size, size - quorum), subsets(size, n_colluders)):
            survivors = set(range(size)) - lost
            honest = survivors - colluders
            if needed and any(len(circles[i] & colluders) >= needed for i in honest):
                return 1
            if len(list(pieces(survivors))) > 1:
                continue
            for piece in pieces(honest):
                if all(len(circles[i] & (survivors | colluders)) >= (needed or 0) for i in piece):
                    smallest = min(smallest, len(piece))
    return smallest


@pytest.mark.parametrize(
    ("n", "masking", "quorum"),
    [(n, Masking(neighbours=k), n) for n in (4, 6, 8) for k in (None, 2, 3, 4, 6)]
    + [(7, Masking(t, k), q) for t, q in [(4, 4), (4, 7), (6, 6)] for k in (None, 2, 4, 6)]
    + [(8, Masking(t, 4, s), t) for t in (5, 6, 7) for s in (3, 4)]
    + [(8, Masking(5, 5, 4), 5), (8, Masking(5, 3, 3), 6), (9, Masking(5, 6), 5)],
    ids=repr,
)
def test_no_choice_of_colluders_and_dropouts_isolates_fewer(n, masking, quorum):
    for colluders in range(6 if n < 9 else 3):
        claimed = masking.fewest_honest(session_of(n, quorum), colluders)
        smallest = smallest_sum(masking, n, quorum, colluders)
        assert 1 <= claimed <= smallest
        if quorum == n or masking.neighbours is None:
            assert claimed == smallest


@pytest.mark.parametrize(
    ("over", "quorum", "colluders", "fewest"),
    [
        (Masking(neighbours=2), 30, 2, 1),
        (Masking(neighbours=2), 30, 1, 29),
        (Masking(neighbours=3), 30, 3, 27),
        (Masking(20, 2), 20, 0, 20),
        (Masking(20, 2), 20, 1, 1),
        (Masking(22, 10), 22, 1, 21),
        (Masking(21, 10), 21, 1, 5),
        (Masking(21, 10, 9), 21, 1, 8),
        (Masking(30, 10), 30, 5, 25),
        (Masking(30, 10), 30, 6, 1),
        (Masking(16), 30, 15, 15),
        (Masking(16), 30, 16, 1),
        (Paillier(threshold=16), 30, 16, 14),
        (Plain(), 30, 0, 1),
    ],
    ids=repr,
)
def test_the_noise_is_shared_among_the_fewest_and_warns_if_that_costs(
    over, quorum, colluders, fewest
):
    dp = DifferentialPrivacy(1, colluders=colluders, over=over)
    assert dp.noise(BLOCK, session_of(30, quorum)) == pytest.approx(math.sqrt(30 / fewest))
    if isinstance(over, Masking):
        with warnings.catch_warnings(record=True, action="always") as caught:
            dp.aggregator(session_of(30, quorum), {})
        assert len(caught) == (fewest < quorum - colluders)


def test_a_client_between_two_colluders_keeps_the_whole_noise():
    dp = DifferentialPrivacy(1, colluders=2, over=Masking(neighbours=2))
    blocks = (Block(4000, 16, 1, dp.rho),)
    run = Simulation(dp, 30, record=True, rebuild=True)
    with pytest.warns(UserWarning, match="only 1 of the 28.*5.29 times as large"):
        run.sum([Vector(blocks, bytes(8000))] * 30)

    # Its two neighbours know all its masks.
    (plan,) = dp._plan(blocks, run.session)
    seats = list(run.seats.values())
    keys = {
        peer: dp.over.contributor(seats[peer]).channels.shared_key("client-0", "mask")
        for peer in dp.over.contributor(seats[0]).peers()
    }
    reply = [m.payload for m in run.transcript if m.sender == "client-0"][-1]
    added, subtracted = signed_streams(0, keys)
    wide = (plan.wide,)
    bare = apply_masks(Request(0, b"", wide), Vector(wide, reply), subtracted, added)
    noise = plan.rescale(bare.integers()[0])
    low, high = stats.chi2.ppf([1e-8, 1 - 1e-8], 4000)
    assert len(keys) == 2 and low < np.sum(noise**2) * 2 * dp.rho < high


def test_a_fit_warns_and_reports_its_epsilon():
    dp = DifferentialPrivacy(1, bounds={0: (0, 1)}, colluders=2, over=Masking(neighbours=2))
    fed = Federation([np.array([[0.0], [1.0]])] * 6, privacy=dp)
    with pytest.warns(UserWarning, match="2 times as large"):
        fed.fit(StandardScaler())
    assert fed.ledger.epsilon == pytest.approx(1)


def test_a_mechanism_of_ones_own_answers_for_itself_or_takes_the_default():
    class Trusted(Plain):
        hides_inputs = True

    class InFives(Trusted):
        def fewest_honest(self, session, colluders):
            return 5 - colluders

    def shares(over, colluders):
        dp = DifferentialPrivacy(1, colluders=colluders, over=over)
        return round(30 / dp.noise(BLOCK, session_of(30)) ** 2)

    assert [shares(Trusted(), 2), shares(InFives(), 2), shares(InFives(), 9)] == [28, 3, 1]
