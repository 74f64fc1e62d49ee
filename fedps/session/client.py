"""A client's side of the protocol."""

import warnings
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import scipy.sparse as sp

from fedps.core.job import Job
from fedps.dp.private_rows import PrivateRows
from fedps.exposure.change.releases import Releases
from fedps.exposure.change.sources import Sources, derived_sources, own_sources, released_by
from fedps.protocol.frames import untyped_columns
from fedps.protocol.group_key import group_channels
from fedps.protocol.messages import (
    Answer,
    Body,
    ClientMetadata,
    Done,
    Finish,
    Hello,
    Task,
    Welcome,
    Work,
)
from fedps.protocol.party import Participant, State
from fedps.protocol.policy import Policy
from fedps.protocol.requests import (
    ClientTask,
    Derivation,
    HarmlessTask,
    Query,
    from_bytes,
    to_bytes,
    unpack,
)
from fedps.protocol.rows import Rows, Site, as_people, as_table, as_target, as_weights
from fedps.protocol.rules import Breach
from fedps.protocol.schema import Label, Schema, quoted
from fedps.protocol.sums import request_for
from fedps.storage.documents import code_in, difference, loads
from privacy import Block, Mechanism, NoisyMechanism, ProtocolError, Refused, Seat, Vector
from privacy.noise.noisy import account_of

# Set once the rows have passed the rules: the columns that the session has released, and the key
# of the record that it has made of them.
_RELEASED = "fedps/released-columns"


class Client(Participant):
    """Holds one table. After a fit, `fitted` is the estimator that it built from the broadcast.

    `X` must have only the columns that its rules permit. `output` holds its transformed rows
    when the fit made them, as cross-fitting does. After a score, `score` is its value.
    `accepted` says what the policy's approval of a change has given away.
    """

    def __init__(
        self,
        name: str,
        X: Any,
        y: Any = None,
        *,
        policy: Policy,
        records: MutableMapping[str, bytes] | None = None,
        people: Any = None,
    ) -> None:
        super().__init__(name, policy, records)
        self.X, self.y = as_table(name, X), as_target(y)
        if y is not None and (n_labels := _length(name, y)) != self.X.shape[0]:
            raise ValueError(f'client "{name}" has {self.X.shape[0]} rows but {n_labels} in y')
        self.people = None if people is None else as_people(name, people, self.X.shape[0])
        self.accepted: list[str] = []
        self._views: dict[int, Rows] = {}
        # Under DP it holds the rows in place of `_views`, and `_rows` gives made-up ones.
        self._private: PrivateRows | None = None
        self._sources: dict[int, Sources] = {}
        self._releasing: set[str] = set()
        self._asked: list[tuple[str, Query | ClientTask, Sequence[Label]]] = []
        self.prepare(None)

    def prepare(self, recipe: Any, sample_weight: Any = None) -> None:
        """Set up the next fit. With no recipe, the client accepts any that holds no function."""
        weights = sample_weight
        self.weights = None if weights is None else as_weights(self.name, weights, self.X.shape[0])
        self.recipe = recipe
        self.kept: dict[str, Any] = {}
        self.fitted: Any = None
        self.output: Any = None
        self.score: float | None = None

    def approve(self, job: Job, mechanism: Mechanism) -> None:
        """Name the next session. Only a verifying client holds the server to it."""

    def foresee(self, clients: Sequence[str], quorum: int, noisy: bool) -> None:
        """Raise what its rules and records would refuse of such a session. Nothing is recorded."""
        self.releases.check_cohort(clients, quorum)
        if noisy:
            return
        own = Rows(cast(Site, None), self.X, self.y, self.weights, Schema.of(self.X).labels)
        try:
            self.releases.check_rows(own, self.people)
        except Breach as breach:
            raise breach.by(self.name, "this run") from None

    @property
    def releases(self) -> Releases:
        return Releases(self.name, self.policy, self.records, self.accepted)

    def cohort(self) -> list[str] | None:
        """The clients that its earlier totals cover."""
        return self.releases.cohort

    @property
    def has_released_exact_totals(self) -> bool:
        """If so, no ε bounds what is known of its rows."""
        return self.releases.has_exact_totals

    @property
    def disclosed(self) -> list[str]:
        """What its latest answer went into, in the words of its own copy of each query."""
        noise = "with noise, " * (hasattr(self, "_site") and self._site.mechanism.noisy)
        return [
            f"{noise}{getattr(request, 'reveals', type(request).__name__)} "
            f"[{step[:200] or 'every fit'}; columns {quoted(labels, most=8)}]"
            for step, request, labels in self._asked
        ]

    def _sit(self, mechanism: Mechanism, seat: Seat, hello: Hello) -> None:
        if self.name not in hello.clients:
            raise ProtocolError(f'client "{self.name}" is not among the clients of this fit')
        self._contributor = mechanism.contributor(seat)
        self._site = Site(
            seat, mechanism, self.policy, code_in(self.recipe), self.kept, self.people
        )
        self._views, self._private = {}, None
        if mechanism.noisy and not self.policy.allow_vertical:
            self._private = PrivateRows(self._site, self.X, self.y, _target_schema(self.y))
        else:
            labels = Schema.of(self.X).labels
            self._views[0] = Rows(self._site, self.X, self.y, self.weights, labels)
        self._sources = {0: own_sources(self._views[0])} if self._tracks_columns else {}
        if mechanism.noisy and (untyped := untyped_columns(self.X)):
            warnings.warn(
                f'client "{self.name}": column {quoted(untyped)} has the type Null. One more row '
                f"would change what all its nulls are read as, which ε does not cover. Cast it to "
                f"text or to a number.",
                stacklevel=2,
            )

    def _welcome(self, hello: Hello) -> Welcome:
        if self.recipe is not None and (differs := difference(self.recipe, hello.recipe)):
            raise Refused(f'client "{self.name}" was set up with another recipe: {differs}')
        self.releases.check_cohort(hello.clients, hello.quorum)
        account = account_of(self._site.mechanism, self._site.seat)
        is_first_charge = isinstance(self._site.mechanism, NoisyMechanism) and not account.spent
        if is_first_charge and self.releases.cohort is not None:
            # Totals that cost nothing were exact. Older records may have no other trace of them.
            self.releases.note_exact_totals()
        rules, weighted = self.policy.rules, self.weights is not None
        metadata = ClientMetadata(
            table=Schema.of(self.X),
            target=_target_schema(self.y),
            weighted=weighted,
            account=account,
            min_count=rules.min_count or 0,
            extremes=rules.extremes,
            lists_columns=rules.columns is not None,
            seed=self._seed(),
            counts_people=self.people is not None,
        )
        key = b"" if self._site.mechanism.noisy else group_channels(self._site.seat).public_key
        return Welcome(self._contributor.introduce(), metadata, key)

    def _seed(self) -> bytes:
        return b""

    @property
    def _tracks_columns(self) -> bool:
        return bool(self.policy.rules.min_change) and not self._site.mechanism.noisy

    def _answer(self, state: State, body: Body) -> Body:
        if not isinstance(body, Work | Finish):
            raise ProtocolError(f'client "{self.name}" did not expect {type(body).__name__}')
        self._asked, self._releasing = [], set()
        for view in body.views:
            if max(view.parents) > len(state.views):
                raise ProtocolError("a view is derived from one that does not exist yet")
            state.views.append(view)
            if unpack(view.derivation, Derivation).is_check:
                self._rows(state, len(state.views))
        if body.absent is not None:
            absent, names = set(body.absent), state.hello.clients
            present = [name for name in names if name not in absent] if absent else names
            self.releases.fix_cohort(present)
        if isinstance(body, Finish):
            return self._finish(state, body)
        client_tasks = []
        for task in body.client_tasks:
            client_task = unpack(task.request, ClientTask)
            with self._answering(state, task, client_task):
                client_task.permit(self._site)
                client_tasks.append(client_task.run(self._rows(state, task.view)))
        if body.client_tasks:
            self._remember_rows(state)
        if body.mechanism is None:
            return Answer(client_tasks=tuple(client_tasks))
        if not body.queries:
            return Answer(self._contributor.respond(body.mechanism), tuple(client_tasks))
        return Answer(self._contribute(state, body, body.mechanism), tuple(client_tasks))

    def _contribute(self, state: State, work: Work, message: bytes) -> bytes:
        queries = [unpack(task.request, Query) for task in work.queries]
        verifier = self._site.seat.verifier
        request = request_for(
            work.number, work.queries, queries, verifier.transcript if verifier else b""
        )
        if (size := sum(block.nbytes for block in request.blocks)) > self.policy.max_reply_bytes:
            raise Refused(
                f'client "{self.name}" refuses a reply of {size:,} bytes: its limit is '
                f"{self.policy.max_reply_bytes:,}. Fit fewer columns at a time, or use a sketch."
            )
        if self._site.mechanism.noisy:
            for query, block in zip(queries, request.blocks, strict=True):
                if query.sensitivity is None:
                    raise Refused(f"{type(query).__name__} has no bound on one row's effect")
                if not 0 < (block.rho or 0) < np.inf:
                    raise Refused(f"{type(query).__name__} needs a positive `rho`")
            integers = self._paid_for(state, work.queries, queries, request.blocks)
        else:
            integers = self._exact(state, work.queries, queries)
        if not work.number:
            # Another run may have fixed the cohort since this one began.
            self.releases.check_cohort(state.hello.clients, state.hello.quorum)
            if state.hello.quorum == len(state.hello.clients):
                # The fit may fail once the server has this total, and never announce its cohort.
                self.releases.fix_cohort(state.hello.clients)
        self._remember_rows(state)
        return self._contributor.contribute(request, Vector.of(request.blocks, integers), message)

    def _exact(
        self, state: State, tasks: Sequence[Task], queries: Sequence[Query]
    ) -> list[np.ndarray]:
        integers = []
        for task, query in zip(tasks, queries, strict=True):
            with self._answering(state, task, query):
                query.permit(self._site)
                integers.append(query.local(self._rows(state, task.view)))
        return integers

    def _paid_for(
        self, state: State, tasks: Sequence[Task], queries: Sequence[Query], blocks: Sequence[Block]
    ) -> list[np.ndarray]:
        """Under DP every refusal comes first, then the charge, and only then the rows."""
        if self._private is None:
            raise Refused("a table of the vertical layout has no bound on one row's effect")
        asked = list(zip(tasks, queries, strict=True))
        for task, query in asked:
            with self._answering(state, task, query):
                self._private.rehearse(state.views, task.view, query)
        if isinstance(self._site.mechanism, NoisyMechanism):
            self._site.mechanism.prepay(self._site.seat, blocks)
        return [self._private.vector(state.views, task.view, query) for task, query in asked]

    @contextmanager
    def _answering(self, state: State, task: Task, request: Query | ClientTask) -> Iterator[None]:
        """Check the rules that cover all totals, and name the step in any refusal."""
        try:
            if not isinstance(request, HarmlessTask):
                self._check_rows(state)
                self._asked.append((task.step, request, self._rows(state, task.view).labels))
                if self._tracks_columns:
                    sources = self._sources[task.view]
                    self._releasing |= released_by(request, sources, self._views[0])
            yield
        except Breach as breach:
            raise breach.by(self.name, task.step) from None

    def _check_rows(self, state: State) -> None:
        # Under DP, a refusal that depends on the rows would break ε.
        if not self._site.mechanism.noisy and _RELEASED not in state.memory:
            self.releases.check_rows(self._views[0], self.people)
            state.memory[_RELEASED] = to_bytes(([], ""))

    def _remember_rows(self, state: State) -> None:
        """Enter in the records what the answer releases, before it leaves."""
        if _RELEASED not in state.memory:
            return
        self.releases.note_exact_totals()
        earlier, key = from_bytes(state.memory[_RELEASED], tuple[set[str], str])
        if self._releasing - earlier:
            released = sorted(earlier | self._releasing)
            key = self.releases.note_columns(self._views[0], self.people, released, key)
            state.memory[_RELEASED] = to_bytes((released, key))

    def _finish(self, state: State, finish: Finish) -> Done:
        if finish.output is None:
            self.output = None
        elif self._private is not None:
            self.output = self._private.output(state.views, finish.output)
        else:
            self.output = self._rows(state, finish.output).as_given
        code = self._site.code
        self.forget()
        self.fitted, self.score = loads(finish.fitted, code), finish.score
        return Done()

    def forget(self) -> None:
        """Drop the session's keys and derived tables."""
        self.state, self._views, self._sources = None, {}, {}
        self._private = None
        vars(self).pop("_contributor", None)
        vars(self).pop("_site", None)

    def _rows(self, state: State, number: int) -> Rows:
        if self._private is not None:
            return self._private.stand_in(state.views, number)
        if number > len(state.views):
            raise ProtocolError(f"there is no view {number}")
        # An imputer's chain of views can be longer than Python's recursion limit.
        pending = [number]
        while number not in self._views:
            view = state.views[pending[-1] - 1]
            if absent := [parent for parent in view.parents if parent not in self._views]:
                pending.append(absent[0])
                continue
            parents = [self._views[parent] for parent in view.parents]
            derivation = unpack(view.derivation, Derivation)
            if self._site.mechanism.noisy and not (derivation.row_wise or derivation.never_summed):
                raise Refused(f"{type(derivation).__name__} has no bound on one row's effect")
            made = pending.pop()
            self._views[made] = derivation.apply(*parents)
            if self._tracks_columns:
                of_parents = [self._sources[parent] for parent in view.parents]
                self._sources[made] = derived_sources(
                    derivation, parents[0], of_parents, self._views[made]
                )
            if derivation.supersedes_parent:
                del self._views[view.parents[0]]
        return self._views[number]


def _length(client: str, y: Any) -> int:
    if sp.issparse(y):
        return int(y.shape[0])
    if isinstance(y, str) or not hasattr(y, "__len__"):
        raise ValueError(f'client "{client}" needs a y with one entry per row')
    return len(y)


def _target_schema(y: Any) -> Schema | None:
    # A list may hold sets of labels, whose sizes are data, so only arrays report a width.
    if y is None:
        return None
    if hasattr(y, "shape") and np.ndim(y) == 2:
        return Schema(y.shape[1], sparse=sp.issparse(y))
    return Schema(1, flat=True)
