"""Which of a client's own columns each of its views rests on, and so which a total releases.

The client works this out from the derivations themselves, since the server names the columns.
Where a derivation may mix columns, each of its own rests on all of them.
"""

from collections.abc import Sequence
from itertools import chain

from fedps.core.views import Arranged, Selected, Stacked, Target, Widened
from fedps.exposure.change.fingerprints import feature_key, target_keys
from fedps.protocol.requests import ClientTask, Derivation, Query
from fedps.protocol.rows import Rows

# For each column of a view, the keys of the own columns that it rests on.
Sources = list[frozenset[str]]


def own_sources(own: Rows) -> Sources:
    return [frozenset({feature_key(label)}) for label in own.labels]


def derived_sources(
    derivation: Derivation, parent: Rows, of_parents: Sequence[Sources], derived: Rows
) -> Sources:
    first, *others = of_parents
    if derivation.keeps_columns:
        return first
    if isinstance(derivation, Target):
        return [frozenset()] * derived.width
    if isinstance(derivation, Selected):
        return [first[j] for j in derivation.columns]
    if isinstance(derivation, Arranged | Widened):
        by_label = dict(zip(parent.labels, first, strict=True))
        if len(by_label) == len(first):
            return [by_label.get(label, frozenset()) for label in derived.labels]
    if isinstance(derivation, Stacked) and sum(map(len, others)) == derived.width:
        return list(chain(*others))
    return [frozenset().union(*set(chain(*of_parents)))] * derived.width


def released_by(request: Query | ClientTask, sources: Sources, own: Rows) -> set[str]:
    """Any request may read y beside its view."""
    if isinstance(request, Query) and not request.shows_values:
        return set()
    return set(target_keys(own)).union(*set(sources))
