"""Who masks with whom: all pairs, or a Harary graph in random order (Bell et al., CCS 2020)."""

from collections.abc import Sequence

import numpy as np

from privacy.masking.masks import Stream

_EXPOSED, _STOPPED = 2.0**-40, 2.0**-30


class Graph:
    """The `members` stand in a ring, each joined to the `degree` / 2 nearest on either side.

    Clients are numbered by their place in the session, and sets of them are boolean arrays. An
    odd degree is rounded up. None, or one that reaches everyone, joins all pairs.
    """

    def __init__(self, members: np.ndarray, degree: int | None, seed: bytes) -> None:
        self.members = members
        self._ring = np.flatnonzero(members)
        size = len(self._ring)
        self._reach = size if degree is None else (degree + 1) // 2
        self.is_complete = 2 * self._reach >= size - 1
        if not self.is_complete:
            lots = np.frombuffer(Stream(seed).expand(bytes(16), bytes(8 * size)), "<u8")
            # The low bits break ties, so that every machine's sort gives the same order.
            high_bits = lots >> np.uint64(24) << np.uint64(24)
            lots = high_bits | np.arange(size, dtype=np.uint64)
            self._ring = self._ring[np.argsort(lots)]

    def circle(self, client: int) -> list[int]:
        """A member and its neighbours, in ascending order."""
        if self.is_complete:
            return self._ring.tolist()
        place = int((self._ring == client).argmax())
        places = np.arange(place - self._reach, place + self._reach + 1)
        return sorted(self._ring.take(places, mode="wrap").tolist())

    def neighbours(self, client: int) -> list[int]:
        return [other for other in self.circle(client) if other != client]

    def connects(self, survivors: np.ndarray) -> bool:
        """Whether the survivors form one piece. One wide gap opens the ring, and two split it."""
        places = np.flatnonzero(survivors[self._ring])
        if self.is_complete or len(places) < 2:
            return True
        gaps = np.diff(places, append=places[0] + len(self._ring))
        return int((gaps > self._reach).sum()) < 2


def safe_ring(n: int, colluders: int, dropouts: int) -> tuple[int | None, int | None]:
    """The least degree that is safe, with its share threshold. None stands for all pairs."""
    from scipy.stats import hypergeom

    for degree in range(2, n - 1, 2):
        # The chance that colluders and dropouts cut the ring.
        cut = n * ((colluders + dropouts) / n) ** (degree / 2)
        if cut >= _EXPOSED:
            continue
        if not dropouts:
            return degree, None
        shares = np.arange(degree // 2 + 1, degree + 1)
        exposed = cut + n * hypergeom.sf(shares - 1, n - 1, colluders, degree)
        stopped = n * hypergeom.sf(degree - shares, n - 1, dropouts, degree)
        safe = shares[(exposed < _EXPOSED) & (stopped < _STOPPED)]
        if len(safe):
            return degree, int(safe[0])
    return None, None


def pack_set(clients: Sequence[bool] | np.ndarray) -> bytes:
    return np.packbits(clients).tobytes()


def unpack_set(data: bytes, n_clients: int) -> np.ndarray:
    return np.unpackbits(np.frombuffer(data, np.uint8), count=n_clients).astype(bool)


def set_bytes(n_clients: int) -> int:
    return (n_clients + 7) // 8
