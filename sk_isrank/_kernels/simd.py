"""A short vector of floats for kernels, which LLVM maps onto the host's SIMD registers.

The auto-vectoriser does poorly on loops of a few dozen elements whose length is known only at
run time, and it needs ``fastmath``, which leaves the order of a sum to the compiler. Explicit
vectors are fast for any ``factors`` with one compilation, and every sum has one order.

Vectors support ``+ - * /``, also with a scalar on either side. Offsets count elements from the
start of a C-contiguous array of any rank, and are never checked.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from .compiler import WIDE_LANES
from .machine import Call, instruction

LANES = 16
# Four vectors of bytes fill a cache line, and their sums do not wait for each other.
BYTE_LANES = 64
_INT32 = ir.IntType(32)
_INTEGERS = ir.VectorType(_INT32, LANES)


class Vector(types.Type):
    """The Numba type of ``lanes`` floats."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(name=f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _shuffle(call: Call, left: ir.Value, right: ir.Value, lanes: Sequence[int]) -> ir.Value:
    return call.builder.shuffle_vector(left, right, ir.VectorType(_INT32, len(lanes))(list(lanes)))


def _repeat(call: Call, scalar: ir.Value, lanes: int) -> ir.Value:
    empty = ir.VectorType(scalar.type, 1)(ir.Undefined)
    single = call.builder.insert_element(empty, scalar, _INT32(0))
    return _shuffle(call, single, single, [0] * lanes)


def _first_vector(*kinds: types.Type) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _operands(call: Call) -> list[ir.Value]:
    """Return the arguments as vectors, with each scalar repeated across the lanes."""
    vector = _first_vector(*call.signature.args)
    return [
        call.values[n]
        if isinstance(kind, Vector)
        else _repeat(call, call.argument(n, vector.dtype), vector.lanes)
        for n, kind in enumerate(call.signature.args)
    ]


def _result(call: Call) -> ir.VectorType:
    return call.context.get_value_type(call.signature.return_type)


def _vector_function(call: Call, name: str, *values: ir.Value) -> ir.Value:
    vector = call.signature.return_type
    full_name = name.format(f"v{vector.lanes}f{vector.dtype.bitwidth}")
    return call.invoke(full_name, _result(call), *values)


def _address(call: Call, vector: ir.VectorType) -> ir.Value:
    return call.builder.bitcast(call.element(), vector.as_pointer())


def _define_operator(function: Callable[..., Any], name: str) -> None:
    type_callable(function)(lambda context: lambda left, right: _first_vector(left, right))
    for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *kinds)(lambda *use: getattr(use[1], name)(*_operands(Call(*use))))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _define_sources(lanes: int) -> tuple[Any, Any]:
    @instruction(lambda array, offset: Vector(array.dtype, lanes))
    def load(call: Call) -> ir.Value:
        return call.builder.load(_address(call, _result(call)), align=1)

    @instruction(lambda like: Vector(like.dtype, lanes))
    def zeros(call: Call) -> ir.Value:
        return _result(call)(None)

    return load, zeros


load, zeros = _define_sources(LANES)
load_wide, zeros_wide = _define_sources(WIDE_LANES)

load_widest, zeros_widest = _define_sources(BYTE_LANES)


@instruction(lambda array, offset, like: Vector(like.dtype, BYTE_LANES))
def load_bytes(call: Call) -> ir.Value:
    """Load int8 elements as floats of the type of the array ``like``."""
    address = _address(call, ir.VectorType(ir.IntType(8), BYTE_LANES))
    return call.builder.sitofp(call.builder.load(address, align=1), _result(call))


@instruction(lambda array, offset, count: Vector(array.dtype, LANES))
def load_first(call: Call) -> ir.Value:
    """Load ``count`` elements and zeros after them, reading no memory past them."""
    vector = _result(call)
    limit = _repeat(call, call.argument(2, types.int32), LANES)
    mask = call.builder.icmp_signed("<", _INTEGERS(list(range(LANES))), limit)
    pointer = _address(call, vector)
    return _vector_function(call, "masked.load.{}.p0", pointer, _INT32(1), mask, vector(None))


@instruction(lambda array, offset, vector: types.void)
def store(call: Call) -> None:
    """Write a vector into an array."""
    call.builder.store(call.values[2], _address(call, call.values[2].type), align=1)


@instruction(lambda left, right, addend: _first_vector(left, right, addend))
def fma(call: Call) -> ir.Value:
    """Return ``left * right + addend``, fused where the host can. Any two may be scalars."""
    return _vector_function(call, "fmuladd.{}", *_operands(call))


@instruction(lambda vector: vector)
def floor(call: Call) -> ir.Value:
    return _vector_function(call, "floor.{}", *call.values)


@instruction(lambda vector: vector)
def sqrt(call: Call) -> ir.Value:
    return _vector_function(call, "sqrt.{}", *call.values)


def _choose(call: Call, comparison: str, left: ir.Value, right: ir.Value) -> ir.Value:
    return call.builder.select(call.builder.fcmp_ordered(comparison, left, right), left, right)


# Both give the right-hand value where either is NaN.
maximum = instruction(lambda left, right: left)(lambda call: _choose(call, ">", *_operands(call)))
minimum = instruction(lambda left, right: left)(lambda call: _choose(call, "<", *_operands(call)))


@instruction(lambda left, right: types.int64)
def lanes_at_least(call: Call) -> ir.Value:
    """Return an integer whose bit ``n`` says whether ``left >= right`` in lane ``n``."""
    builder = call.builder
    mask = call.builder.fcmp_ordered(">=", *_operands(call))
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64))


def _define_reduction(combine: Callable[[Call, ir.Value, ir.Value], ir.Value]) -> Any:
    @instruction(lambda vector: vector.dtype)
    def reduce(call: Call) -> ir.Value:
        (value,) = call.values
        while (half := value.type.count // 2) > 0:
            low, high = (_shuffle(call, value, value, range(n, n + half)) for n in (0, half))
            value = combine(call, low, high)
        return call.builder.extract_element(value, _INT32(0))

    return reduce


def _add(call: Call, left: ir.Value, right: ir.Value) -> ir.Value:
    return call.builder.fadd(left, right)


def _larger(call: Call, left: ir.Value, right: ir.Value) -> ir.Value:
    return _choose(call, ">", left, right)


total, largest = _define_reduction(_add), _define_reduction(_larger)


@instruction(lambda array, offset: Vector(array.dtype, LANES))
def totals(call: Call) -> ir.Value:
    """Return the totals of ``LANES`` consecutive vectors, in a third of the instructions."""
    builder = call.builder
    pointer = _address(call, _result(call))
    vectors = [builder.load(builder.gep(pointer, [_INT32(n)]), align=1) for n in range(LANES)]
    even, odd = range(0, 2 * LANES, 2), range(1, 2 * LANES, 2)
    while len(vectors) > 1:
        vectors = [
            builder.fadd(_shuffle(call, a, b, even), _shuffle(call, a, b, odd))
            for a, b in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors[0]


def _define_scan(combine: Callable[[Call, ir.Value, ir.Value], ir.Value]) -> Any:
    @instruction(lambda vector: vector)
    def scan(call: Call) -> ir.Value:
        (value,) = call.values
        for shift in (1, 2, 4, 8):
            lanes = [LANES] * shift + list(range(LANES - shift))
            value = combine(call, value, _shuffle(call, value, value.type(None), lanes))
        return value

    return scan


# Cumulative along the lanes, from zero.
running_total, running_largest = _define_scan(_add), _define_scan(_larger)


@instruction(lambda array, offset, vector: types.void)
def store_whole(call: Call) -> None:
    """Write float32 lanes from 0 to ``2 ** 31`` into a uint32 array, each rounded down."""
    whole = call.builder.fptosi(call.values[2], _INTEGERS)
    call.builder.store(whole, _address(call, _INTEGERS), align=1)


@instruction(lambda exponent: exponent)
def power_of_two(call: Call) -> ir.Value:
    """Return ``2 ** exponent`` for float32 whole numbers from -126 to 127."""
    builder = call.builder
    biased = builder.add(builder.fptosi(call.values[0], _INTEGERS), _INTEGERS([127] * LANES))
    return builder.bitcast(builder.shl(biased, _INTEGERS([23] * LANES)), _result(call))


@instruction(lambda vector: vector)
def binary_exponent(call: Call) -> ir.Value:
    """Return ``floor(log2(vector))`` for positive, normal float32 numbers."""
    builder = call.builder
    biased = builder.lshr(builder.bitcast(call.values[0], _INTEGERS), _INTEGERS([23] * LANES))
    return builder.sitofp(builder.sub(biased, _INTEGERS([127] * LANES)), _result(call))


@instruction(lambda vector: vector)
def fraction(call: Call) -> ir.Value:
    """Return ``vector / 2 ** binary_exponent(vector)``, which is from 1 to 2."""
    builder = call.builder
    bits = builder.and_(builder.bitcast(call.values[0], _INTEGERS), _INTEGERS([2**23 - 1] * LANES))
    return builder.bitcast(builder.or_(bits, _INTEGERS([127 << 23] * LANES)), _result(call))
