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
from fedps.protocol.comparison import can_hide_totals, note_absent, open_search_refusal
from fedps.protocol.frames import untyped_columns
from fedps.protocol.group_key import group_channels
from fedps.protocol.messages import (
    Answer,
    Body,
    ClientMetadata,
    Done,
    Finish,
    Hello,
    NewView,
    Task,
    Welcome,
    Work,
)
from fedps.protocol.party import Participant, State
from fedps.protocol.policy import Policy
from fedps.protocol.requests import ClientTask, Derivation, HarmlessTask, Query, unpack
from fedps.protocol.rows import Rows, Site, as_people, as_table, as_target, as_weights
from fedps.protocol.rules import Breach
from fedps.protocol.schema import Schema, quoted
from fedps.protocol.sums import request_for
from fedps.protocol.view_cache import ViewCache
from fedps.session.exact_rows import ExactRows
from fedps.storage.documents import code_in, difference, loads
from privacy import Block, Mechanism, NoisyMechanism, ProtocolError, Refused, Seat, Vector
from privacy.noise.noisy import account_of


class Client(Participant):
    """Holds one table. After a fit, `fitted` is the estimator that it built from the broadcast.

    `X` must have only the columns that its rules permit. `output` holds its transformed rows
    when the fit made them, as cross-fitting does. After a score, `score` is its value.
    `accepted` says what the policy's approval of a change has given away. `disclosed` says what
    its latest answer went into, in the words of its own copy of each query.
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
        self.X = as_table(name, X)
        self.y = as_target(y)
        if y is not None:
            _check_length(name, y, self.X.shape[0])
        self.people = None if people is None else as_people(name, people, self.X.shape[0])
        self.accepted: list[str] = []
        self.disclosed: list[str] = []
        # In a session, one of these two holds the rows.
        self._views: ViewCache | None = None
        self._private: PrivateRows | None = None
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
        own = self._own_rows(cast(Site, None))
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

    def _sit(self, mechanism: Mechanism, seat: Seat, hello: Hello) -> None:
        if self.name not in hello.clients:
            raise ProtocolError(f'client "{self.name}" is not among the clients of this fit')
        self._contributor = mechanism.contributor(seat)
        self._site = Site(
            seat, mechanism, self.policy, code_in(self.recipe), self.kept, self.people
        )
        self._views = self._private = None
        if mechanism.noisy and not self.policy.allow_vertical:
            self._private = PrivateRows(self._site, self.X, self.y, _target_schema(self.y))
        elif mechanism.noisy:
            self._views = _VerticalViews(self._own_rows(self._site))
        else:
            self._views = ExactRows(self._own_rows(self._site), self.releases)
        if mechanism.noisy:
            self._warn_of_untyped_columns()

    def _own_rows(self, site: Site) -> Rows:
        return Rows(site, self.X, self.y, self.weights, Schema.of(self.X).labels)

    def _warn_of_untyped_columns(self) -> None:
        if untyped := untyped_columns(self.X):
            warnings.warn(
                f'client "{self.name}": column {quoted(untyped)} has the type Null. One more row '
                f"would change what all its nulls are read as, which ε does not cover. Cast it to "
                f"text or to a number.",
                stacklevel=2,
            )

    def _welcome(self, hello: Hello) -> Welcome:
        if self.recipe is not None:
            differs = difference(self.recipe, hello.recipe)
            if differs:
                raise Refused(f'client "{self.name}" was set up with another recipe: {differs}')
        self.releases.check_cohort(hello.clients, hello.quorum)
        account = account_of(self._site.mechanism, self._site.seat)
        if isinstance(self._site.mechanism, NoisyMechanism) and not account.spent:
            self.releases.note_first_noisy_run()
        rules = self.policy.rules
        metadata = ClientMetadata(
            table=Schema.of(self.X),
            target=_target_schema(self.y),
            weighted=self.weights is not None,
            account=account,
            min_count=rules.min_count or 0,
            extremes=rules.extremes,
            lists_columns=rules.columns is not None,
            seed=self._seed(),
            counts_people=self.people is not None,
            allows_open_search=self.policy.allow_open_search,
        )
        key = b"" if self._site.mechanism.noisy else group_channels(self._site.seat).public_key
        return Welcome(self._contributor.introduce(), metadata, key)

    def _seed(self) -> bytes:
        return b""

    def _answer(self, state: State, body: Body) -> Body:
        if not isinstance(body, Work | Finish):
            raise ProtocolError(f'client "{self.name}" did not expect {type(body).__name__}')
        self.disclosed = []
        if isinstance(self._views, ExactRows):
            self._views.begin_answer()
        self._add_views(state, body.views)
        if body.absent is not None:
            self._fix_cohort(state.hello.clients, set(body.absent))
            note_absent(self._site.seat, body.absent)
        if isinstance(body, Finish):
            return self._finish(state, body)

        results = tuple(self._run_task(state, task) for task in body.client_tasks)
        if results:
            self._record_answer()
        if body.mechanism is None:
            return Answer(client_tasks=results)
        if not body.queries:
            return Answer(self._contributor.respond(body.mechanism), results)
        return Answer(self._contribute(state, body, body.mechanism), results)

    def _add_views(self, state: State, views: Sequence[NewView]) -> None:
        for view in views:
            if max(view.parents) > len(state.views):
                raise ProtocolError("a view is derived from one that does not exist yet")
            state.views.append(view)
            if unpack(view.derivation, Derivation).is_check:
                self._rows(state, len(state.views))

    def _fix_cohort(self, clients: Sequence[str], absent: set[str]) -> None:
        if absent:
            clients = [name for name in clients if name not in absent]
        self.releases.fix_cohort(clients)

    def _run_task(self, state: State, task: Task) -> bytes:
        client_task = unpack(task.request, ClientTask)
        with self._answering(state, task, client_task):
            client_task.permit(self._site)
            return client_task.run(self._rows(state, task.view))

    def _contribute(self, state: State, work: Work, message: bytes) -> bytes:
        queries = [unpack(task.request, Query) for task in work.queries]
        verifier = self._site.seat.verifier
        transcript = verifier.transcript if verifier else b""
        request = request_for(work.number, work.queries, queries, transcript)
        size = sum(block.nbytes for block in request.blocks)
        if size > self.policy.max_reply_bytes:
            raise Refused(
                f'client "{self.name}" refuses a reply of {size:,} bytes: its limit is '
                f"{self.policy.max_reply_bytes:,}. Fit fewer columns at a time, or use a sketch."
            )
        if self._site.mechanism.noisy:
            integers = self._paid_for(state, work.queries, queries, request.blocks)
        else:
            integers = self._exact(state, work.queries, queries)
        if work.number == 0:
            # Another run may have fixed the cohort since this one began.
            self.releases.check_cohort(state.hello.clients, state.hello.quorum)
            if state.hello.quorum == len(state.hello.clients):
                # The fit may fail once the server has this total, and never announce its cohort.
                self.releases.fix_cohort(state.hello.clients)
        self._record_answer()
        return self._contributor.contribute(request, Vector.of(request.blocks, integers), message)

    def _exact(
        self, state: State, tasks: Sequence[Task], queries: Sequence[Query]
    ) -> list[np.ndarray]:
        integers = []
        for task, query in zip(tasks, queries, strict=True):
            with self._answering(state, task, query):
                if query.open_search and not self._may_search_openly():
                    raise open_search_refusal(self.name, task.step, 'Use search = "secure"')
                query.permit(self._site)
                integers.append(query.local(self._rows(state, task.view)))
        return integers

    def _may_search_openly(self) -> bool:
        return self.policy.allow_open_search or not can_hide_totals(self._site.mechanism)

    def _paid_for(
        self, state: State, tasks: Sequence[Task], queries: Sequence[Query], blocks: Sequence[Block]
    ) -> list[np.ndarray]:
        """Under DP every refusal comes first, then the charge, and only then the rows."""
        for query, block in zip(queries, blocks, strict=True):
            if query.sensitivity is None:
                raise Refused(f"{type(query).__name__} has no bound on one row's effect")
            if not 0 < (block.rho or 0) < np.inf:
                raise Refused(f"{type(query).__name__} needs a positive `rho`")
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
                self._admit(state, task, request)
            yield
        except Breach as breach:
            raise breach.by(self.name, task.step) from None

    def _admit(self, state: State, task: Task, request: Query | ClientTask) -> None:
        # Under DP, a refusal that depends on the rows would break ε.
        if isinstance(self._views, ExactRows):
            self._views.check_rules()
        columns = quoted(self._rows(state, task.view).labels, most=8)
        learned = getattr(request, "reveals", type(request).__name__)
        if self._site.mechanism.noisy:
            learned = f"with noise, {learned}"
        self.disclosed.append(f"{learned} [{task.step[:200] or 'every fit'}; columns {columns}]")
        if isinstance(self._views, ExactRows):
            self._views.note_request(request, task.view)

    def _record_answer(self) -> None:
        if isinstance(self._views, ExactRows):
            self._views.record_answer()

    def _finish(self, state: State, finish: Finish) -> Done:
        if finish.output is None:
            self.output = None
        elif self._private is not None:
            self.output = self._private.output(state.views, finish.output)
        else:
            self.output = self._rows(state, finish.output).as_given
        code = self._site.code
        self.forget()
        self.fitted = loads(finish.fitted, code)
        self.score = finish.score
        return Done()

    def forget(self) -> None:
        """Drop the session's keys and derived tables."""
        self.state = self._views = self._private = None
        vars(self).pop("_contributor", None)
        vars(self).pop("_site", None)

    def _rows(self, state: State, number: int) -> Rows:
        """A view. Under DP it is of made-up rows, since the real ones must be paid for."""
        if self._private is not None:
            return self._private.stand_in(state.views, number)
        assert self._views is not None
        return self._views.get(state.views, number)


class _VerticalViews(ViewCache):
    """Under DP in the vertical layout, where the client answers no sum."""

    def _derive(self, number: int, derivation: Derivation, parents: Sequence[int]) -> Rows:
        if not (derivation.row_wise or derivation.never_summed):
            raise Refused(f"{type(derivation).__name__} has no bound on one row's effect")
        return super()._derive(number, derivation, parents)


def _check_length(client: str, y: Any, n_rows: int) -> None:
    if isinstance(y, str) or not hasattr(y, "__len__"):
        raise ValueError(f'client "{client}" needs a y with one entry per row')
    n_labels = y.shape[0] if sp.issparse(y) else len(y)
    if n_labels != n_rows:
        raise ValueError(f'client "{client}" has {n_rows} rows but {n_labels} in y')


def _target_schema(y: Any) -> Schema | None:
    # A list may hold sets of labels, whose sizes are data, so only arrays report a width.
    if y is None:
        return None
    if hasattr(y, "shape") and np.ndim(y) == 2:
        return Schema(y.shape[1], sparse=sp.issparse(y))
    return Schema(1, flat=True)
