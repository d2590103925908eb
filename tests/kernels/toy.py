"""A random model, in the form that the kernels take and the form that the twins take."""

import numpy as np
from scipy.sparse import csr_matrix

from sk_isrank._kernels.arrays import as_interactions, pad_rows, read_only
from sk_isrank._kernels.group import evaluate_group, group_space
from sk_isrank._pris.factors import Loss
from sk_isrank.samplers import TrainingState
from sk_isrank.samplers._base import tables_for
from sk_isrank.samplers._names import make_sampler

from . import twins


class Toy:
    def __init__(
        self, sampler="cluster_popularity", factors=6, shape=(30, 150), owned=None, **loss
    ):
        rng = np.random.default_rng(0)
        if owned is None:
            owned = rng.random(shape) < np.geomspace(0.7, 0.01, shape[1])
            owned[:, 0] = True
        self.owned, (n_users, n_items) = owned, owned.shape
        self.loss = Loss(**{"n_negatives": 11, "temperature": 0.7, **loss})
        self.users = rng.normal(0, 0.7 / factors**0.25, (n_users, factors)).astype(np.float32)
        self.vectors = rng.normal(0, 0.7 / factors**0.25, (n_items, factors)).astype(np.float32)
        self.bias = rng.normal(0, 0.3, n_items).astype(np.float32)
        self.values = owned * (rng.uniform(0.5, 2, owned.shape) if self.loss.use_values else 1.0)
        matrix = csr_matrix(self.values, dtype=np.float32)
        self.data = as_interactions(matrix, matrix.data if self.loss.use_values else ())
        self.proposal = make_sampler(sampler).propose(
            TrainingState(
                interactions=matrix,
                item_counts=owned.sum(axis=0),
                user_vectors=read_only(self.users),
                item_vectors=read_only(self.vectors),
                item_bias=read_only(self.bias),
                temperature=self.loss.temperature,
                epoch=0,
                rng=rng,
                num_threads=1,
            )
        )
        self.tables = tables_for(self.proposal, n_items, factors, self.loss.temperature)

    @property
    def objective(self):
        return self.loss.objective(pad_rows(self.vectors), self.bias.copy(), self.tables)

    def evaluate(self, row, user, key, part=0, n_parts=1):
        """Run the kernel on one group; return its positives, its draws and its working memory."""
        objective = self.objective
        space, padded = group_space(objective, int(self.owned[row].sum())), pad_rows(user[None])[0]
        first, stop, _ = evaluate_group(
            objective, self.data, row, part, n_parts, padded, np.uint64(key), space
        )
        return space.items[:first].astype(int), space.items[first:stop].astype(int), space

    def scores(self, user, items):
        return self.vectors[items].astype(float) @ user + self.bias[items]

    def proposed(self, user):
        return self.proposal.probabilities([user], self.loss.temperature)[0]

    def twin(self, row, user, positives, negatives, drawn_by=None):
        """Return the importance weights, the loss, the slopes and the user's gradient."""
        items, own = np.append(positives, negatives), self.values[row, positives]
        weights = np.full(len(negatives), 1 / len(negatives))
        if self.loss.importance_weighting:
            log_proposal, scores = (
                np.log(self.proposed(user if drawn_by is None else drawn_by)[negatives]),
                self.scores(user, negatives),
            )
            weights = twins.importance_weights(scores, log_proposal, self.loss.temperature)
        arguments = (self.scores(user, items), own, weights)
        slopes = twins.slopes(*arguments)
        return weights, twins.loss(*arguments), slopes, slopes @ self.vectors[items]
