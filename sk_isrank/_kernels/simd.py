"""A short vector of floats for kernels, which LLVM maps onto the host's SIMD registers.

The auto-vectoriser does poorly on loops of a few dozen elements whose length is known only at
run time, and it needs ``fastmath``, which leaves the order of a sum to the compiler. Explicit
vectors are fast for any ``factors`` with one compilation, and every sum has one order.

Vectors support ``+ - * /``, also with a scalar on either side. Offsets count elements from the
start of a C-contiguous array of any rank, and are never checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
# Ranking keeps six vectors of this many lanes in registers: twelve registers on either host.
WIDE_LANES = 32 if "+avx512f" in binding.get_host_cpu_features().flatten() else 16

_INT32 = ir.IntType(32)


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


def _shuffle(builder: Any, value: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(value, value, ir.VectorType(_INT32, len(lanes))(lanes))


def _repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, _INT32(0))
    return _shuffle(builder, single, [0] * lanes)


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Return the arguments as vectors, with each scalar repeated across the lanes."""
    vector = _first_vector(*signature.args)
    return [
        value
        if isinstance(kind, Vector)
        else _repeat(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)
        for value, kind in zip(values, signature.args, strict=True)
    ]


def _first_vector(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _call(builder: Any, name: str, *values: Any) -> Any:
    vector = values[0].type
    bits = 32 if vector.element == ir.FloatType() else 64
    declaration = ir.FunctionType(vector, [vector] * len(values))
    name = f"llvm.{name}.v{vector.count}f{bits}"
    return builder.call(cgutils.get_or_insert_function(builder.module, declaration, name), values)


def _address(context: Any, builder: Any, signature: Any, values: Any, vector: Vector) -> Any:
    """Return a vector pointer for a call whose first arguments are an array and an offset."""
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    offset = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), context.get_value_type(vector).as_pointer())


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    type_callable(function)(lambda context: lambda left, right: _first_vector(left, right))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*_operands(context, builder, signature, values))

    for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *kinds)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _define_load(lanes: int) -> Any:
    @intrinsic
    def load(typing: Any, array: Any, offset: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pointer = _address(context, builder, signature, values, signature.return_type)
            return builder.load(pointer, align=1)

        return Vector(array.dtype, lanes)(array, offset), generate

    return load


def _define_zeros(lanes: int) -> Any:
    @intrinsic
    def zeros(typing: Any, like: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return context.get_value_type(signature.return_type)(None)

        return Vector(like.dtype, lanes)(like), generate

    return zeros


load, load_wide = _define_load(LANES), _define_load(WIDE_LANES)
zeros, zeros_wide = _define_zeros(LANES), _define_zeros(WIDE_LANES)


@intrinsic
def load_first(typing: Any, array: Any, offset: Any, count: Any) -> Any:
    """Load ``count`` elements and zeros after them, reading no memory past them."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        limit = _repeat(builder, context.cast(builder, values[2], count, types.int32), LANES)
        mask = builder.icmp_signed("<", limit.type(list(range(LANES))), limit)
        pointer = _address(context, builder, signature, values, signature.return_type)
        arguments = [pointer, _INT32(1), mask, vector(None)]
        function = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(vector, [argument.type for argument in arguments]),
            f"llvm.masked.load.v{LANES}f{array.dtype.bitwidth}.p0",
        )
        return builder.call(function, arguments)

    return Vector(array.dtype, LANES)(array, offset, count), generate


@intrinsic
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write a vector into an array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values, vector), align=1)

    return types.void(array, offset, vector), generate


@intrinsic
def fma(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return ``left * right + addend``, fused where the host can. Any two may be scalars."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, "fmuladd", *_operands(context, builder, signature, values))

    return _first_vector(left, right, addend)(left, right, addend), generate


@intrinsic
def floor(typing: Any, vector: Any) -> Any:
    """Round each lane down."""
    return vector(vector), lambda context, builder, _, values: _call(builder, "floor", *values)


def _choose(builder: Any, comparison: str, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, left, right), left, right)


def _define_choice(comparison: str) -> Any:
    @intrinsic
    def choose(typing: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _choose(builder, comparison, *_operands(context, builder, signature, values))

        return left(left, right), generate

    return choose


# Both give the right-hand value where either is NaN.
maximum, minimum = _define_choice(">"), _define_choice("<")


@intrinsic
def lanes_at_least(typing: Any, left: Any, right: Any) -> Any:
    """Return an integer whose bit ``n`` says whether ``left >= right`` in lane ``n``."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        mask = builder.fcmp_ordered(">=", *_operands(context, builder, signature, values))
        return builder.zext(builder.bitcast(mask, ir.IntType(left.lanes)), ir.IntType(64))

    return types.int64(left, right), generate


def _define_reduction(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce(typing: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = values[0]
            while (half := value.type.count // 2) > 0:
                low = _shuffle(builder, value, list(range(half)))
                high = _shuffle(builder, value, list(range(half, 2 * half)))
                value = combine(builder, low, high)
            return builder.extract_element(value, _INT32(0))

        return vector.dtype(vector), generate

    return reduce


total = _define_reduction(lambda builder, low, high: builder.fadd(low, high))
largest = _define_reduction(lambda builder, low, high: _choose(builder, ">", low, high))


@intrinsic
def totals(typing: Any, array: Any, offset: Any) -> Any:
    """Return the totals of ``LANES`` consecutive vectors, in a third of the instructions."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _address(context, builder, signature, values, signature.return_type)
        vectors = [builder.load(builder.gep(pointer, [_INT32(n)]), align=1) for n in range(LANES)]
        even, odd = (ir.VectorType(_INT32, LANES)(list(range(n, 2 * LANES, 2))) for n in (0, 1))
        while len(vectors) > 1:
            vectors = [
                builder.fadd(builder.shuffle_vector(a, b, even), builder.shuffle_vector(a, b, odd))
                for a, b in zip(vectors[::2], vectors[1::2], strict=True)
            ]
        return vectors[0]

    return Vector(array.dtype, LANES)(array, offset), generate


@intrinsic
def running_total(typing: Any, vector: Any) -> Any:
    """Return the cumulative sum along the lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = values[0]
        for shift in (1, 2, 4, 8):
            lanes = ir.VectorType(_INT32, LANES)([LANES] * shift + list(range(LANES - shift)))
            value = builder.fadd(value, builder.shuffle_vector(value, value.type(None), lanes))
        return value

    return vector(vector), generate


@intrinsic
def power_of_two(typing: Any, exponent: Any) -> Any:
    """Return ``2 ** exponent`` for float32 whole numbers from -126 to 127."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integers = ir.VectorType(_INT32, LANES)
        biased = builder.add(builder.fptosi(values[0], integers), integers([127] * LANES))
        return builder.bitcast(builder.shl(biased, integers([23] * LANES)), values[0].type)

    return exponent(exponent), generate


@intrinsic
def binary_exponent(typing: Any, vector: Any) -> Any:
    """Return ``floor(log2(vector))`` for positive, normal float32 numbers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integers = ir.VectorType(_INT32, LANES)
        biased = builder.lshr(builder.bitcast(values[0], integers), integers([23] * LANES))
        return builder.sitofp(builder.sub(biased, integers([127] * LANES)), values[0].type)

    return vector(vector), generate
