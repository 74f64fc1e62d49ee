"""From a transcript's messages to its queries, replies and totals. Internal."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from fedps.core import views
from fedps.core.fixed_point import FixedPoint
from fedps.protocol.comparison import Compare, Masked, Shares
from fedps.protocol.messages import SERVER, Answer, Hello, NewView, Welcome, Work, decode
from fedps.protocol.requests import ClientTask, Derivation, Query, pack, unpack
from fedps.protocol.schema import Label
from fedps.protocol.sums import Transcript, request_for
from fedps.statistics.categories import frequent, missing, sieve, tags, targets, ties
from privacy import Vector
from privacy.comparison import hidden
from privacy.simulation import Message

# Their cells are those of their first parent.
_SAME_CELLS = (
    views.Unweighted,
    views.Reweighted,
    views.Respelled,
    missing.Blanked,
    frequent.Sifted,
    targets.Coded,
    targets.Folded,
    tags.Tagged,
    tags.Chosen,
    sieve.Sieved,
    ties.Winners,
)


class Comparison(NamedTuple):
    """The `query` whose total was hidden, and which of its `slots` met which `thresholds`."""

    query: Query
    slots: np.ndarray
    thresholds: np.ndarray


@dataclass(frozen=True, eq=False)
class Sum:
    """One query in a transcript, and what the server got for it.

    Parameters
    ----------
    fit, round : int
        Its session, counted from 0, and the round in which it was answered.
    step : str
        The step that asked.
    columns : tuple
        The columns of the table that it reads.
    derived : bool
        Whether that table is the output of an earlier step, and not the clients' own cells.
    query : Query
        The query. Its `reveals` says what the total is.
    total : numpy.ndarray
        The total, as integers, or as floats under differential privacy.
    replies : dict of str to numpy.ndarray
        What each client sent, read as integers: its own vector under Plain, and uniform noise under
        Masking. It is empty if replies are encrypted, or carry noise on a finer grid.
    noise : float
        Under differential privacy, the standard deviation of the noise in `total`.
    comparison : tuple or None
        If `total` holds the answers of a secure comparison, the hidden `query`, its `slots` and
        their `thresholds`. An answer is not zero where a slot reaches its threshold.
    """

    fit: int
    round: int
    step: str
    columns: tuple[Label, ...]
    derived: bool
    query: Query
    total: np.ndarray
    replies: Mapping[str, np.ndarray]
    noise: float = 0.0
    comparison: Comparison | None = None

    @property
    def name(self) -> str:
        """The name of the query's class, such as "PowerSums"."""
        query = self.query
        return type(unpack(query.query, Query) if type(query) is FixedPoint else query).__name__


@dataclass
class _Session:
    """`tables` has each view's columns, and whether it is derived.

    Hidden queries and the tasks that compare their totals go by their numbers.
    """

    number: int
    tables: list[tuple[tuple[Label, ...], bool]] = field(default_factory=list)
    work: dict[int, tuple[int, Work]] = field(default_factory=dict)
    answers: dict[int, dict[str, bytes]] = field(default_factory=dict)
    hidden_queries: dict[int, Query] = field(default_factory=dict)
    compares: dict[int, Compare] = field(default_factory=dict)

    def note_compares(self, work: Work) -> None:
        for task in work.client_tasks:
            request = unpack(task.request, ClientTask)
            if isinstance(request, Compare):
                self.compares[request.number] = request

    def comparison(self, query: Query) -> Comparison | None:
        if not isinstance(query, Shares) or query.number not in self.compares:
            return None
        task = self.compares[query.number]
        ticket = task.total.ticket
        # A product of hidden totals has no query of its own.
        if isinstance(self.hidden_queries[ticket.number], Shares):
            return None
        thresholds = hidden.unpack(task.thresholds, ticket.bits)
        return Comparison(self.hidden_queries[ticket.number], task.slots, thresholds)


def read_sums(transcript: Sequence[Message] | None) -> list[Sum]:
    """Every sum in a transcript, in order.

    Parameters
    ----------
    transcript : list
        The `transcript` of a `Federation` with `record=True`.

    Returns
    -------
    list of Sum
        One for each query that got a total.

    Raises
    ------
    ValueError
        If it is not a Federation's own transcript.

    Examples
    --------
    >>> from sklearn.preprocessing import StandardScaler
    >>> import fedps.transcripts
    >>> fed = fedps.Federation([[[1.0], [3.0]], [[8.0]]], record=True)
    >>> scaler = fed.fit(StandardScaler())
    >>> fedps.transcripts.read_sums(fed.transcript)[0].name
    'PowerSums'
    """
    if not isinstance(transcript, Transcript):
        raise ValueError("pass fed.transcript itself, from a Federation with record=True")
    sessions: dict[bytes, _Session] = {}
    for message in transcript:
        envelope = decode(message.payload)
        body = envelope.body
        session = sessions.get(envelope.session)
        if isinstance(body, Hello):
            sessions.setdefault(envelope.session, _Session(len(sessions)))
        elif session is None:
            continue
        elif isinstance(body, Welcome) and body.metadata and not session.tables:
            session.tables.append((body.metadata.table.labels, False))
        elif isinstance(body, Work) and (body.queries or body.views):
            session.work.setdefault(envelope.round, (message.round, body))
            session.note_compares(body)
        elif isinstance(body, Answer) and message.receiver == SERVER:
            session.answers.setdefault(envelope.round, {})[message.sender] = body.mechanism
    return [each for key in sessions for each in _sums(sessions[key], key, transcript)]


def _sums(session: _Session, key: bytes, transcript: Transcript) -> Iterator[Sum]:
    for own_round, (number, work) in session.work.items():
        for view in work.views:
            session.tables.append(_table(view, session.tables))
        total = transcript.totals.get((key, work.number))
        if not work.queries or total is None:
            continue
        queries = [unpack(task.request, Query) for task in work.queries]
        blocks = request_for(work.number, work.queries, queries).blocks
        replies = {
            client: Vector(blocks, data).integers()
            for client, data in session.answers[own_round].items()
            if len(data) == sum(block.nbytes for block in blocks) and total.noise is None
        }
        for k, (task, query) in enumerate(zip(work.queries, queries, strict=True)):
            own = {client: vectors[k] for client, vectors in replies.items()}
            table = session.tables[task.view]
            values, noise = total.values[k], total.noise[k] if total.noise else 0.0
            if isinstance(query, Masked):
                session.hidden_queries[query.ticket.number] = unpack(query.query, Query)
            compared = session.comparison(query)
            yield Sum(
                session.number, number, task.step, *table, query, values, own, noise, compared
            )


def _table(view: NewView, tables: list[Any]) -> tuple[tuple[Label, ...], bool]:
    derivation, (columns, derived) = unpack(view.derivation, Derivation), tables[view.parents[0]]
    if isinstance(derivation, views.Arranged):
        return derivation.names, False
    if isinstance(derivation, views.Selected):
        return tuple(columns[j] if j < len(columns) else j for j in derivation.columns), derived
    if isinstance(derivation, views.Target):
        return views.target_labels(derivation.width), False
    if hasattr(derivation, "schema"):
        return derivation.schema.labels, True
    return columns, derived or not isinstance(derivation, _SAME_CELLS)


def subtract(later: Sequence[Sum], earlier: Sequence[Sum]) -> list[Sum]:
    """The sums of the rows that one fit has and an earlier one lacks.

    Parameters
    ----------
    later, earlier : list of Sum
        The sums of the two fits.

    Returns
    -------
    list of Sum
        For each query that both fits asked of the same columns, the difference of its totals.
        Pass them to `read_cells`.
    """
    before = {_question(each): each.total for each in reversed(earlier)}
    differences = []
    for each in later:
        total = before.get(_question(each))
        # The answers of comparisons are not sums of rows.
        if total is not None and each.comparison is None:
            differences.append(replace(each, total=each.total - total, replies={}))
    return differences


def _question(each: Sum) -> tuple[Any, ...]:
    return each.step, each.columns, pack(each.query)
