"""Masking against a server that cheats, without the rest of FedPS."""

import itertools
from collections import Counter

import numpy as np
import pytest

from privacy import Block, DifferentialPrivacy, Masking, Plain, Refused, Simulation, Vector
from privacy.identity import fresh_credentials
from privacy.masking.double_masking import RELEASE
from privacy.masking.graph import pack_set
from privacy.testing import run_cheats
from privacy.verifier import Signed, TranscriptVerifier

MECHANISMS = [Masking(), Masking(threshold=2), DifferentialPrivacy(1.0)]
NAMED = {
    "swapped key": "a swapped key",
    "invented client": "invented the client",
    "replayed introduction": "a replayed introduction",
}
BLOCKS = (Block(64, 8),)


@pytest.mark.parametrize("mechanism", MECHANISMS, ids=repr)
def test_every_cheat_reads_a_trusting_client(mechanism):
    assert {outcome.result for outcome in run_cheats(mechanism, "passive").values()} == {"read"}


@pytest.mark.parametrize("mechanism", MECHANISMS, ids=repr)
def test_no_cheat_reads_a_wary_one(mechanism):
    outcomes = run_cheats(mechanism)
    assert outcomes.pop("other definitions").result != "read"
    assert all(NAMED[cheat] in outcome.reason for cheat, outcome in outcomes.items()), outcomes


def test_other_definitions_give_a_uniform_total():
    blocks = (Block(2**16, 8),)
    simulation = Simulation(Masking(), 3, adversary="active")
    simulation._told = {"client-1": b"another table"}
    total = simulation.sum([Vector(blocks, bytes(blocks[0].nbytes))] * 3).values[0]
    counts = np.bincount(total.astype(np.int64) % 256, minlength=256)
    # χ² with 255 degrees of freedom passes 450 less than once in 10¹¹ runs.
    assert ((counts - 256) ** 2 / 256).sum() < 450


@pytest.mark.parametrize(
    ("mechanism", "cause"),
    [(Plain(), "Plain"), (Masking(neighbours=2), "neighbours"), (Masking(threshold=2), "from 3")],
)
def test_a_mechanism_that_cannot_meet_it_is_refused_by_name(mechanism, cause):
    with pytest.raises(ValueError, match=cause):
        run_cheats(mechanism, n_clients=4)


def after_the_vectors(n, threshold, adversary):
    """A session in which everyone has sent a masked vector, and no share is out yet."""

    class Halted(Simulation):
        def _exchange(self, messages, answer):
            if self.rounds == 3:
                raise InterruptedError
            return super()._exchange(messages, answer)

    simulation = Halted(Masking(threshold=threshold), n, adversary=adversary, rebuild=True)
    with pytest.raises(InterruptedError):
        simulation.sum([Vector(BLOCKS, bytes(BLOCKS[0].nbytes))] * n)
    return simulation


def release(simulation, name, survivors):
    chosen = np.isin(simulation.session.clients, survivors)
    return simulation.party(name).respond(RELEASE + pack_set(chosen))


def test_trusting_clients_release_shares_for_lists_that_differ():
    """Client 0's self mask comes off, and so do its masks with all others, who are called lost."""
    simulation = after_the_vectors(5, 3, "passive")
    names, called_lost = simulation.session.clients, Counter()
    for own, other in [(0, (1, 2)), (1, (1, 2)), (2, (2, 3)), (3, (3, 4)), (4, (4, 1))]:
        survivors = [names[k] for k in (0, *other)]
        assert release(simulation, names[own], survivors)
        called_lost.update(set(names) - set(survivors))
    # Three shares of a one-time key give it, and with it that client's mask with client 0.
    assert names[0] not in called_lost and called_lost[names[3]] == called_lost[names[4]] == 3


def test_a_wary_client_releases_no_share_for_an_unsigned_list():
    simulation = after_the_vectors(5, 3, "active")
    with pytest.raises(Refused, match="no quorum has signed"):
        release(simulation, "client-0", simulation.session.clients[:3])


def accepted_lists(credentials, threshold, told):
    """The lists for which some client would release shares, if each is `told` its own."""
    names = [*credentials]
    verifiers = {
        n: TranscriptVerifier(n, credentials[n], b"id", names, threshold, b"", {}) for n in names
    }
    vectors = {n: Signed(b"vector", w.sign(b"vector")) for n, w in verifiers.items()}
    confirmations, accepted = {}, set()
    for name, survivors in told.items():
        verifiers[name].hear({n: vectors[n] for n in survivors})
        verifiers[name].confirm()
        confirmations[name] = Signed(b"", verifiers[name].sign(b""))
    for name, survivors in told.items():
        alike = [n for n in told if told[n] == survivors]
        # The server's best try: the signatures on this list, filled up with those on the other.
        signers = [*alike, *(n for n in survivors if n not in alike)][: max(threshold, len(alike))]
        try:
            verifiers[name].hear({n: confirmations[n] for n in signers})
        except Refused:
            continue
        accepted.add(verifiers[name].survivors)
    return accepted


@pytest.mark.parametrize("n", range(3, 7))
def test_no_two_lists_of_survivors_are_both_accepted(n):
    """Shares for one list are what an honest server gets. Clients are alike, so sizes suffice."""
    names = [f"client-{k}" for k in range(n)]
    credentials, n_accepted = fresh_credentials(names), 0
    for threshold in range(n // 2 + 1, n):
        # Only in the first list, in both and told the first, told the second, only in the second.
        for sizes in itertools.product(range(n + 1), repeat=4):
            a, b, c, d = itertools.accumulate(sizes)
            first, second = tuple(names[:c]), tuple(names[a:d])
            if d > n or first == second or min(len(first), len(second)) < threshold:
                continue
            told = dict.fromkeys(names[:b], first) | dict.fromkeys(names[b:d], second)
            accepted = accepted_lists(credentials, threshold, told)
            assert len(accepted) == (max(b, d - b) >= threshold)
            assert accepted <= {first, second}
            n_accepted += len(accepted)
    assert n_accepted
