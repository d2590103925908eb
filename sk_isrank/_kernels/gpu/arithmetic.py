"""Small pieces that the kernels share. Tensors have a first axis for a program's users."""

import triton
import triton.language as tl

from .card import Histories


@triton.jit
def exp(x: tl.tensor) -> tl.tensor:
    """Return ``exp`` of an argument that is clipped as on the CPU."""
    return tl.exp(tl.minimum(tl.maximum(x, -40.0), 40.0))


@triton.jit
def random_bits(key: tl.tensor, counter: tl.tensor) -> tl.tensor:
    """Return the same 64 bits as the CPU's function of this name."""
    steps = tl.cast(tl.cast(counter + 1, tl.int64), tl.uint64)
    bits = key.to(tl.uint64) + steps * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


@triton.jit
def random_unit(key: tl.tensor, counter: tl.tensor) -> tl.tensor:
    return (random_bits(key, counter) >> 11).to(tl.float64) * 2.0**-53


@triton.jit
def own_slots(n_users: int, TILE: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Return the places of this program's users in a launch, and which of them are real."""
    slots = tl.program_id(0).to(tl.int64) * TILE.users + tl.arange(0, TILE.users)
    return slots, slots < n_users


@triton.jit
def find_history(data: Histories, rows: tl.tensor, is_on: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Return the first entry and the length of each row."""
    start = tl.load(data.indptr + rows, is_on, 0)
    return start, (tl.load(data.indptr + rows + 1, is_on, 0) - start).to(tl.int32)


@triton.jit
def cells_of(rows: tl.tensor, is_on: tl.tensor, TILE: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Return where some rows' values are, along a new last axis, and which of them are real."""
    columns = tl.arange(0, TILE.width)
    cells = tl.expand_dims(rows.to(tl.int64), -1) * TILE.stride + columns
    return cells, tl.expand_dims(is_on, -1) & (columns < TILE.stride)


@triton.jit
def load_rows(
    vectors: tl.tensor, rows: tl.tensor, is_on: tl.tensor, TILE: tl.constexpr
) -> tl.tensor:
    cells, is_real = cells_of(rows, is_on, TILE)
    return tl.load(vectors + cells, is_real, 0.0)


@triton.jit
def add_whole(sums: tl.tensor, values: tl.tensor, is_on: tl.tensor) -> None:
    """Add values as integers, whose sum does not depend on which program comes first."""
    tl.atomic_add(sums, tl.floor(values + 0.5).to(sums.dtype.element_ty), is_on, sem="relaxed")
