"""The pooled table of the vertical layout, as the server sees it."""

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np

from fedps.core.job import Context
from fedps.protocol.disclosures import ALL, Disclosure, Exposure
from fedps.protocol.messages import SERVER
from fedps.protocol.requests import ClientTask, Derivation, from_bytes, to_bytes
from fedps.protocol.steps import Dispatch, Steps, View, done
from fedps.vertical.part import LocalTask, Order, Part, Report
from privacy import ProtocolError

T = TypeVar("T")

# One task for every client, or tasks by client.
ClientTasks = ClientTask | Mapping[str, ClientTask]


@dataclass(frozen=True, eq=False)
class Columns:
    """`owners` holds each column's client and `names` its name, where the server knows them.

    It knows neither after a step such as OneHotEncoder, whose output depends on the data.
    `target` is the client that holds y.
    """

    context: Context
    view: View
    owners: tuple[str, ...] | None
    names: tuple[str, ...] | None = None
    target: str | None = None
    path: str = ""
    step: str = ""
    step_class: type | None = None

    @property
    def clients(self) -> tuple[str, ...]:
        return self.context.clients

    def derive(self, derivation: Derivation, others: Sequence["Columns"] = ()) -> Self:
        view = View(derivation, (self.view, *(other.view for other in others)))
        return replace(self, view=view, owners=None, names=None)

    def disclose(self, party: str, learned: str) -> None:
        """Enter it in the ledger, once for each step."""
        entries = self.context.server.ledger.disclosures
        if not any(
            e.learned == learned and (e.party, e.step) == (party, self.step) for e in entries
        ):
            self.context.note(Disclosure(party, learned, self.step, self.names or ()))

    def may_show_rows(self, party: str) -> None:
        """Enter in the ledger a bound of every cell, since the server knows too little for less."""
        ledger = self.context.server.ledger
        if not any((r.party, r.step) == (party, self.step) for r in ledger.readings):
            every = np.full(len(ledger.columns), ALL)
            columns = np.arange(len(every))
            ledger.readings.append(Exposure(party, self.step, columns, every, every, True, ALL))

    def ask(self, client_tasks: ClientTasks, kind: Any = None) -> Steps[dict[str, Any]]:
        """Clients' answers, decoded if they are of a `kind`. The caller must `disclose` them."""
        (replies,) = yield [Dispatch(self.view, self._addressed(client_tasks))]
        if kind is None:
            return replies
        return {name: read_reply(name, reply, kind) for name, reply in replies.items()}

    def tell(self, tasks: LocalTask | Mapping[str, LocalTask]) -> Steps[None]:
        """Have clients do this before their next request. It takes no round of its own."""
        yield [_Deferred(self.view, self._addressed(tasks))]

    def _addressed(self, client_tasks: ClientTasks) -> Mapping[str, ClientTask]:
        if isinstance(client_tasks, ClientTask):
            return dict.fromkeys(self.clients, client_tasks)
        return client_tasks

    def find_owners(self) -> Steps[tuple[str, ...]]:
        if self.owners is not None:
            return self.owners
        self.disclose(SERVER, "how many columns earlier steps made of each column, or selected")
        keys = yield from self.ask(ColumnOrder(), list[Order])
        columns = [(key, client) for client, own in keys.items() for key in own]
        return tuple(client for _, client in sorted(columns))

    def count_rows(self) -> Steps[int]:
        self.disclose(SERVER, "the number of rows")
        first = self.clients[0]
        ledger = self.context.server.ledger
        counts = yield from self.ask({first: CountRows()}, int)
        ledger.n_rows = int(counts[first])
        return ledger.n_rows


class ColumnOrder(Report, tag="fedps/column-order"):
    def answer(self, part: Part) -> bytes:
        return to_bytes(part.order)


class CountRows(Report, tag="fedps/count-rows"):
    def answer(self, part: Part) -> bytes:
        return to_bytes(len(part))


def read_reply(client: str, reply: bytes, kind: Any) -> Any:
    try:
        return from_bytes(reply, kind)
    except ProtocolError as error:
        raise ProtocolError(f'cannot read the reply of client "{client}": {error}') from None


def places_of(client: str, owners: Sequence[str]) -> list[int]:
    """Where a client's columns are in the pooled table."""
    return [j for j, owner in enumerate(owners) if owner == client]


def chunks(count: int, size: int) -> Iterator[tuple[int, int]]:
    size = max(1, size)
    return ((start, min(start + size, count)) for start in range(0, count, size))


def new_tag() -> str:
    """A name for one exchange, under which clients note its state and derive its keys."""
    return secrets.token_hex(12)


Apply = Callable[[Columns], Steps[Columns]]


@dataclass(frozen=True)
class Learned:
    """A fitted step. `output` gives its result for the fit's own rows, if that is needed.

    `methods` apply it in later sessions, so they hold nothing of this one.
    """

    methods: Mapping[str, Apply]
    output: Callable[[], Steps[Columns]] | None = None


PASSTHROUGH = Learned({"transform": done})


class _Deferred(Dispatch):
    """Tasks whose answers are empty, so they can wait for another request's round."""


def with_local_tasks_deferred(program: Steps[T]) -> Steps[T]:
    """The program, with all that it tells clients held back for its next real round."""
    waiting: list[Any] = []
    answers: Any = None
    while True:
        try:
            batch = program.send(answers)
        except StopIteration as finished:
            if waiting:
                yield waiting
            return finished.value
        if all(isinstance(request, _Deferred) for request in batch):
            waiting.extend(batch)
            answers = [None] * len(batch)
        else:
            replies = yield [*waiting, *batch]
            answers = replies[len(waiting) :]
            waiting = []
