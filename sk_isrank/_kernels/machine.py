"""Processor instructions that Numba does not offer: prefetches and atomics."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _element(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(data, [context.cast(builder, values[1], signature.args[1], types.intp)])


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Start to fetch the cache line of an element. Any offset is safe."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = builder.bitcast(_element(context, builder, signature, values), cgutils.voidptr_t)
        read, every_level, data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
        declaration = ir.FunctionType(ir.VoidType(), [pointer.type] + [cgutils.int32_t] * 3)
        function = cgutils.get_or_insert_function(builder.module, declaration, "llvm.prefetch.p0")
        builder.call(function, [pointer, read, every_level, data])

    return types.void(array, offset), generate


@intrinsic
def atomic_read(typing: Any, counters: Any, offset: Any) -> Any:
    """Read an int64, and see all that was written before its last increment."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_element(context, builder, signature, values), "acquire", 8)

    return types.int64(counters, offset), generate


@intrinsic
def atomic_increment(typing: Any, counters: Any, offset: Any) -> Any:
    """Add one to an int64, and publish all that this thread has written."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _element(context, builder, signature, values)
        builder.atomic_rmw("add", pointer, ir.IntType(64)(1), "acq_rel")

    return types.void(counters, offset), generate


@intrinsic
def atomic_claim(typing: Any, counters: Any, offset: Any, expected: Any) -> Any:
    """Add one to an int64 if it still equals ``expected``, and return whether it did."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _element(context, builder, signature, values)
        following = builder.add(values[2], ir.IntType(64)(1))
        outcome = builder.cmpxchg(pointer, values[2], following, "acq_rel", "acquire")
        return builder.extract_value(outcome, 1)

    return types.boolean(counters, offset, types.int64), generate


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """Return the position of the lowest set bit of a non-zero integer."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), generate
