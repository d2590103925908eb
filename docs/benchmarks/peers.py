"""The other libraries' models, behind one interface, and the grids they are tuned on."""

import numpy as np
from implicit.als import AlternatingLeastSquares
from implicit.bpr import BayesianPersonalizedRanking
from linear import fit_ease, fit_rp3beta
from scipy.sparse import csr_matrix
from sklearn.model_selection import ParameterGrid

FACTORS = 64
THREADS = 2

GRIDS = {
    "als": ParameterGrid(
        {"alpha": [1, 3, 10, 30, 100], "regularization": [1, 10, 30, 100, 300], "iterations": [15]}
    ),
    "bpr": ParameterGrid(
        {"learning_rate": [0.01, 0.05], "regularization": [1e-3, 3e-3, 1e-2], "iterations": [100]}
    ),
    "warp": ParameterGrid(
        {"max_sampled": [10, 100], "alpha": [0.0, 1e-5, 1e-4], "iterations": [30]}
    ),
    "ease": ParameterGrid({"regularization": [100]}),
    "rp3beta": ParameterGrid({"alpha": [0.7], "beta": [0.3], "neighbors": [300]}),
    "popularity": ParameterGrid({}),
}
# The values that a search may go on to, from the best of its grid.
LADDERS = {
    "als": {
        "alpha": [0.3, 1, 3, 10, 30, 100, 300, 1000, 3000],
        "regularization": [0, 0.1, 1, 10, 30, 100, 300, 1000],
        "iterations": [2, 4, 8, 15, 30, 60],
    },
    "bpr": {
        "learning_rate": [0.001, 0.003, 0.01, 0.05, 0.1, 0.2],
        "regularization": [0, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1],
        "iterations": [10, 30, 100, 300],
    },
    "warp": {
        "max_sampled": [1, 3, 10, 100, 300, 1000, 3000],
        "alpha": [0.0, 1e-5, 1e-4, 3e-4, 1e-3, 3e-3],
        "iterations": [4, 8, 15, 30, 60, 120, 240],
    },
    "ease": {"regularization": [3, 6, 12, 25, 50, 100, 200, 400, 800, 1600, 3200]},
    "rp3beta": {
        "alpha": [0.0, 0.15, 0.3, 0.5, 0.7, 1.0, 1.3],
        "beta": [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8],
        "neighbors": [10, 30, 100, 300, 1000, 3000, 10_000],
    },
}
ITEM_TO_ITEM = ("ease", "rp3beta")


def _serve(user_factors: np.ndarray, item_factors: np.ndarray) -> BayesianPersonalizedRanking:
    model = BayesianPersonalizedRanking(use_gpu=False, num_threads=THREADS)
    model.user_factors = user_factors.astype(np.float32)
    model.item_factors = item_factors.astype(np.float32)
    return model


def _fit_warp(
    train: csr_matrix, seed: int, max_sampled: int, alpha: float, iterations: int
) -> BayesianPersonalizedRanking:
    from lightfm import LightFM

    model = LightFM(
        no_components=FACTORS,
        loss="warp",
        max_sampled=max_sampled,
        item_alpha=alpha,
        user_alpha=alpha,
        random_state=seed,
    ).fit(train, epochs=iterations, num_threads=THREADS)
    return _serve(
        np.column_stack([model.user_embeddings, np.ones(train.shape[0])]),
        np.column_stack([model.item_embeddings, model.item_biases]),
    )


def fit_peer(name: str, train: csr_matrix, seed: int = 0, **params: float) -> object:
    """Fit a peer, and return a model with implicit's ``recommend``."""
    if name == "popularity":
        return _serve(np.ones((train.shape[0], 1)), train.getnnz(axis=0)[:, None])
    if name in ITEM_TO_ITEM:
        return (fit_ease if name == "ease" else fit_rp3beta)(train, **params)
    if name == "warp":
        return _fit_warp(train, seed, **params)
    factory = {"als": AlternatingLeastSquares, "bpr": BayesianPersonalizedRanking}[name]
    settings = {"factors": FACTORS, "num_threads": THREADS, "use_gpu": False, **params}
    model = factory(random_state=seed, **settings)
    model.fit(train, show_progress=False)
    return model
