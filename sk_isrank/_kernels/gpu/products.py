"""Matrix products with the CPU's bits, and a step of k-means that rests on them."""

import numpy as np
import torch
import triton
import triton.language as tl

from .card import download, pad_columns, upload

_ROWS, _COLUMNS, _WARPS, _STAGES = 128, 64, 4, 3
_SCORES_PER_BLOCK = 2**28
_MEAN_UNIT = 2.0**40


@triton.jit(do_not_specialize=["n_rows"])
def _multiply(
    left: tl.tensor,
    right: tl.tensor,
    rows: tl.tensor,
    left_last: tl.tensor,
    right_last: tl.tensor,
    out: tl.tensor,
    n_rows: int,
    n_columns: int,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    n_across = tl.cdiv(n_columns, COLUMNS)
    down = (tl.program_id(0) // n_across).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    across = (tl.program_id(0) % n_across).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)
    ours = tl.load(rows + down, down < n_rows, 0).to(tl.int64)
    is_across = (across < n_columns)[None, :]
    sums = tl.zeros([ROWS, COLUMNS], out.dtype.element_ty)
    for start in range(0, WIDTH, 16):
        inner = start + tl.arange(0, 16)
        first = tl.load(left + ours[:, None] * WIDTH + inner[None, :])
        second = tl.load(right + inner[:, None].to(tl.int64) * n_columns + across, is_across, 0.0)
        sums = tl.dot(first, second, sums, input_precision="ieee", out_dtype=sums.dtype)

    if left_last is not None:
        # As a plain sum, the compiler might move this term to the start.
        last = tl.load(right_last + across[None, :], is_across)
        sums = tl.fma(tl.load(left_last + ours)[:, None], last, sums)
    sums = tl.where(sums == sums, sums, float("-inf"))  # NaN ranks last.
    tl.store(out + down[:, None] * n_columns + across, sums, (down < n_rows)[:, None] & is_across)


def multiply(
    left: torch.Tensor,
    right: torch.Tensor,
    rows: torch.Tensor,
    lasts: tuple[torch.Tensor, torch.Tensor] | tuple[None, None] = (None, None),
) -> torch.Tensor:
    """Return ``left[rows] @ right``, plus the product of one more column and row, if given.

    The inner size is a multiple of 16. Each sum runs in order, so that it has the same bits in any
    batch, and on the CPU.
    """
    out = left.new_empty(len(rows), right.shape[1])
    columns = min(triton.next_power_of_2(max(right.shape[1], 16)), _COLUMNS)
    grid = (triton.cdiv(len(rows), _ROWS) * triton.cdiv(right.shape[1], columns),)
    sizes = *out.shape, left.shape[1], _ROWS, columns
    _multiply[grid](
        left,
        right,
        rows,
        *lasts,
        out,
        *sizes,
        num_warps=_WARPS,
        num_stages=_STAGES,
        enable_fp_fusion=True,
    )
    return out


def row_blocks(n_rows: int, n_columns: int, card: torch.device) -> tuple[torch.Tensor, ...]:
    """Return the rows in blocks whose scores take a bounded amount of memory."""
    rows = torch.arange(n_rows, dtype=torch.int32, device=card)
    return rows.split(max(_SCORES_PER_BLOCK // n_columns // 16, 1) * 16)


def move_clusters(
    points: torch.Tensor, weights: np.ndarray, anchors: np.ndarray, centres: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each padded point's nearest anchor, and the clusters' means or else old centres."""
    card = points.device
    right = pad_columns(upload(anchors, card)).T.contiguous()
    lasts = points.new_ones(len(points)), -0.5 * right.square().sum(0)
    blocks = row_blocks(len(points), len(anchors), card)
    nearest = torch.cat([multiply(points, right, rows, lasts).argmax(1) for rows in blocks])
    labels = download(nearest.int())
    masses = np.bincount(labels, weights, len(centres))
    shares = upload(_MEAN_UNIT * weights / masses[labels], card, np.float32)
    sums = nearest.new_zeros(len(centres), points.shape[1])
    sums.index_add_(0, nearest, (points * shares[:, None]).long())  # Integers add in any order.
    means = download(sums)[:, : centres.shape[1]] / _MEAN_UNIT
    return labels, np.where(masses[:, None] > 0, means, centres).astype(np.float32)
