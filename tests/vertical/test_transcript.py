"""What a curious server can work out from all that it sees and deals.

It knows the protocol's encoding, so it is handed the integers to look for. Each check is also run
on a version that is broken on purpose, which it must catch.
"""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.linear_model import BayesianRidge
from sklearn.preprocessing import Normalizer, StandardScaler

from fedps.protocol.messages import Answer, Work, decode
from fedps.protocol.requests import ClientTask, Query, from_bytes, unpack
from fedps.vertical import encrypted, linear, ring, totals, trusted_dealer
from privacy.channels import Channels
from privacy.encryption import paillier
from privacy.encryption.paillier_keys import PublicKey
from tests.shared_key import Paillier, private_key
from tests.vertical.support import correlated, federation, framed

WIDTHS = [2, 1, 2]
X = correlated(24, 5)
Y = X @ [1, -2, 0.5, 0, 1] + correlated(24, 1, seed=1)[:, 0]


def recorded(estimator, table=X, privacy=None):
    fed = federation(table, WIDTHS, Y[: len(table)], privacy, record=True)
    if hasattr(estimator, "transform"):
        fed.fit_transform(estimator)
    else:
        fed.fit(estimator)
    return fed


def tasks_with_answers(fed, kind):
    """(client, errand, answer) for each errand of this kind."""
    replies = {(m.round, m.sender): decode(m.payload).body for m in fed.transcript}
    for message in fed.transcript:
        work, reply = decode(message.payload).body, replies.get((message.round, message.receiver))
        if isinstance(work, Work) and isinstance(reply, Answer):
            for task, answer in zip(work.client_tasks, reply.client_tasks, strict=True):
                if isinstance(client_task := unpack(task.request, ClientTask), kind):
                    yield message.receiver, client_task, answer


def follows_a_column(values, columns):
    """Whether they are a shifted and scaled copy of one of the columns."""
    with np.errstate(all="ignore"):
        return any(abs(np.corrcoef(values, column)[0, 1]) > 0.9999 for column in columns.T)


def columns_found(fed):
    """Read every stretch of every message as numbers: as they are, and less the dealt masks."""
    secrets, n = np.column_stack([X, Y]), len(X)
    found = 0
    for client, client_task, _ in tasks_with_answers(fed, trusted_dealer.MaskColumns):
        width = WIDTHS[int(client[-1])] + (client == "client-2")
        mask = ring.uniform(client_task.seed, n, width)[..., 0]
        sent = b"".join(m.payload for m in fed.transcript if m.sender == client)
        for start in range(len(sent) - 16 * n * width + 1):
            words = np.frombuffer(sent, "<u8", 2 * n * width, start).reshape(n, width, 2)[..., 0]
            for reading in (words, words - mask):
                # Encoded values have 48 bits, so this screen passes every true reading.
                if (np.abs(reading.view("<i8").astype(float)) <= 2.0**48).all():
                    found += sum(follows_a_column(c, secrets) for c in reading.view("<i8").T)
    everything = b"".join(message.payload for message in fed.transcript)
    for table in (secrets, secrets - secrets.mean(axis=0)):
        found += sum(value.tobytes() in everything for value in table.ravel())
    return found


def test_no_column_or_target_is_found_even_less_the_dealt_masks():
    fed = recorded(BayesianRidge())
    assert len(list(tasks_with_answers(fed, trusted_dealer.MaskColumns))) == 3
    assert columns_found(fed) == 0


def test_it_finds_every_column_and_the_target_if_messages_are_not_sealed(monkeypatch):
    monkeypatch.setattr(Channels, "seal", lambda self, receiver, purpose, message: message)
    monkeypatch.setattr(Channels, "open", lambda self, sender, purpose, box: box)
    assert columns_found(recorded(BayesianRidge())) >= 6


def projections_found(fed, offered):
    """Whether client-0's terms are its columns times masks that the server knows."""
    seeds = {name: e.seed for name, e, _ in tasks_with_answers(fed, trusted_dealer.MaskColumns)}
    answers = {name: a for name, _, a in tasks_with_answers(fed, trusted_dealer.HiddenTerms)}
    terms = ring.from_words(from_bytes(answers["client-0"], dict[str, np.ndarray])["client-1"])
    rest = terms - ring.products(offered, ring.uniform(seeds["client-1"], len(X), 1))
    # All that would be left is a product of two columns of 48 bits.
    return bool((abs(ring.signed(rest)) <= len(X) * 2**96).all())


@pytest.mark.parametrize("broken", [False, True])
def test_a_clients_terms_are_no_equations_in_its_columns(monkeypatch, broken):
    answer, offered = trusted_dealer.MaskColumns.answer, {}

    def spy(self, part):
        offered[part.client] = part.notes[self.tag]
        return answer(self, part)

    monkeypatch.setattr(trusted_dealer.MaskColumns, "answer", spy)
    if broken:
        monkeypatch.setattr(trusted_dealer, "pair_mask", lambda *_: 0)
    fed = recorded(BayesianRidge())
    assert projections_found(fed, offered["client-0"]) == broken


def test_clients_get_each_others_columns_only_under_masks(monkeypatch):
    opened, unseal = [], Channels.open

    def spy(self, *arguments):
        opened.append(unseal(self, *arguments))
        return opened[-1]

    monkeypatch.setattr(Channels, "open", spy)
    recorded(BayesianRidge())
    words = np.frombuffer(b"".join(m for m in opened if len(m) >= 16 * len(X)), "<i8")
    assert len(words) == 2 * 2 * 6 * len(X)
    assert (np.abs(words.astype(float)) <= 2.0**48).mean() < 0.01


@pytest.mark.parametrize("broken", [False, True])
@pytest.mark.parametrize(
    "step", [Normalizer("max"), KNNImputer(), IterativeImputer(max_iter=2)], ids=type
)
def test_per_row_totals_reach_the_server_only_under_a_mask(monkeypatch, step, broken):
    if broken:
        monkeypatch.setattr(totals, "own_mask", lambda key, words: np.zeros(words, np.int64))
    table = X if isinstance(step, Normalizer) else correlated(24, 5, missing=0.15)
    seen = list(tasks_with_answers(recorded(step, table), totals.TakeTotal))
    assert len(seen) > 3
    shares = [
        (np.abs(take.masked.astype(float)) < 2.0 ** (unpack(take.query, Query).bits - 24)).mean()
        for _, take, _ in seen
    ]
    # A uniform word is hardly ever that small, and true totals have many zeros and small counts.
    assert (np.mean(shares) > 0.1) == broken


@pytest.mark.parametrize("broken", [False, True])
def test_paillier_products_are_rerandomised_and_blinded(monkeypatch, broken):
    computed, answer = [], encrypted.FreshProducts.answer

    def spy(self, part):
        computed.extend(c for own in part.notes[self.tag, "totals"].values() for c in own)
        return answer(self, part)

    sealed, seal = [], encrypted.seal_for_decryption

    def spy_on_seal(seat, key, ciphertexts):
        sealed.extend(ciphertexts)
        return seal(seat, key, ciphertexts)

    monkeypatch.setattr(encrypted.FreshProducts, "answer", spy)
    monkeypatch.setattr(encrypted, "seal_for_decryption", spy_on_seal)
    if broken:
        monkeypatch.setattr(PublicKey, "rerandomise", lambda self, ciphertext: ciphertext)
        monkeypatch.setattr(paillier, "secrets", SimpleNamespace(randbelow=lambda n: 0))
    fed, key = recorded(BayesianRidge(), X[:6], Paillier()), private_key(2048)
    opened = b"".join(m.payload for m in fed.transcript if m.sender == "key-holder")
    assert len(computed) == len(sealed) == 4
    for ciphertext in computed:
        assert (ciphertext in sealed) == broken
        assert (key.public.write_plaintexts(key.decrypt([ciphertext])) in opened) == broken


@pytest.mark.parametrize("draws", [False, True])
def test_a_residual_deviation_goes_only_to_the_client_that_draws_with_it(draws):
    imputer = IterativeImputer(max_iter=1, sample_posterior=draws)
    fed = recorded(imputer, correlated(24, 5, missing=0.15))
    shares = [share for _, share, _ in tasks_with_answers(fed, linear.KeepShare)]
    assert len(shares) == 5 * len(WIDTHS)
    assert [s.noise > 0 for s in shares] == [draws and s.target is not None for s in shares]


def test_the_index_is_compared_under_a_fresh_key():
    table = framed(X).rename(index=lambda number: f"patient {number}")
    first, second = (recorded(StandardScaler(), table) for _ in range(2))
    assert not any(b"patient" in message.payload for message in first.transcript)
    prints = [
        {answer for _, e, answer in tasks_with_answers(fed, ClientTask) if "Prints" in repr(e)}
        for fed in (first, second)
    ]
    assert len(prints[0]) == len(prints[1]) == 1
    assert prints[0] != prints[1]


@pytest.mark.parametrize(
    ("step", "party", "learned"),
    [
        (Normalizer(), "all clients", "each row's l2 norm"),
        (KNNImputer(), "client-0", "the distance to every fitted row"),
        (IterativeImputer(max_iter=1), "all clients", "which cells"),
        (IterativeImputer(max_iter=1), "client-1", "the prediction for each of its gaps"),
        (BayesianRidge(), "server", "products of every two centred columns"),
        (BayesianRidge(), "all clients", "colludes with the server"),
        (BayesianRidge(), "server", "marks one row"),
        (BayesianRidge(), "all clients", "an equation in the target"),
        (IterativeImputer(max_iter=1), "all clients", "spread of each predicted column"),
        (KNNImputer(), "client-0", "single clients' terms"),
    ],
)
def test_the_ledger_says_who_learned_what(step, party, learned):
    table = correlated(24, 5, missing=0.15) if "Imputer" in repr(step) else X
    frame = recorded(step, table).ledger.to_frame()
    assert frame.learned[frame.party == party].str.contains(learned).any()
