"""Secure sums under pairwise masks: the settings, and the choice of protocol."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from privacy.masking.double_masking import DoubleAggregator, DoubleContributor
from privacy.masking.graph import safe_ring
from privacy.masking.pairwise import PairwiseAggregator, PairwiseContributor
from privacy.mechanism import Aggregator, Contributor, Mechanism, Seat, Session
from privacy.quorum import check_count, check_quorum, threshold_quorum, waits_as_long

_MANY_CLIENTS = 200


@dataclass(frozen=True)
class Masking(Mechanism):
    """Secure aggregation: clients hide their vectors under masks that cancel in the total.

    Parameters
    ----------
    threshold : int, optional
        The first sum goes on while this many clients remain, at two more rounds. It must be more
        than half of them. By default every client must answer.
    neighbours : int, optional
        Each client masks with this many others, drawn for each session and rounded up to an even
        number. By default all pairs mask.
    share_threshold : int, optional
        With both of those, how many of a client and its neighbours it takes to remove its mask. By
        default a bare majority.

    Raises
    ------
    ValueError
        For a value that an option cannot take.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.preprocessing import StandardScaler
    >>> import fedps
    >>> parts = [np.array([[1.0], [3.0]]), np.array([[8.0]])]
    >>> fedps.Federation(parts, privacy=fedps.Masking()).fit(StandardScaler()).mean_
    array([4.])
    """

    threshold: int | None = None
    neighbours: int | None = None
    share_threshold: int | None = None

    inner_products = "dealer"

    def __post_init__(self) -> None:
        check_count("threshold", self.threshold, 2)
        check_count("neighbours", self.neighbours, 2)
        check_count("share_threshold", self.share_threshold, 2)
        if self.share_threshold is None:
            return
        if self.threshold is None or self.neighbours is None:
            raise ValueError("share_threshold needs both threshold and neighbours; set them too")
        majority = (self.neighbours + 1) // 2 + 1
        if not majority <= self.share_threshold <= self.neighbours:
            raise ValueError(
                f"share_threshold must be from {majority} to {self.neighbours} with "
                f"{self.neighbours} neighbours, not {self.share_threshold}"
            )

    @classmethod
    def for_clients(cls, n_clients: int, colluders: int, dropouts: int = 0) -> Self:
        """The fewest `neighbours` that are safe, for a large federation.

        The chance that more than the total is exposed stays below 2⁻⁴⁰, and that dropouts stop the
        sum below 2⁻³⁰. If few neighbours cannot give that, all pairs mask.

        Parameters
        ----------
        n_clients : int
            How many clients there are.
        colluders : int
            How many may help the server. They are chosen before the ring is drawn.
        dropouts : int, default 0
            How many may be lost before the first total.

        Returns
        -------
        Masking

        Raises
        ------
        ValueError
            If the counts are not whole numbers that leave two honest clients and a majority.

        Examples
        --------
        >>> from privacy import Masking
        >>> Masking.for_clients(1000, colluders=50, dropouts=100)
        Masking(threshold=900, neighbours=48, share_threshold=25)
        """
        for name, count in (("colluders", colluders), ("dropouts", dropouts)):
            check_count(name, count, 0)
        check_count("n_clients", n_clients, max(colluders + dropouts + 2, 2 * dropouts + 1))
        degree, shares = safe_ring(n_clients, colluders, dropouts)
        return cls(n_clients - dropouts if dropouts else None, degree, shares)

    @property
    def collecting_round(self) -> int:
        return 3 if self.threshold else 2

    @property
    def packs_bits(self) -> bool:
        return type(self) is Masking

    def admits(self, run: Mechanism) -> bool:
        run = run.carrier
        if type(run) is not Masking or type(self) is not Masking:
            return super().admits(run)
        is_alike = (run.neighbours, run.share_threshold) == (self.neighbours, self.share_threshold)
        is_as_dense = run.neighbours is None or is_alike
        return is_as_dense and waits_as_long(run.threshold, self.threshold)

    def check_active(self, n_clients: int, colluders: int = 0) -> None:
        if self.neighbours is not None:
            raise ValueError(
                'Masking(neighbours=...) cannot meet adversary="active", since the server draws '
                "who masks with whom. Leave neighbours out."
            )
        if self.threshold is not None and 2 * self.threshold <= n_clients + colluders:
            raise ValueError(
                f'Masking(threshold={self.threshold}) cannot meet adversary="active" with '
                f"{n_clients} clients and {colluders} colluders, who could sign two lists of "
                f"survivors. Raise it to {(n_clients + colluders) // 2 + 1}."
            )

    def quorum(self, n_clients: int) -> int:
        return threshold_quorum(self.threshold, super().quorum(n_clients))

    def fewest_honest(self, session: Session, colluders: int) -> int:
        """The worst case over all rings, since it is the server that draws the ring.

        Parameters
        ----------
        session : Session
            The clients and their quorum.
        colluders : int
            How many clients may tell the server all that they know.

        Returns
        -------
        int
            The fewest honest clients in any sum that they can isolate.
        """
        fewest = super().fewest_honest(session, colluders)
        n_clients = len(session.clients)
        degree = n_clients if self.neighbours is None else self.neighbours + self.neighbours % 2
        may_be_sparse = degree < n_clients - 1
        if self.threshold is None:
            return 1 if may_be_sparse and colluders >= degree else fewest
        # Clients lost in the opening round are not on the ring, which may then join all pairs.
        if degree >= session.quorum - 1 and colluders >= self.threshold:
            return 1
        if not may_be_sparse:
            return fewest
        shares_needed = self.share_threshold or degree // 2 + 1
        if colluders >= shares_needed:
            return 1
        # It takes `degree` clients to cut the ring, and dropouts alone stop the sum if they do.
        if colluders and colluders + n_clients - session.quorum >= degree:
            # A self mask comes off only with this many honest holders, all in its owner's piece.
            return min(fewest, shares_needed - colluders)
        return fewest

    def disclosures(self, session: Session) -> list[tuple[str, str]]:
        rows = [("server", "each client's public keys, and who answered each round")]
        if self.threshold is not None:
            rows.append(
                ("server", "the first sum's self masks, and the one-time keys of clients left out")
            )
        if self.neighbours is not None:
            rows.append(("server", "who masks with whom; a client's neighbours could unmask it"))
        return rows

    def contributor(self, seat: Seat) -> Contributor:
        check_quorum(self, seat.session)
        if self.threshold is None:
            return PairwiseContributor(seat, self.neighbours)
        return DoubleContributor(seat, self.neighbours, self.threshold, self.share_threshold)

    def aggregator(self, session: Session, introductions: Mapping[str, bytes]) -> Aggregator:
        check_quorum(self, session)
        if self.threshold is None:
            return PairwiseAggregator(session, introductions, self.neighbours)
        return DoubleAggregator(
            session, introductions, self.neighbours, self.threshold, self.share_threshold
        )


def warn_of_all_pairs(mechanism: Mechanism, n_clients: int) -> None:
    carrier = mechanism.carrier
    if n_clients > _MANY_CLIENTS and type(carrier) is Masking and carrier.neighbours is None:
        warnings.warn(
            f"With over {_MANY_CLIENTS} clients, masking all pairs is slow. Committee() is faster, "
            f"and so is Masking(neighbours=...), which Masking.for_clients chooses.",
            stacklevel=3,
        )
