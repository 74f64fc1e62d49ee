"""The server across fits: the cohort, restarts, the ledger and the transcript."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from fedps.core.job import Context, Job, LocalFit
from fedps.dp.budget import UNSPENT, Accounts, charged, epsilon_of_clients, epsilon_of_fit
from fedps.exposure.ledger import FitLedger, Ledger
from fedps.protocol.closeness import are_close
from fedps.protocol.disclosures import CLIENTS, Disclosure
from fedps.protocol.messages import MAX_CLIENTS, SERVER
from fedps.protocol.schema import quoted
from fedps.protocol.server import Conversation, Server
from fedps.protocol.sums import Transcript
from fedps.session.fitting import check_job, check_public, run_job
from fedps.storage.documents import code_in, dumps, loads
from privacy import BudgetExceeded, ClientLost, Mechanism, ProtocolError, Refused
from privacy.simulation import Message
from privacy.verifier import is_active

T = TypeVar("T")

# Delivers one round's messages, and returns the replies that came in time.
Transport = Callable[[Mapping[str, bytes]], Mapping[str, bytes]]


@dataclass
class Coordinator:
    """Runs fits over any transport. It knows clients by name only."""

    clients: Sequence[str]
    mechanism: Mechanism
    restart_on_dropout: bool = False
    transcript: Transcript | None = None
    needs_everyone: bool = False
    # Adds what must travel beside each message, so that the ledger counts that too.
    wrap: Callable[[bytes], bytes] = bytes
    adversary: str = "passive"
    # Told the number and the step of each round, as it begins.
    progress: Callable[[int, str], None] | None = None
    ledger: Ledger = field(init=False)
    _cohort_is_fixed: bool = field(default=False, init=False)
    # The cohorts of first sums that lacked only a helper's answer, which may yet have come.
    _unfinished: set[tuple[str, ...]] = field(default_factory=set, init=False)
    # Under DP, the most that clients may have spent, by whether that was on new rows.
    _accounts: dict[bool, Accounts] = field(
        default_factory=lambda: {False: UNSPENT, True: UNSPENT}, init=False
    )

    def __post_init__(self) -> None:
        if not 0 < len(self.clients) <= MAX_CLIENTS:
            raise ValueError(f"a federation needs 1 to {MAX_CLIENTS:,} clients")
        if taken := sorted({SERVER, *self.mechanism.helpers}.intersection(self.clients)):
            raise ValueError(f"the name {quoted(taken)} is reserved. Rename that client.")
        self.mechanism.quorum(len(self.clients))
        if is_active(self.adversary):
            self.mechanism.check_active(len(self.clients))
            if self.restart_on_dropout:
                raise ValueError(
                    'adversary="active" cannot go with restart_on_dropout, which would let the '
                    "server subtract a fit without a client from one with it"
                )
        self.ledger = Ledger(list(self.clients), epsilon=self.mechanism.epsilon_of(0.0))

    def fit(self, job: Job, transport: Transport) -> Any:
        check_job(job, self.mechanism, self._accounts[job.new_rows])
        if is_active(self.adversary):
            check_public(job)
        recipe = dumps(job.recipe)
        record = FitLedger(_title(job), cohort=list(self.ledger.cohort), new_rows=job.new_rows)
        record.mechanism = name_of_mechanism(self.mechanism)
        record.parties = SERVER, CLIENTS, *self.mechanism.helpers
        self.ledger.fits.append(record)
        try:
            return self._attempts(job, recipe, transport, record)
        except Exception as error:
            record.failure = public_cause(error)
            raise

    def _attempts(self, job: Job, recipe: bytes, transport: Transport, record: FitLedger) -> Any:
        while True:
            quorum = self._quorum(record.cohort)
            server = Server(
                self.mechanism,
                record.cohort,
                quorum,
                record,
                self.transcript,
                is_active(self.adversary),
            )
            earlier = len(record.disclosures)
            try:
                return self._drive(self.converse(server, job, recipe), transport, server)
            except ClientLost as loss:
                lacks_helper = server.lost.intersection(self.mechanism.helpers)
                if lacks_helper and server.has_collected and not server.totals:
                    self._unfinished.add(tuple(n for n in server.cohort if n not in server.lost))
                record.cohort = self._survivors(server, loss)
            finally:
                self._charge(record, earlier, job.new_rows)
                if server.totals:
                    # The totals are out, even if the fit has failed.
                    self._note_cohort(server)
                    self._cohort_is_fixed = True
                    self.ledger.cohort = list(server.cohort)

    def _charge(self, record: FitLedger, earlier: int, new_rows: bool) -> None:
        self._accounts[new_rows] = charged(self._accounts[new_rows], record.disclosures[earlier:])
        record.epsilon = epsilon_of_fit(self.mechanism, record)
        total = epsilon_of_clients(self.mechanism, self._accounts[new_rows])
        if new_rows:
            self.ledger.test_epsilon = total
        else:
            self.ledger.epsilon = total

    def _quorum(self, clients: Sequence[str]) -> int:
        if self.needs_everyone or (self._cohort_is_fixed and not self.restart_on_dropout):
            return len(clients)
        return self.mechanism.quorum(len(clients))

    def converse(self, server: Server, job: Job, recipe: bytes) -> Conversation[Any]:
        metadata = yield from server.open(recipe)
        self._accounts[job.new_rows] = {held.account for held in metadata.values()}
        context = Context(server, job, metadata)
        server.ledger.caveats += _caveats(context)
        fitted, output = yield from server.run(run_job(context, metadata))
        record = server.ledger
        record.cohort = list(server.cohort)
        if not server.totals:
            self._note_cohort(server)
        is_broadcast = fitted is not None and not isinstance(fitted, LocalFit | float)
        document = recipe
        if is_broadcast:
            # The result is read back from the document, as the clients' is.
            document, fitted = dumps(fitted, packs=True), None
            context.note(Disclosure(CLIENTS, "the fitted parameters"))
        score = None
        if isinstance(fitted, float):
            fitted = score = server.agreed(float(fitted), partial(are_close, fitted, floor=1e-12))
            context.note(Disclosure(CLIENTS, "the score"))
        unreached = yield from server.finish(document, output, score)
        if unreached:
            everyone_is_needed = server.session.quorum == len(server.session.clients)
            if everyone_is_needed and not self.restart_on_dropout:
                raise ClientLost(unreached, "it did not confirm the result")
            context.note(Disclosure(SERVER, f"{quoted(sorted(unreached))} missed the broadcast"))
        return loads(document, code_in(job.recipe)) if is_broadcast else fitted

    def _note_cohort(self, server: Server) -> None:
        if len(server.cohort) == 2 and server.totals:
            learned = "with two clients, each can work out the other client's share of any result"
            server.note(Disclosure(CLIENTS, learned))
            if not self.mechanism.noisy:
                server.ledger.caveats.append(f"{learned.capitalize()}.")
        changed = {name for each in self._unfinished for name in {*each} ^ {*server.cohort}}
        if changed and server.totals:
            learned = (
                f"if a lost helper answered an earlier fit late, that completed a total which "
                f"differs from this fit's by the share of {quoted(sorted(changed))}"
            )
            server.note(Disclosure(SERVER, learned))
        present = set(server.cohort)
        if gone := [name for name in self.ledger.cohort if name not in present]:
            learned = f"{quoted(gone)} dropped out, and the fit leaves those rows out"
            if self._cohort_is_fixed:
                learned += "; subtracting its totals from earlier ones gives away their share"
            server.note(Disclosure(SERVER, learned))
            server.ledger.caveats.append(f"{learned}.")

    def _survivors(self, server: Server, loss: ClientLost) -> list[str]:
        """The clients to start again with. Raises `loss` if there is to be no restart."""
        lost = server.lost.union(loss.clients)
        survivors = [name for name in server.cohort if name not in lost]
        progress = len(survivors) < len(server.session.clients)
        if not self.restart_on_dropout or not progress or lost.intersection(self.mechanism.helpers):
            raise loss
        try:
            self.mechanism.quorum(len(survivors))
        except ValueError:
            raise loss from None
        if not survivors:
            raise loss
        learned = f"the fit restarted without {quoted(sorted(lost))}"
        if server.totals or self._cohort_is_fixed:
            learned += "; totals from before and after give away the lost clients' share"
        elif server.has_collected:
            learned += "; late replies could complete the first total, and give away their share"
        server.note(Disclosure(SERVER, learned))
        return survivors

    def _drive(self, conversation: Conversation[T], transport: Transport, server: Server) -> T:
        record = server.ledger
        replies: Any = None
        while True:
            try:
                messages = conversation.send(replies)
            except StopIteration as finished:
                return finished.value
            record.rounds += 1
            if self.progress is not None:
                self.progress(record.rounds, server.step)
            messages = {name: self.wrap(payload) for name, payload in messages.items()}
            for name, payload in messages.items():
                record.bytes_down[name] = record.bytes_down.get(name, 0) + len(payload)
                self._record(SERVER, name, payload)
            replies = transport(messages)
            for name, payload in replies.items():
                record.bytes_up[name] = record.bytes_up.get(name, 0) + len(payload)
                self._record(name, SERVER, payload)

    def _record(self, sender: str, receiver: str, payload: bytes) -> None:
        if self.transcript is not None:
            self.transcript.append(Message(self.ledger.rounds, sender, receiver, payload))


def _title(job: Job) -> str:
    title = type(job.recipe).__name__
    if job.method:
        title += f".{job.method}"
    if job.new_rows:
        title += " on new rows"
    return title


def is_public(error: BaseException) -> bool:
    """Whether an error's text may be passed around. One about the data may quote cells."""
    return isinstance(error, Refused | BudgetExceeded | ClientLost | ProtocolError)


def public_cause(error: BaseException) -> str:
    """What may be passed around of an error."""
    return " ".join(str(error).split()) if is_public(error) else type(error).__name__


def name_of_mechanism(mechanism: Mechanism) -> str:
    name, carrier = type(mechanism).__name__, mechanism.carrier
    return name if carrier is mechanism else f"{name} over {type(carrier).__name__}"


def _caveats(context: Context) -> list[str]:
    """What the verdict says of the mechanism and the rules."""
    lines = []
    if not context.mechanism.noisy:
        lines.append(
            "The totals do not say which client holds a cell."
            if context.mechanism.hides_inputs
            else "The server sees each client's own statistics, and so whose these cells are."
        )
    if context.server.is_active:
        lines.append(
            "Clients replay the fit to stop a cheating server, so they see every total but the "
            "counts of unnamed values."
        )
    if least := context.min_count:
        lines.append(
            f"No category is kept whose noisy count is under {least}, but the server may see it."
            if context.mechanism.noisy
            else f"No category is named whose count is under {least}."
        )
    if limiting := [name for name, held in context.metadata.items() if held.lists_columns]:
        lines.append(f"The rules of {quoted(limiting)} limit which columns are used.")
    return lines
