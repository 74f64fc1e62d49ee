"""Running totals of packed integers, added slot by slot."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

# The most rows that a tally takes at once. Their limbs' sums must fit `_PARTIAL_SUMS`.
BATCH_ROWS = 32

_MACHINE_WORDS = {8 * size: np.dtype(f"<u{size}") for size in (1, 2, 4, 8)}
_PARTIAL_SUMS = {1: np.uint16, 2: np.uint32, 4: np.int64}
_MANY_LIMBS = 8

# So many slots of so many bits, padded to a whole byte.
Run = tuple[int, int]


class Tally:
    """The running total of vectors that are laid out in `runs`, from the bytes of a `first` one."""

    def __init__(self, runs: Iterable[Run], first: np.ndarray) -> None:
        self._parts: list[_WordTally | _LimbTally | _BitTally] = []
        spans: dict[int, list[slice]] = {}
        start = 0
        for length, bits in runs:
            stop = start + (length * bits + 7) // 8
            if bits % 8:
                self._parts.append(_BitTally(slice(start, stop), length, bits, first))
            elif bits in spans and spans[bits][-1].stop == start:
                spans[bits][-1] = slice(spans[bits][-1].start, stop)
            else:
                spans.setdefault(bits, []).append(slice(start, stop))
            start = stop
        for bits, own in spans.items():
            kind = _WordTally if bits in _MACHINE_WORDS else _LimbTally
            self._parts.append(kind(own, bits, first))
        self._size = start

    def accumulate(self, rows: np.ndarray, operation: np.ufunc) -> None:
        """Add or subtract each row of a matrix of bytes."""
        for part in self._parts:
            part.accumulate(rows, operation)

    def total(self) -> np.ndarray:
        """The packed total. The tally takes no rows after this."""
        if len(self._parts) == 1:
            return self._parts[0].total()
        result = np.empty(self._size, np.uint8)
        for part in self._parts:
            data = part.total()
            for span in part.spans:
                size = span.stop - span.start
                result[span], data = data[:size], data[size:]
        return result


def pieces(runs: Iterable[Run], most_bytes: int) -> Iterator[tuple[list[Run], slice]]:
    """Cut a vector between slots. Each piece, of about `most_bytes`, is its runs and its span."""
    piece: list[Run] = []
    start = stop = 0
    for length, bits in runs:
        while length:
            # Eight slots of any width end at a whole byte.
            room = 8 * max(1, (start + most_bytes - stop) // bits)
            taken = min(length, room)
            piece.append((taken, bits))
            stop += (taken * bits + 7) // 8
            length -= taken
            if taken == room:
                yield piece, slice(start, stop)
                piece, start = [], stop
    if piece:
        yield piece, slice(start, stop)


class _WordTally:
    """All slots of one machine width, which wrap by themselves. They lie in `spans` of bytes."""

    def __init__(self, spans: list[slice], bits: int, first: np.ndarray) -> None:
        self.spans = spans
        self._word = _MACHINE_WORDS[bits]
        self._total = _gathered(first, spans).view(self._word).copy()

    def accumulate(self, rows: np.ndarray, operation: np.ufunc) -> None:
        words = _gathered(rows, self.spans).view(self._word)
        partial = words[0] if len(words) == 1 else np.add.reduce(words, 0, self._word)
        operation(self._total, partial, out=self._total)

    def total(self) -> np.ndarray:
        return self._total.view(np.uint8)


class _LimbTally:
    """All slots of one other width in whole bytes. They add limb by limb, and carry at the end."""

    def __init__(self, spans: list[slice], bits: int, first: np.ndarray) -> None:
        width = bits // 8
        # `width & -width` is the largest power of two that divides the width.
        limb_bytes = min(4, width & -width)
        self.spans = spans
        self._n_limbs = width // limb_bytes
        self._limb = _MACHINE_WORDS[8 * limb_bytes]
        # The narrowest type that holds a batch's sum is the fastest.
        self._partial = np.dtype(_PARTIAL_SUMS[limb_bytes])
        self._total = _gathered(first, spans).view(self._limb).astype(np.int64)

    def accumulate(self, rows: np.ndarray, operation: np.ufunc) -> None:
        limbs = _gathered(rows, self.spans).view(self._limb)
        partial = limbs[0] if len(limbs) == 1 else np.add.reduce(limbs, 0, self._partial)
        operation(self._total, partial, out=self._total)

    def total(self) -> np.ndarray:
        _carry(self._total.reshape(-1, self._n_limbs), 8 * self._limb.itemsize)
        return self._total.astype(self._limb).view(np.uint8)


class _BitTally:
    """One run whose slots are not whole bytes, held as one long integer.

    The slots' top bits are added apart, by exclusive or, so that no carry reaches the next slot.
    """

    def __init__(self, span: slice, length: int, bits: int, first: np.ndarray) -> None:
        self.spans, self._size = [span], span.stop - span.start
        self._tops, self._rest = _slot_masks(length, bits)
        self._total = int.from_bytes(first[span].tobytes(), "little") & (self._tops | self._rest)

    def accumulate(self, rows: np.ndarray, operation: np.ufunc) -> None:
        tops, rest = self._tops, self._rest
        for row in _gathered(rows, self.spans):
            total, term = self._total, int.from_bytes(row.tobytes(), "little")
            top_sums = (total ^ term) & tops
            if operation is np.add:
                self._total = ((total & rest) + (term & rest)) ^ top_sums
            else:
                # Each slot borrows from a top bit that is lent to it, and then taken back.
                self._total = ((total | tops) - (term & rest)) ^ top_sums ^ tops

    def total(self) -> np.ndarray:
        return np.frombuffer(self._total.to_bytes(self._size, "little"), np.uint8)


def _gathered(data: np.ndarray, spans: Sequence[slice]) -> np.ndarray:
    if len(spans) == 1:
        return data[..., spans[0]]
    return np.concatenate([data[..., span] for span in spans], -1)


def _slot_masks(length: int, bits: int) -> tuple[int, int]:
    """The top bit of every slot, and all their other bits."""
    is_top = np.zeros((length, bits), np.uint8)
    is_top[:, -1] = 1
    tops = int.from_bytes(np.packbits(is_top, bitorder="little").tobytes(), "little")
    return tops, tops ^ ((1 << length * bits) - 1)


def _carry(slots: np.ndarray, limb_bits: int) -> None:
    """Carry within each row, until the low `limb_bits` of every limb are final."""
    if slots.shape[1] > _MANY_LIMBS:
        # Masked limbs are random, so one carry from all of them at once nearly always settles.
        carries = slots[:, :-1] >> limb_bits
        slots[:, :-1] -= carries << limb_bits
        slots[:, 1:] += carries
        if not (slots[:, :-1] >> limb_bits).any():
            return
    for position in range(1, slots.shape[1]):
        slots[:, position] += slots[:, position - 1] >> limb_bits
