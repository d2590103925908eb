"""The card: finding it, moving arrays to it, and how work is divided between its programs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
from numpy.typing import DTypeLike

from ..arrays import Interactions, padded

# A program takes this many users or groups. A card gains nothing from more than one, but Triton's
# interpreter does, so the tests raise it.
USERS_PER_PROGRAM = 1
# The values of one tensor that suit the registers of a warp, which is 32 threads.
_VALUES_PER_WARP, _MOST_WARPS = 512, 16


def find_card(device: str) -> torch.device:
    card = torch.device(device)
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (card.index or 0) >= count:
        raise RuntimeError(
            f'device="{device}" needs an NVIDIA GPU, but PyTorch {torch.__version__} finds {count}.'
            " Check the driver with nvidia-smi, and that PyTorch is a build for CUDA, or set "
            'device="cpu".'
        )
    torch.cuda.init()  # It fails in a process that was forked from one that had used the card.
    return card


@contextmanager
def on_card(device: str) -> Iterator[torch.device]:
    """Make a card the one that kernels are launched on, whatever the caller has set in PyTorch."""
    card = find_card(device)
    try:
        with (
            torch.cuda.device(-1 if card.index is None else card.index),
            torch.autocast(card.type, enabled=False),
        ):
            yield card
    except RuntimeError as error:
        # Only PyTorch's allocator has a class for it. The driver fails first on a very full card.
        if not (isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)):
            raise
        raise MemoryError(
            f'device="{device}" has too little free memory. Stop other programs that use it, lower '
            'factors, or set device="cpu" (in sk_isrank.bpr, use_gpu=False).'
        ) from error


def upload(array: Any, card: torch.device, dtype: DTypeLike | None = None) -> torch.Tensor:
    """Return a contiguous copy of an array on a card. A tensor is there already."""
    if isinstance(array, torch.Tensor):
        return array
    return torch.tensor(np.ascontiguousarray(array, dtype), device=card)


def download(tensor: torch.Tensor) -> np.ndarray:
    """Return a copy in memory that NumPy owns."""
    array = np.empty(tensor.shape, str(tensor.dtype).removeprefix("torch."))
    torch.from_numpy(array).copy_(tensor)
    return array


def pad_columns(matrix: torch.Tensor) -> torch.Tensor:
    """Return a matrix with columns of zeros, so that each row starts on a whole vector."""
    return torch.nn.functional.pad(
        matrix, (0, padded(matrix.shape[1]) - matrix.shape[1])
    ).contiguous()


class Histories(NamedTuple):
    """The fields of ``Interactions``."""

    indptr: torch.Tensor
    indices: torch.Tensor
    weights: torch.Tensor | None

    @classmethod
    def of(cls, data: Interactions, card: torch.device) -> "Histories":
        weights = upload(data.weights, card) if len(data.weights) else None
        return cls(upload(data.indptr, card), upload(data.indices, card), weights)


class Tile(NamedTuple):
    """The sizes of a program's tensors. A kernel is compiled for each of these that it meets."""

    users: int
    rows: int  # The items whose vectors are read at a time. Scoring takes four times as many.
    draws: int  # This and the width are powers of two.
    width: int
    stride: int  # The real width of a row, with its padding.
    warps: int

    @classmethod
    def of(cls, stride: int, n_draws: int = 1) -> "Tile":
        width, draws = map(triton.next_power_of_2, (stride, max(n_draws, 16)))
        longest = max(width, draws)
        warps = count_warps(4 * longest)
        rows = min(max(_VALUES_PER_WARP * warps // longest, 1), 8)
        return cls(USERS_PER_PROGRAM, rows, draws, width, stride, warps)

    def launch(self, kernel: Any, n_users: int, *arguments: Any) -> None:
        grid = (-(-n_users // self.users),)
        kernel[grid](n_users, *arguments, self, num_warps=self.warps, enable_fp_fusion=True)


def count_warps(n_values: int) -> int:
    return min(max(n_values // _VALUES_PER_WARP, 1), _MOST_WARPS)
