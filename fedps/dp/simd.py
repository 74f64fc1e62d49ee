"""Vectors of floats that stay in the processor's registers, for functions that numba compiles.

numba vectorises a loop through memory, which is several times slower for a running sum. LLVM fits
these vectors to any processor, and rounds each lane as IEEE 754 does a single number.

Each function gets the types of its arguments, and returns a signature and a code generator.
numba's cache misses a change to this file, so touch `kernels.py` after one.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

# numba's annotations count the typing context as an argument, which callers do not pass.
intrinsic: Any = extending.intrinsic


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def _address(context: Any, builder: Any, matrix: Any, vector: Vector, values: Any) -> Any:
    array = context.make_array(matrix)(context, builder, values[0])
    first = cgutils.get_item_pointer(context, builder, matrix, array, values[1:3])
    return builder.bitcast(first, context.get_value_type(vector).as_pointer())


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    """`matrix[row, column : column + lanes]`, of a C-contiguous matrix and constant `lanes`."""
    if matrix.layout != "C" or not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(matrix.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, matrix, vector, values), align=1)

    return vector(matrix, types.intp, types.intp, lanes), generate


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """The reverse of `load`."""
    if matrix.layout != "C" or matrix.dtype != vector.dtype:
        return None

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[3], _address(context, builder, matrix, vector, values), align=1)

    return types.void(matrix, types.intp, types.intp, vector), generate


@intrinsic
def add_multiple(_: Any, total: Any, factor: Any, vector: Any) -> Any:
    """`total + factor * vector`."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        zeros = ir.Constant(ir.VectorType(ir.IntType(32), vector.lanes), None)
        first = builder.insert_element(values[2], values[1], ir.IntType(32)(0))
        factors = builder.shuffle_vector(first, first, zeros)
        return builder.fadd(values[0], builder.fmul(factors, values[2]))

    return vector(vector, vector.dtype, vector), generate


@intrinsic
def add_squares(_: Any, total: Any, vector: Any) -> Any:
    """`total + vector**2`, for a `total` of float64 and a `vector` of float32."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        wide = builder.fpext(values[1], values[0].type)
        return builder.fadd(values[0], builder.fmul(wide, wide))

    return total(total, vector), generate


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """The place of the lowest bit that is set, in a uint64 other than 0."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.uint64(types.uint64), generate
