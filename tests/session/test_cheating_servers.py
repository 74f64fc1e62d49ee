"""Each scripted cheat succeeds against trusting clients, and is named by verifying ones."""

import dataclasses

import msgspec
import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fedps.session.coordinator as coordinator
from fedps import BudgetExceeded, DifferentialPrivacy, Federation, Masking, Plain, Rules
from fedps.core import names
from fedps.core.job import Job
from fedps.describing.queries import Members
from fedps.protocol.closeness import are_close
from fedps.protocol.messages import Finish, Work, decode, encode
from fedps.protocol.policy import Policy
from fedps.protocol.server import Server
from fedps.protocol.steps import OWN_TABLE, View
from fedps.session.fitting import run_job, score_program
from fedps.session.in_process import InProcess
from fedps.statistics.categories import folding, tags
from fedps.statistics.order.secure_search import ColumnTotals
from fedps.statistics.scores import Errors
from privacy import Refused
from privacy.verifier import ADVERSARIES
from tests.expected_warnings import DISCLOSURES

pytestmark = DISCLOSURES


NUMBERS = [np.arange(8.0)[:, None] * k for k in (1, 2, 3)]
LABELS = [np.arange(8) // 4] * 3
WORDS = [pd.DataFrame({"illness": ["flu"] * 6 + rare}) for rare in (["kuru"], [], [])]
replace = msgspec.structs.replace


def serve(fed, job, approved=None, tamper=bytes, clients=None, mechanism=None):
    """A server of our own, whose clients have approved what they were told would run."""
    honest, approved = fed._coordinator, approved or job
    for client in fed._clients.values():
        client.prepare(approved.recipe)
        client.approve(approved, honest.mechanism)
    server = coordinator.Coordinator(
        clients or honest.clients, mechanism or honest.mechanism, adversary=honest.adversary
    )
    if mechanism is not None:
        server.mechanism = mechanism
    deliver = InProcess(fed._clients.values())
    return server.fit(job, lambda sent: deliver({n: tamper(m) for n, m in sent.items()}))


def changing(change):
    def tamper(message):
        envelope = decode(message)
        return encode(change(envelope))

    return tamper


def with_false_totals(monkeypatch, change):
    """Only the real server's totals change, and not those that clients work out."""
    honest = Server._sum

    def cheating(self, asks, *others):
        total, replies = yield from honest(self, asks, *others)
        if type(self) is Server:
            change(asks, total.values)
        return total, replies

    monkeypatch.setattr(Server, "_sum", cheating)


def running(recipe, context, metadata):
    return run_job(dataclasses.replace(context, job=Job(recipe), figures={}), metadata)


def another_query(adversary, monkeypatch):
    def list_every_cell(context, metadata):
        return running(OneHotEncoder(), context, metadata)

    fed = Federation(NUMBERS, adversary=adversary)
    cheat = Job(StandardScaler(), program=list_every_cell)
    assert set(serve(fed, cheat, Job(StandardScaler())).categories_[0]) == set(np.ravel(NUMBERS))


def an_extra_query(adversary, monkeypatch):
    def twice(context, metadata):
        yield from running(StandardScaler(), context, metadata)
        return (yield from running(SimpleImputer(strategy="median"), context, metadata))

    fed = Federation(NUMBERS, adversary=adversary)
    cheat = Job(StandardScaler(), program=twice)
    assert serve(fed, cheat, Job(StandardScaler())).statistics_ == np.median(NUMBERS)


def a_changed_total(adversary, monkeypatch):
    def hide_the_rows_in_the_first_bin(asks, values):
        for ask, total in zip(asks, values, strict=True):
            if (
                "Histogram" in type(ask.query).__name__
                and (filled := np.flatnonzero(total)).size > 2
            ):
                total[filled[-1]] += total[filled[0]]
                total[filled[0]] = 0

    with_false_totals(monkeypatch, hide_the_rows_in_the_first_bin)
    fed = Federation(NUMBERS, adversary=adversary, search="open")
    assert fed.fit(SimpleImputer(strategy="median")).statistics_ != np.median(NUMBERS)


def a_changed_count_before_a_secure_search(adversary, monkeypatch):
    def lower_the_rank(asks, values):
        for ask, total in zip(asks, values, strict=True):
            if isinstance(ask.query, ColumnTotals):
                total[:] = 17

    with_false_totals(monkeypatch, lower_the_rank)
    fitted = Federation(NUMBERS, adversary=adversary).fit(SimpleImputer(strategy="median"))
    assert fitted.statistics_ != np.median(NUMBERS)


def a_changed_reply(adversary, monkeypatch):
    def change(envelope):
        if not isinstance(envelope.body, Finish):
            return envelope
        evidence = dict(envelope.evidence)
        if evidence:
            evidence["client-1"] = evidence["client-2"]
        return replace(envelope, evidence=evidence)

    serve(Federation(NUMBERS, adversary=adversary), Job(StandardScaler()), tamper=changing(change))


def a_changed_result(adversary, monkeypatch):
    def change(envelope):
        if not isinstance(body := envelope.body, Finish):
            return envelope
        return replace(envelope, body=replace(body, fitted=body.fitted.replace(b"7.0", b"7.5")))

    fed = Federation(NUMBERS, adversary=adversary)
    serve(fed, Job(StandardScaler()), tamper=changing(change))
    assert fed._clients["client-0"].fitted.mean_ == 7.5


def a_false_count(adversary, monkeypatch):
    def vouch_for_rare_tags(table, **options):
        counted = yield from tags.tag_counts(table, **options)
        if type(table.context.server) is not Server:
            return counted
        counts = [{tag: max(n, 5) for tag, n in column.items()} for column in counted.rows]
        return counted._replace(rows=counts, people=counts)

    def skip_the_check(table, groups, claimed, unit):
        if type(table.context.server) is not Server:
            return (yield from tags.verified_sizes(table, groups, claimed, unit))
        columns = yield from groups.pooled(table)
        return [np.vstack([sizes[:-1].clip(5), sizes[-1:]]) for sizes in columns]

    monkeypatch.setattr(folding, "tag_counts", vouch_for_rare_tags)
    monkeypatch.setattr(folding, "verified_sizes", skip_the_check)
    fed = Federation(WORDS, rules=Rules(min_count=5), adversary=adversary)
    assert "kuru" in fed.fit(OneHotEncoder(handle_unknown="ignore")).categories_[0]


def a_score_of_another_model(adversary, monkeypatch):
    fed = Federation(NUMBERS, LABELS, adversary=adversary)
    model = fed.fit(recipe := LogisticRegression())
    probe = LogisticRegression().fit([[20.0], [21.0]], [0, 1])
    cheat, agreed = (
        Job(recipe, program=score_program(m), method="score", metric="accuracy")
        for m in (probe, model)
    )
    assert serve(fed, cheat, agreed) == probe.score(np.vstack(NUMBERS), np.ravel(LABELS))


def a_rerun_with_a_smaller_cohort(adversary, monkeypatch):
    """The first total is out, and the server aborts before it says whom that covers."""

    def abort(envelope):
        if isinstance(envelope.body, Finish | Work) and envelope.body.absent is not None:
            raise InterruptedError
        return envelope

    fed = Federation(NUMBERS * 2, privacy=Masking(threshold=4), adversary=adversary)
    with pytest.raises(InterruptedError):
        serve(fed, Job(StandardScaler()), tamper=changing(abort))
    fewer = serve(fed, Job(StandardScaler()), clients=[*fed._clients][:5])
    assert fewer.n_samples_seen_ == 40


def a_weaker_mechanism(adversary, monkeypatch):
    """The sites' policies would allow it, but the recipe said Masking."""
    monkeypatch.setattr(Plain, "check_active", lambda *_: None)
    monkeypatch.setattr(Policy, "choose", lambda *_: Plain())
    fed = Federation(NUMBERS, adversary=adversary)
    assert serve(fed, Job(StandardScaler()), mechanism=Plain()).mean_ == 7


CHEATS = {
    another_query: "another query|an extra query",
    an_extra_query: "an extra query",
    a_changed_total: "the signed totals",
    a_changed_count_before_a_secure_search: "the signed totals",
    a_changed_reply: 'changed a reply of "client-1"',
    a_changed_result: "changed the result",
    a_false_count: "a false count",
    a_score_of_another_model: "another model",
    a_rerun_with_a_smaller_cohort: "a smaller cohort",
    a_weaker_mechanism: "a weaker mechanism",
}


@pytest.mark.parametrize("cheat", CHEATS)
def test_it_succeeds_in_passive_mode(cheat, monkeypatch):
    cheat("passive", monkeypatch)


@pytest.mark.parametrize("cheat", CHEATS)
def test_it_is_named_in_active_mode(cheat, monkeypatch):
    with pytest.raises(Refused, match=CHEATS[cheat]):
        cheat("active", monkeypatch)


NOISE = DifferentialPrivacy(1.0, bounds=(-100, 100))


def spent(fed):
    return max(NOISE.spent(client.records) for client in fed._clients.values()) / NOISE.rho


@pytest.mark.parametrize("lie", ["repeats", "dearer", "larger budget", "larger share"])
def test_under_dp_no_cheat_makes_a_client_overspend(lie):
    def overcharge(envelope):
        if lie != "dearer" or not isinstance(body := envelope.body, Work):
            return envelope
        queries = tuple(replace(task, rho=task.rho * 1.5) for task in body.queries)
        return replace(envelope, body=replace(body, queries=queries))

    fed = Federation(NUMBERS, privacy=NOISE, adversary="active")
    larger = DifferentialPrivacy(50.0, bounds=(-100, 100)) if lie == "larger budget" else None
    approved = Job(StandardScaler(), budget_share=0.6)
    job = Job(StandardScaler()) if lie == "larger share" else approved
    if lie == "repeats":
        serve(fed, job)
    with pytest.raises(BudgetExceeded if lie == "repeats" else Refused):
        serve(fed, job, approved, changing(overcharge), mechanism=larger)
    assert spent(fed) == pytest.approx(0.6 * (lie == "repeats"), abs=1e-6)


def test_under_dp_views_that_repeat_a_row_are_refused():
    """Each is harmless alone. Together they are a table of copies of the row with the number 17."""

    def copies(schemas):
        one = View(Members(0, names.name_of(17.0)), (OWN_TABLE,))
        return schemas, View(Errors(), (View(Errors(), (OWN_TABLE, OWN_TABLE)), one))

    table = np.c_[np.arange(3000.0), np.full(3000, 71.0)]
    cheat, approved = Job(StandardScaler(), align=copies), Job(StandardScaler())
    trusting, verifying = (
        Federation([table] * 3, privacy=NOISE, adversary=adversary) for adversary in ADVERSARIES
    )
    with pytest.raises(Refused, match="once some rows are left out"):
        serve(trusting, cheat, approved)
    with pytest.raises(Refused, match="another query"):
        serve(verifying, cheat, approved)
    assert spent(trusting) == spent(verifying) == 0


def test_under_dp_a_false_list_of_absent_clients_is_refused():
    def shrink(envelope):
        if getattr(envelope.body, "absent", None) is None:
            return envelope
        return replace(envelope, body=replace(envelope.body, absent=("client-2",)))

    fed = Federation(NUMBERS, privacy=NOISE, adversary="active")
    with pytest.raises(Refused, match="another message"):
        serve(fed, Job(StandardScaler()), tamper=changing(shrink))


def test_a_column_of_timestamps_gives_no_room_in_the_column_beside_it():
    own = np.array([1.7e12, 40.0])
    assert are_close(own, own * (1 + 1e-12)) and not are_close(own, np.array([1.7e12, 40.001]))
