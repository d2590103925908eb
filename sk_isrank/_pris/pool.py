"""Train a small update on a pool of items, and leave the rest of a large catalogue alone.

The pool has the update's own items and a sample of the others, which serve as negatives. It draws
from the model's last proposal: asking the sampler for a new one would visit every item.
"""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._kernels.arrays import vectors_of
from .._kernels.sparse import grown, make_csr
from ..samplers._base import Proposal
from ..samplers._cluster import nearest_clusters
from ..samplers._saved import SavedProposal
from .factors import FactorModel
from .fit import run_epochs
from .settings import Settings, TrainingData
from .state import bury_untrained, longest
from .trainer import Trainer

_NEGATIVES_PER_INTERACTION, _FEWEST_NEGATIVES = 4, 8192
# Unless the catalogue is this many times the pool's size, all of it is trained.
_WORTHWHILE = 4
_MOST_UNUSED = 1 / 3


class Pool(NamedTuple):
    """Some items, and the proposal over all items that they were drawn by."""

    items: np.ndarray  # sorted
    chances: np.ndarray  # that each had of being in the pool
    proposal: Proposal


def choose_pool(data: TrainingData, start: FactorModel, rng: np.random.Generator) -> Pool | None:
    """Return a pool for the update, or None if it would save little."""
    size = max(_NEGATIVES_PER_INTERACTION * data.matrix.nnz, _FEWEST_NEGATIVES)
    n_items = data.matrix.shape[1]
    # Features may bring many items without users, on which the draws would be wasted.
    is_hollow = start.predicted_shares is not None and np.mean(data.item_counts == 0) > _MOST_UNUSED
    is_worthwhile = is_hollow or n_items >= _WORTHWHILE * size
    if not is_worthwhile or start.sampler is None or start.item_squares is None:
        return None
    last = start.sampler.proposal_
    weights = np.pad(last.item_weights, (0, n_items - len(last.item_weights)), mode="minimum")
    labels = None if last.labels is None else grown(last.labels, n_items)
    masses = weights * (data.item_counts > 0)
    chances = np.minimum(masses * (size / (masses.sum() or 1.0)), 1)
    if n_items < _WORTHWHILE * size:
        chances = np.sign(masses)
    chances[data.matrix.indices] = 1
    own_rng = np.random.default_rng([int(rng.integers(2**63)), int(data.item_counts.sum())])
    items = np.flatnonzero(own_rng.random(n_items) < chances)
    if len(items) == 0:
        return None
    return Pool(items, chances[items], Proposal(weights, labels, last.centres))


def train_on_pool(
    pool: Pool, data: TrainingData, settings: Settings, start: FactorModel, rng: np.random.Generator
) -> FactorModel:
    """Return the whole model, in which only the pool's items have moved."""
    assert start.sampler is not None and start.item_squares is not None
    (items, chances, proposal), matrix = pool, data.matrix
    factors = grown(start.items, matrix.shape[1]).astype(settings.dtype, copy=False)
    squares = grown(start.item_squares, matrix.shape[1])
    columns, shape = np.searchsorted(items, matrix.indices), (matrix.shape[0], len(items))
    part = TrainingData(
        make_csr(matrix.data, columns, matrix.indptr, shape),
        data.weights,
        data.item_counts[items],
        chances,
    )
    labels = None if proposal.labels is None else proposal.labels[items]
    fixed = SavedProposal(
        Proposal(proposal.item_weights[items] / chances, labels, proposal.centres)
    )
    first = replace(start, item_factors=factors[items], item_squares=squares[items])
    trainer = Trainer(part, replace(settings, sampler=fixed), first, rng)
    trained = run_epochs(trainer)

    factors[items], squares[items] = trained.items, trained.item_squares
    if proposal.labels is not None and proposal.centres is not None:
        own = np.unique(matrix.indices)
        points = vectors_of(factors[own])
        proposal.labels[own] = nearest_clusters(points, proposal.centres, settings.num_threads)
    if not data.item_counts[len(start.items) :].all():
        bury_untrained(factors, longest(trainer.users.vectors), data.item_counts)
    sampler = copy.copy(start.sampler)
    sampler.proposal_ = proposal
    return replace(
        trained,
        item_factors=factors,
        item_counts=data.item_counts,
        item_squares=squares,
        sampler=sampler,
    )
