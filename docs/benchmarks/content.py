"""The peers that can rank an item from its features, and the features that they are given."""

import re

import numpy as np
import pandas as pd
from peers import FACTORS, THREADS
from scipy import sparse
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.preprocessing import normalize

LIGHTFM_START = {"epochs": 10, "alpha": 0.0, "identity": 0.0, "max_sampled": 10, "norm": "l2"}
LIGHTFM_LADDERS = {
    "epochs": [1, 2, 5, 10, 20, 40, 80],
    "alpha": [0.0, 1e-6, 1e-5, 1e-4, 1e-3],
    "identity": [0.0, 0.3, 1.0, 3.0],
    "max_sampled": [3, 10, 30, 100, 300],
    "norm": ["l1", "l2", "max"],
}
_PROSE = ("description", "title")


def encode(catalogue: pd.DataFrame) -> csr_matrix:
    """Return TF-IDF rows as an expert would make them: words, tags, categories and deciles."""
    blocks = []
    for name, column in catalogue.drop(columns="item").items():
        if pd.api.types.is_numeric_dtype(column):
            column = pd.qcut(column, 10, labels=False, duplicates="drop")
        pattern = re.compile(r"\w+" if name in _PROSE else r"[^|]+")
        vectorizer = CountVectorizer(analyzer=pattern.findall, binary=True, min_df=2)
        blocks.append(vectorizer.fit_transform(column.astype(str).fillna("").str.lower()))
    return TfidfTransformer().fit_transform(sparse.hstack(blocks)).astype(np.float32)


def cosine_scores(train: csr_matrix, features: csr_matrix, users, items) -> np.ndarray:
    """Return the cosine of each item with the sum of each user's items."""
    return (normalize(train[users] @ features) @ features[items].T).toarray()


class LightFMPeer:
    """WARP on the features and, for items with events, on an identity feature of some weight."""

    def __init__(self, train, features, epochs, alpha, identity, max_sampled, norm) -> None:
        from lightfm import LightFM

        is_warm = train.getnnz(axis=0) > 0
        self.features = normalize(features, norm)
        if identity:
            own = sparse.diags(identity * is_warm)
            self.features = sparse.hstack([self.features, own], "csr", np.float32)
        self.model = LightFM(
            no_components=FACTORS,
            loss="warp",
            max_sampled=max_sampled,
            item_alpha=alpha,
            user_alpha=alpha,
            random_state=0,
        )
        # Left in, the cold items would be trained as everyone's negatives.
        warm = {"interactions": train[:, is_warm], "item_features": self.features[is_warm]}
        self.model.fit(**warm, epochs=epochs, num_threads=THREADS)

    def scores(self, users, items) -> np.ndarray:
        biases, vectors = self.model.get_item_representations(self.features[items])
        return self.model.user_embeddings[users] @ vectors.T + biases
