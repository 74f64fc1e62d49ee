"""Slots that are not whole bytes, for mechanisms that need whole bytes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from privacy.mechanism import Total
from privacy.vector import Block, Vector, bit_rows


def rounded_up(vector: Vector) -> Vector:
    """The vector in slots of whole bytes.

    The padding goes below each value. Above it, a total would show how often the slot wrapped.
    """
    blocks, parts = [], []
    for block, data in zip(vector.blocks, vector.parts(), strict=True):
        padding = _padding(block)
        if padding:
            rows = np.pad(bit_rows(data, block.length, block.bits), ((0, 0), (padding, 0)))
            data = np.packbits(rows, bitorder="little").tobytes()
            sensitivity = block.sensitivity and block.sensitivity * 2**padding
            block = replace(block, bits=block.bits + padding, sensitivity=sensitivity)
        blocks.append(block)
        parts.append(data)
    return Vector(tuple(blocks), b"".join(parts))


def rounded_down(total: Total, blocks: Sequence[Block]) -> Total:
    """The total of vectors of `blocks`, from that of the same vectors `rounded_up`."""
    scales = [2 ** _padding(block) for block in blocks]
    pairs = zip(total.values, scales, strict=True)
    if total.noise is None:
        values = [np.asarray(slots) // scale for slots, scale in pairs]
        return Total(values, total.cohort)
    noise = [deviation / scale for deviation, scale in zip(total.noise, scales, strict=True)]
    return Total([np.asarray(slots) / scale for slots, scale in pairs], total.cohort, noise)


def _padding(block: Block) -> int:
    return -block.bits % 8
