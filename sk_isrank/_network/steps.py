"""Histories as steps, each from one basket to the next, and blocks of them to train on."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .._history.timelines import Sequences
from .._kernels.network import Baskets
from .._sparse import offsets, runs
from .layers import RATES, REACH

# The steps of a block share their negatives, and a thread works on one block at a time.
BLOCK = 256
_STEPS_PER_SHUFFLE = 2**20


def rates_of(steps: np.ndarray) -> np.ndarray:
    """Return the running means' rates. They start anew wherever a step does not follow the last."""
    places = np.arange(len(steps))
    is_first = np.append(True, steps[1:] != steps[:-1] + 1)
    return RATES[np.minimum(places - np.maximum.accumulate(places * is_first), REACH - 1)]


@dataclass(frozen=True, eq=False)
class Steps:
    """Each user's baskets, oldest first. A step is numbered as the basket that it leaves."""

    baskets: Baskets
    weights: np.ndarray  # (baskets,) of each of a basket's items, as a target
    firsts: np.ndarray  # (users with a step,) their first step
    lengths: np.ndarray  # (users with a step,) their numbers of steps

    @classmethod
    def of(
        cls, sequences: Sequences, user_weights: np.ndarray | None, most: ArrayLike = 2**62
    ) -> "Steps":
        """Return the steps of some histories, or at most some number of each one's latest."""
        contents, counts = sequences.contents, sequences.n_baskets[::-1]
        starts = contents.nnz - contents.indptr[::-1]
        # The items of a large basket say less each.
        weights = np.diff(starts).astype(np.float32) ** -0.5
        if user_weights is not None:
            weights *= np.repeat(user_weights[::-1].astype(np.float32), counts)
        lengths = np.minimum(sequences.n_baskets - 1, most)[::-1]
        baskets = Baskets(starts, contents.indices[::-1])
        firsts = np.cumsum(counts) - 1 - lengths
        return cls(baskets, weights, firsts[lengths > 0], lengths[lengths > 0])

    def __len__(self) -> int:
        return int(self.lengths.sum())

    def take(self, baskets: np.ndarray) -> Baskets:
        """Return some of the baskets."""
        starts = self.baskets.starts[baskets]
        sizes = self.baskets.starts[baskets + 1] - starts
        return Baskets(offsets(sizes), self.baskets.items[runs(starts, sizes)])

    def blocks(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield blocks in a random order, pass after pass. A history is cut where a block ends."""
        while True:
            users = rng.permutation(len(self.lengths))
            shuffles = np.cumsum(self.lengths[users]) // _STEPS_PER_SHUFFLE
            for some in np.split(users, 1 + np.flatnonzero(np.diff(shuffles))):
                steps = runs(self.firsts[some], self.lengths[some])
                blocks = np.array_split(steps, -(-len(steps) // BLOCK))
                yield from (blocks[place] for place in rng.permutation(len(blocks)))
