"""Small numeric pieces shared by the kernels: exp, log, random numbers and row operations."""

from typing import Any

import numpy as np

from . import simd
from .compiler import subroutine
from .simd import LANES

FOUR_VECTORS = 4 * LANES
_LN2 = float(np.log(2))


@subroutine
def exp(x: Any) -> Any:
    """Return ``exp`` of float32 lanes to about 1e-6, the argument clipped to [-40, 40].

    The clip keeps products of two results clear of overflow and of slow subnormal numbers.
    """
    x = simd.minimum(simd.maximum(x, -40.0), 40.0)
    whole = simd.floor(simd.fma(x, 1 / _LN2, 0.5))
    rest = simd.fma(whole, -_LN2, x)
    series = simd.fma(simd.fma(simd.fma(rest, 1 / 720, 1 / 120), rest, 1 / 24), rest, 1 / 6)
    series = simd.fma(simd.fma(simd.fma(series, rest, 1 / 2), rest, 1.0), rest, 1.0)
    return series * simd.power_of_two(whole)


@subroutine
def log(x: Any) -> Any:
    """Return ``ln`` of positive float32 lanes to about 1e-5, by Abramowitz and Stegun's 4.1.43."""
    whole = simd.binary_exponent(x)
    rest = simd.fraction(x) - 1.0
    series = simd.fma(simd.fma(rest, 0.03215845, -0.13606275), rest, 0.28947478)
    series = simd.fma(simd.fma(series, rest, -0.49190896), rest, 0.99949556)
    return simd.fma(whole, _LN2, series * rest)


@subroutine
def random_bits(key: Any, counter: Any) -> Any:
    """Return 64 random bits that depend only on the arguments (the SplitMix64 generator)."""
    bits = np.uint64(key) + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@subroutine
def random_unit(key: Any, counter: Any) -> float:
    """Return a random number in [0, 1) that depends only on the arguments."""
    return float(np.int64(random_bits(key, counter) >> np.uint64(11))) * 2.0**-53


@subroutine
def load_up_to(array: np.ndarray, offset: int, count: int) -> Any:
    """Load at most ``count`` elements, masked only if need be: some hosts lack masked loads."""
    return simd.load(array, offset) if count >= LANES else simd.load_first(array, offset, count)


@subroutine
def dot(left: np.ndarray, right: np.ndarray) -> Any:
    """Return the product of two vectors whose length is a multiple of ``LANES``."""
    products = simd.zeros(left)
    for offset in range(0, len(left), LANES):
        products = simd.fma(simd.load(left, offset), simd.load(right, offset), products)
    return simd.total(products)


@subroutine
def combine_rows(
    matrix: np.ndarray, width: int, rows: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """Set ``out`` to ``weights @ matrix[rows, :width]``, padded with zeros to ``LANES``."""
    stride, offset = matrix.shape[1], 0
    while offset + FOUR_VECTORS <= width:
        first = second = third = fourth = simd.zeros(out)
        for n in range(len(rows)):
            start, weight = rows[n] * stride + offset, weights[n]
            first = simd.fma(simd.load(matrix, start), weight, first)
            second = simd.fma(simd.load(matrix, start + LANES), weight, second)
            third = simd.fma(simd.load(matrix, start + 2 * LANES), weight, third)
            fourth = simd.fma(simd.load(matrix, start + 3 * LANES), weight, fourth)
        simd.store(out, offset, first)
        simd.store(out, offset + LANES, second)
        simd.store(out, offset + 2 * LANES, third)
        simd.store(out, offset + 3 * LANES, fourth)
        offset += FOUR_VECTORS
    while offset < width:
        first = simd.zeros(out)
        for n in range(len(rows)):
            part = load_up_to(matrix, rows[n] * stride + offset, width - offset)
            first = simd.fma(part, weights[n], first)
        simd.store(out, offset, first)
        offset += LANES


@subroutine
def contains(values: np.ndarray, wanted: int) -> bool:
    """Say whether a sorted array holds a value, by a binary search without branches."""
    if len(values) == 0:
        return False
    low, size = 0, len(values)
    while size > 1:
        half = size >> 1
        low += half * (values[np.uint64(low + half)] <= wanted)
        size -= half
    return bool(values[low] == wanted)
