"""The second primitive: the products of all clients' centred columns, which the server learns.

Clients round each centred column to 48 bits of its largest magnitude. All else is exact integer
arithmetic, so every mechanism gives the same bits.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np
from gmpy2 import mpq

from fedps.core.results import Gram
from fedps.protocol.messages import SERVER
from fedps.protocol.peers import require_row_disclosure
from fedps.protocol.requests import to_bytes
from fedps.protocol.rows import Site
from fedps.protocol.steps import Steps, done, together
from fedps.statistics.linear.gram import MAX_WIDTH, gram_from
from fedps.vertical import ring
from fedps.vertical.columns import Columns, places_of
from fedps.vertical.encrypted import encrypted_products
from fedps.vertical.part import LocalTask, Part, Report
from fedps.vertical.trusted_dealer import dealer_products
from privacy import ProtocolError

_VALUE_BITS = 48
# With this many rows at most, sums of products fit the ring and its limbs fit int64.
MAX_ROWS = 2**27


@dataclass(frozen=True)
class Centre:
    """Columns' means in two floats each, so that a large offset costs no precision."""

    rough: np.ndarray
    rest: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, weights: np.ndarray | None) -> Self:
        rough = np.clip(np.average(X, axis=0, weights=weights), X.min(axis=0), X.max(axis=0))
        return cls(rough, np.average(X - rough, axis=0, weights=weights))

    @classmethod
    def origin(cls, width: int) -> Self:
        return cls(np.zeros(width), np.zeros(width))

    def __getitem__(self, columns: Sequence[int] | slice) -> "Centre":
        return Centre(self.rough[columns], self.rest[columns])

    @property
    def mean(self) -> np.ndarray:
        return self.rough + self.rest

    def remove(self, X: np.ndarray) -> np.ndarray:
        return X - self.rough - self.rest


class _OwnBlock(msgspec.Struct, frozen=True, array_like=True):
    weight: float
    exponents: list[int]
    products: np.ndarray
    means: list[float]


class OwnProducts(Report):
    """A client's products among its own columns. It keeps their Centre as `tag`.

    A model without an intercept needs the means too, and is centred on the origin.
    """

    tag: str
    with_means: bool

    def permit(self, site: Site) -> None:
        require_row_disclosure(site, type(self).__name__)

    def columns(self, part: Part) -> tuple[np.ndarray, np.ndarray | None]:
        """The client's complete columns and the rows' weights."""
        raise NotImplementedError

    def answer(self, part: Part) -> bytes:
        X, weights = self.columns(part)
        with np.errstate(over="ignore", invalid="ignore"):
            centre = Centre.of(X, weights)
            centred = centre.remove(X)
            if weights is not None:
                centred *= np.sqrt(weights)[:, None]
        largest = np.abs(centred).max(axis=0)
        if not np.isfinite(largest).all():
            raise ValueError(f'client "{part.client}" has values too large to add. Rescale them.')
        exponents = np.frexp(largest)[1] - _VALUE_BITS
        integers = np.rint(np.ldexp(centred, -exponents), out=centred).astype(np.int64, order="C")
        part.notes[self.tag] = integers
        part.site.kept[self.tag] = Centre.origin(X.shape[1]) if self.with_means else centre
        return to_bytes(
            _OwnBlock(
                float(len(X) if weights is None else weights.sum()),
                exponents.tolist(),
                ring.to_words(ring.products(integers, integers)),
                centre.mean.tolist() if self.with_means else [0.0] * X.shape[1],
            )
        )


class DropIntegers(LocalTask, tag="fedps/drop-integers"):
    tag: str

    def do(self, part: Part) -> None:
        del part.notes[self.tag]


def pooled_gram(
    table: Columns, owners: Sequence[str], n_rows: int, client_tasks: Mapping[str, OwnProducts]
) -> Steps[Gram]:
    """The Gram of the columns that the tasks offer, which share a tag. Its means may be zeros."""
    if len(owners) > MAX_WIDTH or n_rows > MAX_ROWS:
        raise ValueError(f"{table.step} takes up to {MAX_WIDTH:,} columns and {MAX_ROWS:,} rows")
    places = {name: places_of(name, owners) for name in table.clients if name in owners}
    widths = {name: len(own) for name, own in places.items()}
    first = client_tasks[owners[0]]
    learned = (
        "the sums of products of every two centred columns, within and across clients, the rows' "
        "total weight, and each column's largest deviation to within a factor of 2"
    )
    if first.with_means:
        learned += "; and their means"
    table.disclose(SERVER, learned)
    table.disclose(SERVER, "from a column that marks one row, that whole row less the means")
    table.may_show_rows(SERVER)
    is_paillier = table.context.mechanism.inner_products == "paillier"
    across = encrypted_products if is_paillier else dealer_products
    blocks, products = yield from together(
        table.ask({name: client_tasks[name] for name in places}, _OwnBlock),
        across(table, first.tag, widths, n_rows) if len(widths) > 1 else done({}),
    )
    yield from table.tell(dict.fromkeys(places, DropIntegers(first.tag)))

    sums = np.zeros((len(owners) + 1, len(owners) + 1), dtype=object)
    units = np.empty(len(owners), dtype=object)
    means = np.empty(len(owners))
    for name, block in blocks.items():
        width = widths[name]
        shapes = (block.products.shape, len(block.exponents), len(block.means))
        if shapes != ((width, width, 2), width, width):
            raise ProtocolError(f'client "{name}" sent products of the wrong shape')
        products[name, name] = ring.signed(ring.from_words(block.products))
        units[places[name]] = [mpq(2) ** exponent for exponent in block.exponents]
        means[places[name]] = block.means
    scatter = sums[1:, 1:]
    for (a, b), block in products.items():
        scatter[np.ix_(places[a], places[b])] = block
        scatter[np.ix_(places[b], places[a])] = block.T
    scatter *= np.outer(units, units)
    sums[0, 0] = mpq(blocks[owners[0]].weight)
    gram = gram_from(sums)
    return Gram(gram.weight, means, gram.root)
