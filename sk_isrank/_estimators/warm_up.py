"""Run every kernel once, on a tiny problem."""

import numpy as np
from scipy.sparse import csr_array

from .._data.kinds import INTEREST, TARGET, Kinds
from .._data.pairs import KindedPairs, Pairs, merge_kinds
from .._data.stored import to_json_array
from .._data.timelines import Sequences
from .._kernels.epoch import take_strides
from .._kernels.ranking import LONG_LIST
from .._pris.factors import FactorModel
from .._serving.score import SequenceEncoder
from .._terms.features import measure_cosines
from .._terms.links import Links
from .._terms.network_training import WIDTHS, Steps, first_weights, train_network
from .._terms.other_kinds import OtherKinds
from .._terms.repeats import Repeats
from .._terms.term import Own, Recency, Users
from .isrank import ISRank
from .matrix_model import model_of


def warm_up() -> None:
    """Compile every kernel, or load it from the cache, so that no later call waits for that.

    Call it in an image's build step, which fills the cache on disk, and when a server starts. See
    :doc:`/guide/daily`.
    """
    rng = np.random.default_rng(0)
    X, features = (csr_array(rng.random((30, 30)) < 0.3, dtype=np.float32) for _ in range(2))
    users = np.arange(X.shape[0])
    # Numba's code depends on which kernels came first, and is fastest in a default fit's order.
    ISRank(4, iterations=1, random_state=0).fit(X, show_progress=False)
    for dtype in (np.float32, np.float64):
        model = ISRank(4, sampler="learned_cluster", iterations=2, n_neighbors=5, dtype=dtype)
        model.set_params(random_state=0).fit(X, item_features=features, show_progress=False)
        model.recommend(0, X[:1])
        model.recommend(users, X)
        model.recommend(users, X, LONG_LIST)
        model.recommend(users, X, items=X)
        model.recommend(users, X, item_groups=[users % 5, users % 7], max_per_group=1)
        model.similar_items(0)
        model.explain(0, X[:1], 0)
    # Only a large catalogue, and a long log, get to these two.
    measure_cosines(features, users, features, 1)
    take_strides(users, 0, 1, users.copy())
    pairs = Pairs(X, rng.random(X.nnz), np.ones(X.nnz, np.int32))
    steps = Steps.of(Sequences.of(merge_kinds(pairs, np.ones(1, bool))[0]), None)
    start = np.eye(X.shape[1], WIDTHS[0]), first_weights(WIDTHS[0], rng)
    SequenceEncoder([], [Recency((1.0,))], model_of(model).factors.items).encode(pairs, 1)
    train_network(start, steps, model_of(model).factors, passes=1, rate=1, num_threads=1)
    _describe_own_items(pairs)


def _describe_own_items(pairs: Pairs) -> None:
    kinds = Kinds(to_json_array(["buy", "view"]), np.array([TARGET, INTEREST]))
    events = KindedPairs.of(pairs, kinds)
    rows, ones = np.arange(events.matrix.shape[0]), np.ones(events.matrix.shape[1])
    repeats = Repeats(ones, ones, 1.0, 1.0, None)
    other_kinds = OtherKinds(kinds, ones, Links(pairs.matrix), 1.0, None)
    for dtype in (np.float32, np.float64):
        vectors = np.ones((len(rows), 2), dtype)
        factors = FactorModel(vectors, vectors)
        for term in (repeats, other_kinds):
            own = next(part for part in term.parts(factors).values() if isinstance(part, Own))
            own.table(Users(factors, 1, vectors, rows, rows, events))
