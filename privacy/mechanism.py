"""The interface of a privacy mechanism: parties that add vectors by passing bytes.

A session opens with one round in which every party introduces itself. Any number of sums follow.
"""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import numpy as np

from privacy.errors import ClientLost, ProtocolError
from privacy.vector import Block, Vector
from privacy.verifier import TranscriptVerifier

T = TypeVar("T")


@dataclass(frozen=True)
class Session:
    """What every party knows of a session.

    Parameters
    ----------
    id : bytes
        Random, and never used again.
    clients : tuple of str
        The clients' names.
    quorum : int
        No total may be revealed for fewer clients than this.
    """

    id: bytes
    clients: tuple[str, ...]
    quorum: int


@dataclass(frozen=True)
class Request:
    """One sum that the server asks for.

    Parameters
    ----------
    number : int
        Its place in the session, from 0.
    context : bytes
        A digest of what is asked.
    blocks : tuple of Block
        The shape of each client's vector.
    transcript : bytes, optional
        Against an active adversary, a hash of all that clients were told in common. Masks must
        cancel only if every client has the same.
    """

    number: int
    context: bytes
    blocks: tuple[Block, ...]
    transcript: bytes = b""


@dataclass(frozen=True)
class Round:
    """What the server sends in one round.

    Parameters
    ----------
    messages : mapping of str to bytes
        The messages, by receiver.
    collect : bool, default False
        Whether clients answer with their vectors.
    """

    messages: Mapping[str, bytes]
    collect: bool = False


@dataclass(frozen=True)
class Total:
    """The result of one sum.

    Parameters
    ----------
    values : sequence of numpy.ndarray
        One array for each block: integers, or floats from a noisy mechanism.
    cohort : tuple of str
        The clients whose vectors it covers.
    noise : sequence of float, optional
        From a noisy mechanism, the standard deviation of each block's noise.
    """

    values: Sequence[np.ndarray]
    cohort: tuple[str, ...]
    noise: Sequence[float] | None = None


# Yields a round, and is sent the replies by sender. A party that is lost has no entry.
Exchange = Generator[Round, Mapping[str, bytes], T]


@dataclass(frozen=True)
class Seat:
    """One party's place in a session.

    On Flower a party is built anew for each message, so it keeps its state here.

    Parameters
    ----------
    session : Session
        The clients and their quorum.
    name : str
        The party's name.
    memory : mapping of str to bytes, optional
        State that lasts for this session.
    records : mapping of str to bytes, optional
        State that lasts for good, such as a budget or a key.
    policy : Mechanism, optional
        The noisy mechanism whose budget is the party's own, if the session's may be smaller.
    verifier : optional
        Against an active adversary, what the client has verified: everyone's signed
        `introductions`, who is `present`, and the `survivors` once a quorum agrees on them.
    """

    session: Session
    name: str
    memory: MutableMapping[str, bytes] = field(default_factory=dict)
    records: MutableMapping[str, bytes] = field(default_factory=dict)
    policy: "Mechanism | None" = None
    verifier: TranscriptVerifier | None = None


class Party:
    """Anyone whom the server talks to: a client, or a helper such as a key holder.

    Parameters
    ----------
    seat : Seat
        Its name, session and state.
    """

    def __init__(self, seat: Seat) -> None:
        self.seat = seat

    def introduce(self) -> bytes:
        """Answer the opening round.

        Returns
        -------
        bytes
            What the server needs of this party, such as a public key. By default nothing.
        """
        return b""

    def respond(self, message: bytes) -> bytes:
        """Answer a round that does not collect vectors.

        Parameters
        ----------
        message : bytes
            What the server sent.

        Returns
        -------
        bytes
            The reply.

        Raises
        ------
        ProtocolError
            If the message is damaged or unexpected. By default every message is.
        Refused
            If the party will not do what is asked.
        """
        raise ProtocolError(f'"{self.seat.name}" expected no such message')


class Contributor(Party, ABC):
    """A client's side of a mechanism.

    Parameters
    ----------
    seat : Seat
        Its name, session and state.
    """

    @abstractmethod
    def contribute(self, request: Request, vector: Vector, message: bytes) -> bytes:
        """Answer a round that collects vectors.

        Parameters
        ----------
        request : Request
            The sum that is asked for.
        vector : Vector
            The client's own values.
        message : bytes
            What the server sent.

        Returns
        -------
        bytes
            The vector, as protected as the mechanism promises.

        Raises
        ------
        ProtocolError
            If the message is damaged or unexpected.
        Refused
            If the client will not do what is asked.
        BudgetExceeded
            If the reply would cost more than the client has left.
        """


class Aggregator(ABC):
    """The server's side of a mechanism.

    Parameters
    ----------
    session : Session
        The clients and their quorum.
    introductions : mapping of str to bytes
        The answer of each party that answered the opening round.

    Attributes
    ----------
    cohort : tuple of str
        The clients that totals cover.
    """

    def __init__(self, session: Session, introductions: Mapping[str, bytes]) -> None:
        self.session = session
        self.introductions = introductions
        self.cohort = tuple(name for name in session.clients if name in introductions)
        self._cohort_is_fixed = False

    @abstractmethod
    def sum(self, request: Request) -> Exchange[Total]:
        """Run the rounds of one sum. Exactly one of them collects.

        Parameters
        ----------
        request : Request
            The sum to run.

        Returns
        -------
        Exchange
            A generator that yields each `Round`, is sent the replies by sender, and returns the
            `Total`. A lost party has no reply.

        Raises
        ------
        ClientLost
            If the sum cannot go on without a party.
        ProtocolError
            If a reply is damaged.
        """

    def settle(self, replies: Mapping[str, bytes]) -> None:
        """Take the senders of a collecting round as the cohort, before anything is revealed.

        The first sum may go on with a quorum. Later ones need the same clients, because totals
        with and without a client give away its share.

        Parameters
        ----------
        replies : mapping of str to bytes
            The replies to that round, by sender.

        Raises
        ------
        ClientLost
            If they are fewer than the quorum, or lack a client of an earlier total.
        """
        present = tuple(name for name in self.cohort if name in replies)
        if self._cohort_is_fixed and present != self.cohort:
            raise ClientLost(set(self.cohort) - set(present), "earlier totals include its share")
        if len(present) < self.session.quorum:
            raise ClientLost(
                set(self.session.clients) - set(present),
                f"the sum needs {self.session.quorum} clients",
            )
        self.cohort = present
        self._cohort_is_fixed = True


class Mechanism(ABC):
    """A way to add clients' vectors. It holds public settings only; parties hold the state."""

    @property
    def hides_inputs(self) -> bool:
        """Whether the server sees totals alone, and no single client's vector."""
        return True

    @property
    def noisy(self) -> bool:
        """Whether totals carry noise."""
        return False

    @property
    def packs_bits(self) -> bool:
        """Whether it takes slots of any width. If not, they are rounded up to whole bytes."""
        return False

    @property
    def helpers(self) -> tuple[str, ...]:
        """The names of the parties that it needs besides the clients and the server."""
        return ()

    @property
    def carrier(self) -> "Mechanism":
        """The mechanism that carries the vectors: this one, unless it adds noise over another."""
        return self

    @property
    def collecting_round(self) -> int:
        """The round of a session that collects its first vectors. The opening round is 1."""
        return 2

    @property
    def inner_products(self) -> Literal["dealer", "paillier"] | None:
        """How the vertical layout may multiply different clients' columns.

        That is with the server as a trusted dealer, or under the key holder's key. By default it
        is neither, since a mechanism may promise more than those protocols keep.
        """
        return None

    def admits(self, run: "Mechanism") -> bool:
        """Judge a run against this mechanism as a site's minimum policy.

        A deployed site asks only a class that defines this method itself. Under any other, it
        accepts the same settings alone.

        Parameters
        ----------
        run : Mechanism
            The mechanism that the server asks for.

        Returns
        -------
        bool
            Whether `run` protects at least as well. By default it must have the same settings, or
            add noise over a mechanism that has.
        """
        return self.settings() in (run.settings(), run.carrier.settings())

    def check_active(self, n_clients: int, colluders: int = 0) -> None:
        """Raise unless it keeps its promises against a server that cheats. By default it does not.

        One that does must check keys and dropouts against `seat.verifier`, and bind its masks to
        `request.transcript`. Its aggregator must be deterministic, since clients run it too.

        Parameters
        ----------
        n_clients : int
            How many clients the session has.
        colluders : int
            How many of them may help the server.

        Raises
        ------
        ValueError
            With the reason.
        """
        raise ValueError(
            f'{type(self).__name__} cannot meet adversary="active". Use Masking, or DP over it, or '
            f'set adversary="passive".'
        )

    def spent(self, records: Mapping[str, bytes]) -> float:
        """The budget that a client has spent, under any settings.

        Parameters
        ----------
        records : mapping of str to bytes
            What the client keeps across sessions.

        Returns
        -------
        float
            Its ρ in zero-concentrated DP. An exact mechanism keeps no count, and gives 0.
        """
        return 0.0

    def epsilon_of(self, rho: float) -> float | None:
        """Convert a spend to ε.

        Parameters
        ----------
        rho : float
            The spend, in zero-concentrated DP.

        Returns
        -------
        float or None
            None for an exact mechanism.
        """
        return None

    def settings(self) -> dict[str, Any]:
        """What all parties must agree on.

        Returns
        -------
        dict
            JSON values. By default the class's name, and the public attributes.
        """
        options = {key: value for key, value in vars(self).items() if not key.startswith("_")}
        return {"mechanism": type(self).__name__, **options}

    def quorum(self, n_clients: int) -> int:
        """The fewest clients that a session's first sum may cover.

        Parameters
        ----------
        n_clients : int
            How many clients the session has.

        Returns
        -------
        int
            By default all of them.

        Raises
        ------
        ValueError
            If the mechanism cannot run with that many.
        """
        if self.hides_inputs and n_clients < 2:
            raise ValueError(
                f"{type(self).__name__} needs at least 2 clients: one client's total is its own "
                f"data. Add a client, or use Plain()."
            )
        return n_clients

    def fewest_honest(self, session: Session, colluders: int) -> int:
        """The fewest honest clients in any sum that the server and `colluders` clients can isolate.

        Differential privacy shares its noise among this many, so it must hold for any choice of
        colluders and dropouts. By default, they can only take their own vectors from a total.

        Parameters
        ----------
        session : Session
            The clients and their quorum.
        colluders : int
            How many clients may tell the server all that they know.

        Returns
        -------
        int
            At least 1.
        """
        if not self.hides_inputs:
            return 1
        return max(1, min(session.quorum, len(session.clients)) - colluders)

    def disclosures(self, session: Session) -> list[tuple[str, str]]:
        """What parties learn from the mechanism itself.

        Parameters
        ----------
        session : Session
            The clients and their quorum.

        Returns
        -------
        list of (str, str)
            A party and what it learns, as rows for a ledger.
        """
        return []

    @abstractmethod
    def contributor(self, seat: Seat) -> Contributor:
        """Build a client's side.

        Parameters
        ----------
        seat : Seat
            The client's name, session and state.

        Returns
        -------
        Contributor

        Raises
        ------
        Refused
            If the session's quorum is too low for the mechanism.
        """

    @abstractmethod
    def aggregator(self, session: Session, introductions: Mapping[str, bytes]) -> Aggregator:
        """Build the server's side, after the opening round.

        Parameters
        ----------
        session : Session
            The clients and their quorum.
        introductions : mapping of str to bytes
            The answer of each party that answered the opening round.

        Returns
        -------
        Aggregator
        """

    def helper(self, seat: Seat) -> Party:
        """Build a party that is neither a client nor the server.

        Parameters
        ----------
        seat : Seat
            Its name, session and state.

        Returns
        -------
        Party

        Raises
        ------
        ValueError
            If the name is not one of `helpers`.
        """
        raise ValueError(f'{type(self).__name__} has no helper "{seat.name}"')
