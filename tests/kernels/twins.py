"""What the kernels compute, in plain NumPy."""

import numpy as np
from scipy.special import expit, log_expit, softmax


def random_bits(key, counter):
    mask = 2**64 - 1
    bits = (key + (counter + 1) * 0x9E3779B97F4A7C15) & mask
    bits = ((bits ^ bits >> 30) * 0xBF58476D1CE4E5B9) & mask
    bits = ((bits ^ bits >> 27) * 0x94D049BB133111EB) & mask
    return bits ^ bits >> 31


def importance_weights(scores, log_proposal, temperature):
    return softmax(scores / temperature - log_proposal)


def loss(scores, own_weights, negative_weights):
    """``scores`` lists the positives, and then the negatives."""
    margins = scores[: len(own_weights), None] - scores[len(own_weights) :]
    return -own_weights @ log_expit(margins) @ negative_weights


def slopes(scores, own_weights, negative_weights):
    """The derivative of ``loss`` by each score."""
    margins = scores[: len(own_weights), None] - scores[len(own_weights) :]
    pulls = expit(-margins) * np.outer(own_weights, negative_weights)
    return np.append(-pulls.sum(axis=1), pulls.sum(axis=0))


def alias_probabilities(slots, n_items):
    """The chance of each item, for a uniform slot and a uniform 32-bit coin."""
    kept = slots[:, 0] / 2**32
    masses = np.bincount(slots[:, 1], kept, n_items) + np.bincount(slots[:, 2], 1 - kept, n_items)
    return masses / len(slots)


def thin(slopes, kept, phase):
    """Return which negatives survive systematic sampling, and their new slopes."""
    quantum = slopes.sum() / kept
    reached = np.floor(phase + np.cumsum(np.minimum(slopes / quantum, 1)))
    survivors = np.flatnonzero(np.diff(reached, prepend=0))
    return survivors, np.maximum(slopes[survivors], quantum)


def apply_group(state, row, user, items, group_slopes, own_weights, gradient, penalty, rate):
    """Take the Adagrad steps of one group, whose gradient was taken at the vector ``user``."""
    pushes = group_slopes[len(own_weights) :]
    pull = -group_slopes[: len(own_weights)].sum()
    shares = np.append(own_weights, 0.5 * own_weights.sum() * pushes / pull)
    for item, slope, share in zip(items, group_slopes, shares, strict=True):
        state.item_squares[item] += slope**2 * np.array([np.mean(user**2), 1])
        step, bias_step = rate / np.sqrt(state.item_squares[item])
        state.vectors[item] -= step * slope * user
        state.vectors[item] /= 1 + step * penalty * share
        state.bias[item] -= bias_step * slope
        state.bias[item] /= 1 + bias_step * penalty * share
    gradient = gradient + penalty * own_weights.sum() * user
    state.user_squares[row] += np.mean(gradient**2)
    state.users[row] -= rate * gradient / np.sqrt(state.user_squares[row])


def apply_batch(state, updates, penalty, rate):
    """Take one Adagrad step for each row, as a GPU does. ``updates`` are as for ``apply_group``."""
    n_items, factors = state.vectors.shape
    by_users, by_items = np.zeros(state.users.shape), np.zeros((n_items, factors + 1))
    shares = np.zeros((n_items, 1))
    for row, user, items, group_slopes, own_weights, gradient in updates:
        pulls, pushes = np.split(group_slopes, [len(own_weights)])
        np.add.at(
            shares[:, 0], items, [*own_weights, *(own_weights.sum() * pushes / -pulls.sum() / 2)]
        )
        np.add.at(by_items, items, np.outer(group_slopes, [*user, 1]))
        np.add.at(state.item_squares, items, np.outer(group_slopes**2, [np.mean(user**2), 1]))
        gradient = gradient + penalty * own_weights.sum() * user
        by_users[row] += gradient
        state.user_squares[row] += np.mean(gradient**2)
    steps = rate / np.sqrt(state.item_squares).repeat([factors, 1], axis=1)
    moved = (np.c_[state.vectors, state.bias] - steps * by_items) / (1 + steps * penalty * shares)
    state.vectors[:], state.bias[:] = moved[:, :-1], moved[:, -1]
    state.users -= rate * by_users / np.sqrt(state.user_squares)[:, None]


def fold_in(start, mean_gradient, penalty, n_steps, first_step, squares):
    user = start
    for step in range(n_steps):
        gradient = mean_gradient(user, step) + penalty * user
        squares += gradient @ gradient
        user = user - first_step * (1 - step / n_steps) * gradient / np.sqrt(squares)
    return user


def walk_step(dense, items):
    users = dense @ items / np.maximum(dense.sum(axis=1, keepdims=True), 1)
    return users, dense.T @ users


def top_n(scores, allowed, n):
    """Ties go to the lower id, and a short list is padded with -1."""
    ranked = np.argsort(np.where(allowed, -scores, np.inf), axis=1, kind="stable")
    ids = np.where(np.take_along_axis(allowed, ranked, axis=1), ranked, -1)
    return np.pad(ids, [(0, 0), (0, n)], constant_values=-1)[:, :n]


def capped_top_n(scores, allowed, n, groups, cap):
    """Going down the whole ranking, and skipping an item whose group is full, is optimal."""
    ranked = top_n(scores, allowed, scores.shape[1])
    is_alike = groups[ranked][:, :, None] == groups[ranked][:, None, :]
    fits = (ranked >= 0) & ((groups[ranked] < 0) | (np.tril(is_alike, -1).sum(axis=2) < cap))
    is_kept = np.zeros_like(allowed)
    is_kept[fits.nonzero()[0], ranked[fits]] = True
    return top_n(scores, is_kept, n)


def inverse_norms(vectors):
    trained = vectors[:, :-1].any(axis=1)
    return trained / np.where(trained, np.linalg.norm(vectors, axis=1), 1)


def random_unit(key, counter):
    return (random_bits(key, counter) >> 11) * 2.0**-53


def draw_negatives(tables, user, owned, key, wanted):
    """Spread the draws over the clusters systematically, use each alias table, and reject."""
    sizes, drawn, tried = np.diff(tables.starts), [], 0
    chances = softmax((user @ tables.centres + tables.log_mass)[: len(sizes)].astype(float))
    while len(drawn) < wanted - wanted // 8 and tried < 8 * wanted + 32:
        count = wanted - len(drawn)
        ends = np.floor(chances.cumsum()[:-1] * count + random_unit(key, -2 - tried))
        for cluster in np.searchsorted(ends, np.arange(count), side="right"):
            place, coin = divmod(random_bits(key, tried), 2**32)
            slot = tables.starts[cluster] + (place * int(sizes[cluster]) >> 32)
            threshold, item, alias = tables.slots[slot, :3]
            drawn.append(item if coin < threshold else alias)
            tried += 1
        drawn = [item for item in drawn if not owned[item]]
    return drawn


def shared_weights(owned):
    """The total weight of the users that each two items share."""
    lengths = owned.sum(axis=1)
    weights = np.maximum(lengths, 1) ** -0.4
    return owned.T @ (owned * weights[:, None]) * lengths.sum() / (weights @ lengths)


def link_strengths(owned, pattern, penalty, powers, discount):
    gram, counts = shared_weights(owned), np.maximum(owned.sum(axis=0), 1)
    strengths = pattern * (gram / (np.diag(gram)[:, None] + penalty)) ** 2
    for power in powers:
        strengths *= (gram / np.maximum(gram @ strengths + penalty * strengths, 1e-30)) ** power
    typical = np.exp(np.average(np.log(counts), weights=owned.sum(axis=0)))
    return strengths * (counts / typical) ** -discount


def scores_with_links(users, items, owned, strengths, weight):
    return users.astype(float) @ items.T + weight * owned @ strengths


def successors(baskets_by_user, n_items):
    """Each user's baskets are sets, oldest first."""
    links, counts = np.zeros((n_items, n_items)), np.zeros(n_items)
    for baskets in baskets_by_user:
        rows = [np.isin(range(n_items), list(basket)) / np.sqrt(len(basket)) for basket in baskets]
        for place, row in enumerate(rows):
            counts += row
            for distance, later in enumerate(rows[place + 1 : place + 6], 1):
                links += np.outer(row, later) / distance
    np.fill_diagonal(links, 0)
    return links / np.sqrt(np.outer(counts + 5, counts + 5))


def recency(baskets, n_items):
    weights = np.zeros(n_items)
    for age, basket in enumerate(baskets[::-1][:20]):
        weights[list(basket)] += (1 + age) ** -2 / len(basket)
    return weights / (weights.sum() or 1)


def on_curves(curves, kind, steps, age):
    by_steps = curves.by_steps[kind, np.searchsorted([0, 1, 2, 4, 8, 16, 40], steps)]
    return by_steps, curves.by_age[kind, np.searchsorted(curves.age_edges, age)]


def repeat_row(times, baskets, now, half_life, curves):
    """``times`` are an item's distinct times, and ``baskets`` all those of its user."""
    steps = (baskets > times[:, None]).sum(axis=1)
    lags = np.array([baskets.max() - time if step else 0 for time, step in np.c_[times, steps]])
    marks = [0 in steps, 1 in steps]
    by_latest = on_curves(curves, 0, steps.min(), now - times.max()) if curves else marks
    history = np.log1p(1000 * np.exp2(-lags / half_life).sum())
    return [np.log1p(len(times)), np.log1p((0.85**steps).sum()), *by_latest, history]


def open_strength(times, baskets, liked_at, duration):
    total = sum(1 / ((baskets.max() - time) / duration + 0.001) for time in times[times > liked_at])
    return total > 0, np.log(max(total, 1)) / 3


def look_alikes(rows, counts, n_best):
    """From each item with users, to each item that has it among its nearest."""
    cosines = np.maximum(rows @ rows.T, 0) * ((counts > 0) + 1e-4 * np.log1p(counts))[:, None]
    np.fill_diagonal(cosines, 0)
    powers = (cosines * (np.argsort(np.argsort(-cosines, 0, "stable"), 0) < n_best)) ** 3
    return powers / (powers.sum(axis=0) + 0.03)


def running_means(vectors, baskets, kept, decays):
    """Return a row for each of one history's baskets, which are lists of items, oldest first."""
    inputs = np.array([vectors[basket].sum(axis=0) / np.sqrt(len(basket)) for basket in baskets])
    ages = [np.arange(n, -1, -1) for n in range(len(baskets))]
    return np.array(
        [
            np.concatenate([np.average((inputs * kept)[: len(a)], 0, decay**a) for decay in decays])
            for a in ages
        ]
    )


def gated(both):
    gates, values = np.hsplit(both, 2)
    return gates * expit(gates) * values


def queries(layers, means):
    raw = means @ layers.direct + gated(means @ layers.gates) @ layers.output
    return 8 * raw / np.linalg.norm(raw, axis=1, keepdims=True)


def sampled_softmax(target_logit, negative_logits):
    return np.logaddexp.reduce([target_logit, *negative_logits]) - target_logit


def adam(weights, gradient, moments, rate):
    moments = np.array([[0.9], [0.98]]) * moments + [0.1 * gradient, 0.02 * gradient**2]
    return weights - rate * moments[0] / np.sqrt(moments[1]), moments


def step_on_sphere(vectors, gradients, squares, rate):
    across = gradients - vectors * (gradients * vectors).sum(axis=1, keepdims=True)
    squares = 0.99 * squares + np.c_[(across**2).sum(axis=1), np.ones(len(vectors))]
    moved = vectors - rate * across / np.sqrt(squares[:, :1] / squares[:, 1:])
    return moved / np.linalg.norm(moved, axis=1, keepdims=True), squares


def choices_loss(design, targets, owners, unknowns):
    """Return a softmax regression's loss, its gradient and its Hessian."""
    loss, gradient, hessian = 0, 0, 0
    for user in set(owners):
        rows, wanted = design[owners == user], targets[owners == user]
        chances = softmax(rows @ unknowns)
        centred = rows - chances @ rows
        loss -= wanted @ np.log(chances)
        gradient -= wanted @ centred
        hessian += centred.T * chances @ centred
    return loss, gradient, hessian


def places(scores):
    """Return each score's place in its row, from 0. A tie is lost."""
    return (scores[:, None] >= scores[:, :, None]).sum(axis=2) - 1


def arrange(ranked, pins, groups_of, cap_of, n):
    """Return a list with the pins, a dict by rank, and the first of the others that fit."""
    chosen = list(pins.values())
    for item in ranked:
        counts = {g: sum(g in groups_of(other) for other in chosen) for g in groups_of(item)}
        if item not in chosen and all(count < cap_of(group) for group, count in counts.items()):
            chosen.append(item)
    others = iter(chosen[len(pins) :])
    places = (pins[rank] if rank in pins else next(others, None) for rank in range(1, n + 1))
    return [item for item in places if item is not None]
