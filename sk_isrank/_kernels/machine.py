"""Processor instructions that Numba does not offer: prefetches and atomics."""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

# Unrolling these modules' short loops doubles their compile time, and makes them no faster.
_NOT_UNROLLED = (
    ".arithmetic",
    ".draws",
    ".epoch",
    ".fold_in",
    ".group",
    ".network",
    ".network_batches",
    ".products",
)


class Call(NamedTuple):
    """One use of an instruction, as Numba hands it over for code generation."""

    context: Any
    builder: ir.IRBuilder
    signature: Any
    values: tuple[ir.Value, ...]

    def argument(self, position: int, kind: types.Type) -> ir.Value:
        """Return an argument, converted to a type."""
        given = self.signature.args[position]
        return self.context.cast(self.builder, self.values[position], given, kind)

    def element(self) -> ir.Value:
        """Return the address that the first two arguments, an array and an offset, stand for."""
        array = self.context.make_array(self.signature.args[0])
        data = array(self.context, self.builder, self.values[0]).data
        return self.builder.gep(data, [self.argument(1, types.intp)])

    def invoke(self, name: str, result: ir.Type, *values: ir.Value) -> ir.Value:
        """Call one of LLVM's intrinsic functions."""
        declaration = ir.FunctionType(result, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, declaration, f"llvm.{name}")
        return self.builder.call(function, values)


def instruction(result: Callable[..., types.Type]) -> Callable[[Callable[[Call], Any]], Any]:
    """Make a code generator callable in kernels. ``result`` names and types its arguments."""

    def define(generate: Callable[[Call], Any]) -> Any:
        def lower(*use: Any) -> Any:
            call = Call(*use)
            if call.context.fndesc.modname.endswith(_NOT_UNROLLED):
                call.builder.function.attributes.add("optsize")
            return generate(call)

        type_callable(generate)(lambda context: result)
        lower_builtin(generate, types.VarArg(types.Any))(lower)
        return generate

    return define


def _define_prefetch(to_write: bool, n_lines: int) -> Any:
    @instruction(lambda array, offset: types.void)
    def fetch(call: Call) -> None:
        purpose, every_level, data = (cgutils.int32_t(flag) for flag in (int(to_write), 3, 1))
        first = call.element()
        for line in range(n_lines):
            element = call.builder.gep(first, [cgutils.intp_t(16 * line)])
            pointer = call.builder.bitcast(element, cgutils.voidptr_t)
            call.invoke("prefetch.p0", ir.VoidType(), pointer, purpose, every_level, data)

    return fetch


# These start to fetch an element, or a block of 64 float32 elements. Any offset is safe.
prefetch, prefetch_block = _define_prefetch(False, 1), _define_prefetch(False, 4)
prefetch_to_write, prefetch_block_to_write = _define_prefetch(True, 1), _define_prefetch(True, 4)


@instruction(lambda counters, offset: types.int64)
def atomic_read(call: Call) -> ir.Value:
    """Read an int64, and see all that was written before its last increment."""
    return call.builder.load_atomic(call.element(), "acquire", 8)


@instruction(lambda counters, offset: types.void)
def atomic_increment(call: Call) -> None:
    """Add one to an int64, and publish all that this thread has written."""
    call.builder.atomic_rmw("add", call.element(), ir.IntType(64)(1), "acq_rel")


@instruction(lambda counters, offset, expected: types.boolean)
def atomic_claim(call: Call) -> ir.Value:
    """Add one to an int64 if it still equals ``expected``, and return whether it did."""
    builder, expected = call.builder, call.argument(2, types.int64)
    following = builder.add(expected, ir.IntType(64)(1))
    outcome = builder.cmpxchg(call.element(), expected, following, "acq_rel", "acquire")
    return builder.extract_value(outcome, 1)


@instruction(lambda bits: types.int64)
def lowest_bit(call: Call) -> ir.Value:
    return call.builder.cttz(call.argument(0, types.int64), cgutils.true_bit)
