"""What a server can ask of a client. A client serves only the types that it has imported."""

import math
import os
import secrets
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, TypeVar, dataclass_transform

import msgspec
import numpy as np

from fedps.protocol.disclosures import DisclosureClass
from fedps.protocol.rows import Rows, Site
from privacy import ProtocolError, Refused
from privacy.noise.sampling import poisson_sample

FLAG_BITS = 48

# FedPS's own tags begin with this, which no class name can.
_OWN = "fedps/"
_TYPES: dict[str, type["_Registered"]] = {}
_NEW: list[type["_Registered"]] = []


# Subclasses inherit `frozen` from msgspec; the decorator tells type checkers so.
@dataclass_transform(frozen_default=True)
class Frozen(msgspec.Struct, frozen=True, array_like=True):
    """A typed value on the wire."""


class _Registered(Frozen):
    """Fields are plain typed values, or NumPy arrays of numbers.

    On the wire it goes by the `tag=` in its class statement, or else by its class's name.
    """

    def __init_subclass__(cls) -> None:
        # msgspec sets the tag only after this call.
        _NEW.append(cls)


def tag_of(kind: type[_Registered]) -> str:
    own = kind.__struct_config__.tag
    inherited = [b.__struct_config__.tag for b in kind.__bases__ if issubclass(b, _Registered)]
    return kind.__name__ if own is None or own in inherited else str(own)


def _types() -> dict[str, type[_Registered]]:
    while _NEW:
        kind = _NEW.pop(0)
        # Our own classes without a tag are abstract. A module may define a class again.
        is_abstract = kind.__module__.startswith("fedps.") and not tag_of(kind).startswith(_OWN)
        if not is_abstract and _TYPES.get(tag_of(kind), kind).__module__ == kind.__module__:
            _TYPES[tag_of(kind)] = kind
    return _TYPES


class Query(_Registered):
    """A statistic of your own: a vector that every client computes, and the server sees summed.

    Subclass it. Its annotated fields travel to the clients, and `Table.ask` gives the total.
    `length` and `bits` may depend only on the fields, so that all replies look alike.

    A client answers only the queries that it has imported. On the wire a query goes by its class
    name, or by its tag. Do not start a tag with `fedps/`, which FedPS uses for its own.

    Parameters
    ----------
    *fields
        The values of the subclass's fields: plain typed values, or NumPy arrays of numbers.

    Attributes
    ----------
    reveals : str
        What the total shows, for the ledger.
    disclosure : {"result only", "guarded sums", "needs consent"}, default "result only"
        By default the total counts as a result that you asked for. With "guarded sums", the guard
        on sums of products checks the table's columns first. With "needs consent", a client
        answers only if its own policy has `allow_row_disclosure`.
    real : bool, default False
        Whether `local` gives floats. Their sums are exact, and come back as float64.
    open_search : bool, default False
        Whether the total is a step of a search that secure comparison could hide. A deployed site
        then answers only if its file has `allow_open_search = true`.
    unit : int, default 1
        Under DP, the integer that stands for 1. The ledger gives noise in multiples of it.

    Raises
    ------
    ValueError
        When it is asked, if a class of another module has its name. Give it a tag of its own, as
        in `class Count(fedps.Query, tag="ours/count")`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.base import BaseEstimator
    >>> import fedps
    >>> class SumOfCubes(fedps.Query):
    ...     reveals, real, length = "the sum of the cubes of all cells", True, 1
    ...
    ...     def local(self, rows):
    ...         return np.array([(rows.numbers() ** 3).sum()])
    >>> class Cubes(BaseEstimator):
    ...     pass
    >>> @fedps.fits(Cubes)
    ... def fit_cubes(unfitted, table):
    ...     return {"sum_": (yield from table.ask(SumOfCubes()))}
    >>> fedps.Federation([np.array([[0.5]]), np.array([[2.0]])]).fit(Cubes()).sum_
    array([8.125])
    """

    reveals: ClassVar[str] = "the total of a custom query"
    disclosure: ClassVar[str] = DisclosureClass.RESULT_ONLY
    unit: ClassVar[int] = 1
    real: ClassVar[bool] = False
    open_search: ClassVar[bool] = False
    # False if the total tells only how a table is stored or how long it is, so releases no column.
    shows_values: ClassVar[bool] = True
    # For "guarded sums": whoever asks has run the guard already, on all that the query multiplies.
    guarded_by_caller: ClassVar[bool] = False

    @property
    def length(self) -> int:
        """The number of slots in the vector."""
        raise NotImplementedError

    @property
    def bits(self) -> int:
        """A multiple of 8. Totals wrap around at this width, and are read as signed."""
        return 64

    @property
    def sensitivity(self) -> float | None:
        """The most that one row can move the vector, in L2. Without it, DP refuses the query."""
        return None

    def permit(self, site: Site) -> None:
        """Raise Refused unless the client's policy allows an exact total of this class.

        Parameters
        ----------
        site : Site
            The client's name, mechanism and policy.
        """
        if self.disclosure != DisclosureClass.NEEDS_CONSENT or site.mechanism.noisy:
            return
        if not site.policy.allow_row_disclosure:
            raise Refused(
                f'client "{site.seat.name}" refuses a total that can show whole rows: '
                f"{self.reveals}. Its policy needs allow_row_disclosure=True."
            )

    def local(self, rows: Rows) -> np.ndarray:
        """This client's vector. It runs at the client.

        Parameters
        ----------
        rows : Rows
            `rows.X` is the client's table, `rows.numbers()` the same in float64, `rows.y` its
            labels and `rows.weights` its sample weights.

        Returns
        -------
        ndarray
            `length` integers, or floats if `real` is set. Zeros if the client has no rows.
        """
        raise NotImplementedError


class FlagQuery(Query):
    """A query whose `local` gives `flags`: one, unless it overrides `length`."""

    bits = FLAG_BITS

    @property
    def length(self) -> int:
        return 1


class SampledQuery(Query):
    """A sum over rows that each client draws in secret, which DP charges less for."""

    sampling_rate: float

    def local(self, rows: Rows) -> np.ndarray:
        return self.over(rows, poisson_sample(len(rows), self.sampling_rate, os.urandom))

    def over(self, rows: Rows, sample: np.ndarray) -> np.ndarray:
        """The vector for the rows at these positions."""
        raise NotImplementedError


class Derivation(_Registered):
    """Makes a client's next table from earlier ones. Nothing leaves the client."""

    # Each output row comes from its own input row alone, and no value raises. DP needs both.
    row_wise: ClassVar[bool] = False

    # Under DP its table is for the client alone, which then refuses every sum of the session.
    never_summed: ClassVar[bool] = False

    # A check exists for its errors, so it runs on arrival. Others run when they are first read.
    is_check: ClassVar[bool] = False

    # It gives its first parent's columns, in their order and with their values.
    keeps_columns: ClassVar[bool] = False

    # It overwrites its first parent, so a long chain of them needs the memory of one table.
    supersedes_parent: ClassVar[bool] = False

    def apply(self, rows: Rows, *others: Rows) -> Rows:
        raise NotImplementedError


class ClientTask(_Registered):
    """Work for one client, whose answer the server sees or relays without summing it."""

    def permit(self, site: Site) -> None:
        """Raise Refused unless the client's policy and mechanism allow this answer to leave."""
        if site.mechanism.hides_inputs or site.mechanism.noisy:
            raise Refused(
                f'client "{site.seat.name}" answers {type(self).__name__} only under Plain()'
            )

    def run(self, rows: Rows) -> bytes:
        raise NotImplementedError


class HarmlessTask(ClientTask):
    """Its answer holds nothing of the client's data, so every policy allows it."""

    def permit(self, site: Site) -> None:
        pass


def flags(raised: Any, bits: int = FLAG_BITS) -> np.ndarray:
    """Slots whose total shows whether any client raised them, but not how many."""
    raised = np.asarray(raised, dtype=bool).ravel()
    slots = np.zeros(len(raised), dtype=np.int64)
    positions = raised.nonzero()[0]
    noise = np.frombuffer(secrets.token_bytes(8 * len(positions)), np.int64)
    slots[positions] = np.maximum(noise & (2**bits - 1), 1)
    return slots


class Packed(Frozen):
    """A request on the wire."""

    type: str
    fields: bytes


R = TypeVar("R", bound=_Registered)


def pack(request: _Registered) -> Packed:
    kind = type(request)
    tag = tag_of(kind)
    known = _types()[tag]
    if known.__module__ != kind.__module__:
        raise ValueError(
            f"{known.__module__} already has a request called {tag}. Give the one in "
            f'{kind.__module__} its own: class {kind.__name__}(fedps.Query, tag="...").'
        )
    return Packed(tag, to_bytes(request))


def unpack(packed: Packed, family: type[R]) -> R:
    kind = _types().get(packed.type)
    if kind is None or not issubclass(kind, family):
        raise Refused(
            f"this site knows no {family.__name__.lower()} called {packed.type[:80]!r}. "
            f"Import the module that defines it at every client."
        )
    return from_bytes(packed.fields, kind)


def unpack_any(packed: Packed) -> Any:
    return unpack(packed, _Registered)


def to_bytes(value: Any) -> bytes:
    """MessagePack, with NumPy arrays of numbers."""
    return _ENCODER.encode(value)


def from_bytes(data: bytes | memoryview, kind: Any) -> Any:
    try:
        return _decoder(kind).decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ProtocolError(f"damaged message: {error}") from None


@lru_cache(maxsize=1024)
def _decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind, dec_hook=_decode_array)


def _encode_array(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return value.dtype.str, value.shape, value.tobytes()
    raise TypeError(f"a message cannot hold {type(value).__name__} values like these")


class _Array(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    data: bytes


def _decode_array(kind: Any, value: Any) -> np.ndarray:
    dtype, shape, data = msgspec.convert(value, _Array)
    if dtype not in _DTYPES or math.prod(shape) * _DTYPES[dtype].itemsize != len(data):
        raise ValueError("not an array of numbers")
    return np.frombuffer(data, _DTYPES[dtype]).reshape(shape)


_DTYPES = {np.dtype(code).str: np.dtype(code) for code in "?bhiqBHIQfd"}
_ENCODER = msgspec.msgpack.Encoder(enc_hook=_encode_array)
