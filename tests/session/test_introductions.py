"""Where there is a roster, a passive server cannot answer in another party's name."""

from dataclasses import replace

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sklearn.preprocessing import StandardScaler

from fedps.core.job import Job
from fedps.protocol.party import Helper
from fedps.protocol.policy import Policy
from fedps.session.client import Client
from fedps.session.coordinator import Coordinator
from fedps.session.in_process import InProcess
from privacy import BFV, Committee, Masking, Refused
from privacy.identity import fresh_credentials
from tests.shared_key import Paillier

TABLES = {"north": np.array([[1.0], [3.0]]), "south": np.array([[8.0]])}
MECHANISMS = {
    "masking": Masking(),
    "threshold": Masking(threshold=2),
    "committee": Committee(2),
    "paillier": Paillier(),
    "bfv": BFV(),
}
WITH_HELPERS = ["committee", "paillier", pytest.param("bfv", marks=pytest.mark.tenseal)]
every_mechanism = pytest.mark.parametrize("name", ["masking", "threshold", *WITH_HELPERS])


def pooled_mean(mechanism, has_roster=True, impostors=(), forged=None):
    """The server plays the `impostors` itself, with no rows, and signs with a `forged` key."""
    policy = Policy([mechanism])
    parties = [Helper(name, policy) for name in mechanism.helpers]
    for name, X in TABLES.items():
        parties.append(Client(name, X[:0] if name in impostors else X, policy=policy))
    credentials = fresh_credentials(party.name for party in parties)
    for party in parties:
        if has_roster and party.name not in impostors:
            party.credentials = credentials[party.name]
        elif forged is not None:
            own = {party.name: forged.public_key().public_bytes_raw()}
            honest = credentials[party.name]
            party.credentials = replace(honest, key=forged, roster={**honest.roster, **own})
    fitted = Coordinator(list(TABLES), mechanism).fit(Job(StandardScaler()), InProcess(parties))
    return fitted.mean_[0]


@every_mechanism
def test_an_honest_server_is_accepted(name):
    assert pooled_mean(MECHANISMS[name]) == 4


def test_without_a_roster_the_other_clients_own_mean_comes_out():
    assert pooled_mean(Masking(), has_roster=False, impostors=["south"]) == 2


@every_mechanism
def test_a_client_that_the_server_plays_is_refused(name):
    with pytest.raises(Refused, match='a key in the name of "south"'):
        pooled_mean(MECHANISMS[name], impostors=["south"])


@pytest.mark.parametrize("name", WITH_HELPERS)
def test_so_are_helpers_that_it_plays(name):
    helpers = MECHANISMS[name].helpers
    with pytest.raises(Refused, match=f'a key in the name of "{helpers[0]}"'):
        pooled_mean(MECHANISMS[name], impostors=helpers)


def test_a_signature_from_another_key_is_refused():
    with pytest.raises(Refused, match='an introduction that "south" did not sign'):
        pooled_mean(Masking(), impostors=["south"], forged=Ed25519PrivateKey.generate())
