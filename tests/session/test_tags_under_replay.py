"""Clients hold the key to the tags, so under replay they must not see the tags' totals."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

from fedps import Federation, Rules
from fedps.protocol.server import Server
from fedps.protocol.withheld import Redaction
from fedps.session.replay import Replay
from fedps.statistics.categories import folding, frequent, iblt, tags
from fedps.statistics.categories.iblt_union import ChosenTable
from privacy import Refused

PARTS = [pd.DataFrame({"code": cells}) for cells in (["J10"] * 5, ["J10"] * 5, ["A81"])]
ONE_HOT, MODE = OneHotEncoder(handle_unknown="ignore"), SimpleImputer(strategy="most_frequent")
RUNS = {
    "encoder": lambda fed: fed.fit(ONE_HOT),
    "mode": lambda fed: fed.fit(MODE),
    "description": lambda fed: fed.describe(),
}


def federation(parts=PARTS):
    return Federation(parts, rules=Rules(min_count=5), adversary="active")


def seen_while_replaying(run):
    """The counts in each table of names or tags that clients decode, and the hints they get."""
    counts, hints, is_client = set(), [], []
    check, peel = Replay.check, iblt.peel

    def replay(self, envelope):
        hints.extend(envelope.hints)
        is_client.append(True)
        check(self, envelope)
        is_client.pop()

    def decode(*arguments):
        items = peel(*arguments)
        if is_client and items:
            counts.update(items.values())
        return items

    with patch.object(Replay, "check", replay), patch.object(iblt, "peel", decode):
        run(federation())
    return counts, b"".join(hints)


@pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)
def test_no_client_can_decode_the_rare_tag(run, monkeypatch):
    tag_of, by_tag = {}, tags.Tagged.by_tag

    def spy(self, rows, column):
        own = by_tag(self, rows, column)
        tag_of.update((name, tag) for tag, (name, _) in own.items())
        return own

    monkeypatch.setattr(tags.Tagged, "by_tag", spy)
    counts, hints = seen_while_replaying(run)
    assert counts == {10}
    assert tag_of[b"sJ10"] in hints
    assert tag_of[b"sA81"] not in hints
    for method in ("redacted", "padded"):
        monkeypatch.setattr(Redaction, method, lambda self, reply: reply)
    assert seen_while_replaying(run)[0] == {1, 10}


@pytest.mark.parametrize("recipe", [ONE_HOT, MODE], ids=["encoder", "mode"])
def test_clients_spell_no_name_that_the_server_only_claims_is_common(recipe, monkeypatch):
    pooled_names, verified = tags.pooled_names, tags.verified_sizes

    def inflated(table, *arguments):
        columns = yield from pooled_names(table, *arguments)
        return [dict.fromkeys(column, 10) for column in columns]

    def verified_by_clients_alone(table, groups, *claims):
        if type(table.context.server) is Server:
            return groups.pooled(table)
        return verified(table, groups, *claims)

    monkeypatch.setattr(tags, "pooled_names", inflated)
    for module in (folding, frequent):
        monkeypatch.setattr(module, "verified_sizes", verified_by_clients_alone)
    with (
        patch.object(ChosenTable, "local") as spelling,
        pytest.raises(Refused, match="the server chose a value that is too rare"),
    ):
        federation().fit(recipe)
    spelling.assert_not_called()


def test_a_table_of_tags_that_must_grow_is_replayed():
    notes = [f"note {k}" for k in range(600)] + ["flu", "cold"] * 6
    parts = [pd.DataFrame({"code": notes[k::3]}) for k in range(3)]
    assert federation(parts).fit(ONE_HOT).categories_[0].tolist() == ["cold", "flu"]
    assert federation(parts).fit(MODE).statistics_.tolist() == ["cold"]


def test_a_mode_of_values_that_all_differ_is_replayed():
    parts = list(np.array([[[3.5], [9]], [[2.5], [7]], [[4], [8]]]))
    with pytest.warns(UserWarning, match="fewer than 5 rows"):
        assert Federation(parts, adversary="active").fit(MODE).statistics_.tolist() == [2.5]
