"""The loss and gradient of a group, and the two things done with them: training and fold-in.

A batch is planned from frozen factors and then applied, as on the CPU. But a row takes one step
for the whole batch, by sums of integers, so that racing programs give the same bits every time.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from .. import fold_in
from .arithmetic import (
    add_whole,
    cells_of,
    exp,
    find_history,
    load_rows,
    own_slots,
    random_bits,
    random_unit,
)
from .card import Histories
from .draws import Draws

_NOTE_UNIT = tl.constexpr(2.0**24)
_MOST_POSITIVES = tl.constexpr(fold_in.MOST_POSITIVES)


class Objective(NamedTuple):
    """As on the CPU. In training, the rows of the users come after those of the items."""

    vectors: torch.Tensor
    bias: torch.Tensor
    temperature: float
    importance_weighting: float  # 1 or 0
    regularization: float


class Sums(NamedTuple):
    """What a batch's groups ask of each row. Applying it leaves zeros."""

    gradients: torch.Tensor  # (rows, stride) int32
    # (rows, 4) int64: the growth of Adagrad's two sums, the bias's slope, and the penalty
    notes: torch.Tensor
    totals: torch.Tensor  # (groups of a batch, 8) float32: the CPU's five totals, over the epoch
    unit: float  # What a gradient of 1 adds.
    largest: float  # An entry of a user's vector counts as at most this, which bounds the sums.
    kept_negatives: float


@triton.jit
def _side_by_side(values: tl.tuple, SIZE: tl.constexpr) -> tl.tensor:
    """Stack tensors along a new last axis."""
    result = tl.expand_dims(values[0], -1)
    for place in tl.static_range(1, len(values)):
        result = tl.where(tl.arange(0, SIZE) == place, tl.expand_dims(values[place], -1), result)
    return result


@triton.jit
def _add_to_items(
    sums: Sums,
    items: tl.tensor,
    is_on: tl.tensor,
    slopes: tl.tensor,
    penalties: tl.tensor,
    user: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    cells, is_real = cells_of(items, is_on, TILE)
    bounded = tl.minimum(tl.maximum(user, -sums.largest), sums.largest) * sums.unit
    # Told of a wider alignment, each thread takes four neighbours, and a warp's atomics scatter.
    targets = tl.multiple_of(sums.gradients + cells, [4, 4, 4])
    add_whole(targets, slopes[:, :, None] * bounded[:, None, :], is_real)
    squares = slopes * slopes
    notes = _side_by_side(
        (squares * tl.sum(user * user, 1)[:, None], squares, slopes, penalties), 4
    )
    places = items.to(tl.int64)[:, :, None] * 4 + tl.arange(0, 4)
    add_whole(sums.notes + places, notes * _NOTE_UNIT, is_on[:, :, None])


@triton.jit
def _score_negatives(
    objective: Objective,
    draws: Draws,
    firsts: tl.tensor,
    count: tl.tensor,
    user: tl.tensor,
    TILE: tl.constexpr,
) -> tl.tensor:
    """Return the scores of the draws. They pass through memory, since a tensor has no slices."""
    done = 0
    while done < tl.max(count):
        places = done + tl.arange(0, 4 * TILE.rows)[None, :]
        is_on = places < count[:, None]
        items = tl.load(draws.items + firsts + places, is_on, 0)
        products = tl.sum(load_rows(objective.vectors, items, is_on, TILE) * user[:, None, :], 2)
        tl.store(draws.scratch + firsts + places, products + tl.load(objective.bias + items), is_on)
        done += 4 * TILE.rows
    tl.debug_barrier()
    places = tl.arange(0, TILE.draws)[None, :]
    return tl.load(draws.scratch + firsts + places, places < count[:, None], -1e30)


@triton.jit
def _thin_negatives(
    slopes: tl.tensor, count: tl.tensor, kept: float, phase: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Return the new slopes, of which about ``kept`` are not zero, and which those are."""
    quantum = tl.where(count > kept, tl.sum(slopes, 1) / kept, 0.0)[:, None]
    chances = tl.minimum(slopes / (quantum + 1e-30), 1.0)
    reached = tl.cumsum(chances, 1) + phase[:, None]
    return tl.maximum(slopes, quantum), (slopes > 0) & (chances >= reached - tl.floor(reached))


@triton.jit
def _evaluate_group(
    objective: Objective,
    data: Histories,
    draws: Draws,
    slots: tl.tensor,
    is_on: tl.tensor,
    rows: tl.tensor,
    parts: tl.tensor,
    group_size: int,
    user: tl.tensor,
    sums: "Sums | None",
    TILE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Return the gradient by the user, without the penalty, and the positives' total weight.

    With ``sums``, it also thins the negatives, and adds the items' gradients and the totals.
    """
    count = tl.load(draws.counts + slots, is_on, 0)
    start, length = find_history(data, rows, is_on)
    n_parts = tl.maximum(tl.cdiv(length, group_size), 1)
    parts %= n_parts
    n_positives = tl.where(count > 0, tl.cdiv(length - parts, n_parts), 0)
    firsts = slots[:, None] * TILE.draws
    cells = firsts + tl.arange(0, TILE.draws)[None, :]
    is_drawn = tl.arange(0, TILE.draws)[None, :] < count[:, None]

    scores = _score_negatives(objective, draws, firsts, count, user, TILE)
    logits = scores / objective.temperature - tl.load(draws.logs + cells, is_drawn, 0.0)
    logits *= objective.importance_weighting
    shares = tl.where(is_drawn, exp(logits - tl.max(logits, 1)[:, None]), 0.0)
    shares /= tl.sum(shares, 1)[:, None] + 1e-30
    best = tl.max(scores, 1)[:, None]
    masses = exp(scores - best)

    gradient = tl.zeros_like(user)
    pushes = tl.zeros_like(scores)
    losses = tl.zeros_like(scores)
    weight = tl.zeros(slots.shape, tl.float32)
    correct = tl.zeros_like(weight)
    done = 0
    while done < tl.max(n_positives):
        places = done + tl.arange(0, TILE.rows)[None, :]
        is_real = places < n_positives[:, None]
        entries = (start + parts)[:, None] + places * n_parts[:, None]
        items = tl.load(data.indices + entries, is_real, 0)
        own = is_real.to(tl.float32)
        if data.weights is not None:
            own = tl.load(data.weights + entries, is_real, 0.0)
        vectors = load_rows(objective.vectors, items, is_real, TILE)
        highs = tl.sum(vectors * user[:, None, :], 2) + tl.load(objective.bias + items)
        against = exp(best - highs)[:, :, None] * masses[:, None, :]
        pair_weights = own[:, :, None] * shares[:, None, :]
        pairs = pair_weights * against / (against + 1)
        pulls = tl.sum(pairs, 2)
        pushes += tl.sum(pairs, 1)
        gradient -= tl.sum(pulls[:, :, None] * vectors, 1)
        weight += tl.sum(own, 1)
        if sums is not None:
            losses += tl.sum(pair_weights * tl.log(against + 1), 1)
            correct += tl.sum((pulls < 0.5 * own).to(tl.float32), 1)
            _add_to_items(sums, items, is_real, -pulls, objective.regularization * own, user, TILE)
        done += TILE.rows

    tl.debug_barrier()
    if sums is None:
        tl.store(draws.scratch + cells, pushes, is_drawn)
    else:
        size = weight / (tl.sum(shares * shares, 1) + 1e-30)
        totals = weight, tl.sum(losses, 1), size, correct, n_positives.to(tl.float32)
        own_totals = sums.totals + own_slots(0, TILE)[0][:, None] * 8 + tl.arange(0, 8)
        tl.atomic_add(own_totals, _side_by_side(totals, 8), is_on[:, None], sem="relaxed")
        penalty = 0.5 * objective.regularization * weight / (tl.sum(pushes, 1) + 1e-20)
        phase = random_unit(tl.load(draws.keys + slots, is_on, 0), -1).to(tl.float32)
        pushes, is_kept = _thin_negatives(pushes, count, sums.kept_negatives, phase)
        negatives = tl.load(draws.items + cells, is_kept, 0)
        tl.debug_barrier()
        packed = firsts + (tl.cumsum(is_kept.to(tl.int32), 1) - 1)
        tl.store(draws.items + packed, negatives, is_kept)
        tl.store(draws.scratch + packed, pushes, is_kept)
        count = tl.sum(is_kept.to(tl.int32), 1)
    tl.debug_barrier()

    done = 0
    while done < tl.max(count):
        places = done + tl.arange(0, TILE.rows)[None, :]
        is_real = places < count[:, None]
        items = tl.load(draws.items + firsts + places, is_real, 0)
        slopes = tl.load(draws.scratch + firsts + places, is_real, 0.0)
        gradient += tl.sum(
            slopes[:, :, None] * load_rows(objective.vectors, items, is_real, TILE), 1
        )
        if sums is not None:
            _add_to_items(sums, items, is_real, slopes, penalty[:, None] * slopes, user, TILE)
        done += TILE.rows
    return gradient, weight


@triton.jit(do_not_specialize=["n_groups", "first", "group_size", "n_items"])
def plan_batch(
    n_groups: int,
    objective: Objective,
    data: Histories,
    draws: Draws,
    users: tl.tensor,
    parts: tl.tensor,
    sums: Sums,
    first: int,
    group_size: int,
    n_items: int,
    TILE: tl.constexpr,
) -> None:
    """Add to ``sums`` the gradients of the groups from ``first`` on, which have their draws."""
    slots, is_on = own_slots(n_groups, TILE)
    slots += first
    rows = tl.load(users + slots, is_on, 0)
    own_rows = rows.to(tl.int64) + n_items
    user = load_rows(objective.vectors, own_rows, is_on, TILE)
    part = tl.load(parts + slots, is_on, 0)
    gradient, weight = _evaluate_group(
        objective, data, draws, slots, is_on, rows, part, group_size, user, sums, TILE
    )
    gradient += objective.regularization * weight[:, None] * user
    largest = sums.largest * weight[:, None]
    cells, is_real = cells_of(own_rows, is_on, TILE)
    bounded = tl.minimum(tl.maximum(gradient, -largest), largest)
    add_whole(tl.multiple_of(sums.gradients + cells, [4, 4]), bounded * sums.unit, is_real)
    # One more unit marks the row as changed, however small its gradient.
    add_whole(sums.notes + own_rows * 4, tl.sum(gradient * gradient, 1) * _NOTE_UNIT + 1, is_on)


@triton.jit(do_not_specialize=["n_rows"])
def apply_batch(
    n_rows: int,
    objective: Objective,
    squares: tl.tensor,
    sums: Sums,
    rate: float,
    factors: float,
    TILE: tl.constexpr,
) -> None:
    """Take an Adagrad step for each row that has sums. The penalty divides, as on the CPU."""
    rows, is_on = own_slots(n_rows, TILE)
    notes = sums.notes + rows * 4
    growth = tl.load(notes, is_on, 0).to(tl.float32) / _NOTE_UNIT
    bias_growth = tl.load(notes + 1, is_on, 0).to(tl.float32) / _NOTE_UNIT
    slope = tl.load(notes + 2, is_on, 0).to(tl.float32) / _NOTE_UNIT
    penalty = tl.load(notes + 3, is_on, 0).to(tl.float32) * (rate / _NOTE_UNIT)
    is_on = (growth != 0) | (slope != 0) | (penalty != 0)
    square = tl.load(squares + 2 * rows, is_on, 1.0) + growth / factors
    bias_square = tl.load(squares + 2 * rows + 1, is_on, 1.0) + bias_growth
    bias = tl.load(objective.bias + rows, is_on, 0.0)
    cells, is_real = cells_of(rows, is_on, TILE)
    vectors = tl.load(objective.vectors + cells, is_real, 0.0)
    steps = tl.load(sums.gradients + cells, is_real, 0).to(tl.float32) * (rate / sums.unit)
    vectors -= (steps + penalty[:, None] * vectors) / (tl.sqrt(square) + penalty)[:, None]
    bias -= (rate * slope + penalty * bias) / (tl.sqrt(bias_square) + penalty)
    tl.debug_barrier()  # Several warps read a row's numbers, so none may write before all have.
    tl.store(objective.vectors + cells, vectors, is_real)
    tl.store(objective.bias + rows, bias, is_on)
    tl.store(squares + 2 * rows, square, is_on)
    tl.store(squares + 2 * rows + 1, bias_square, is_on)
    tl.store(sums.gradients + cells, 0, is_real)
    tl.store(notes[:, None] + tl.arange(0, 4), 0, is_on[:, None])


@triton.jit(do_not_specialize=["n_users", "step"])
def step_users(
    n_users: int,
    objective: Objective,
    data: Histories,
    draws: Draws,
    users: tl.tensor,
    squares: tl.tensor,
    step: int,
    rate: float,
    TILE: tl.constexpr,
) -> None:
    """Take one step of a fold-in for each row, which has its draws."""
    rows, is_on = own_slots(n_users, TILE)
    user = load_rows(users, rows, is_on, TILE)
    parts = tl.zeros(rows.shape, tl.int32) + step
    gradient, weight = _evaluate_group(
        objective, data, draws, rows, is_on, rows, parts, _MOST_POSITIVES, user, None, TILE
    )
    is_on = weight > 0
    gradient = gradient / tl.where(is_on, weight, 1.0)[:, None] + objective.regularization * user
    square = tl.load(squares + rows, is_on, 1.0) + tl.sum(gradient * gradient, 1)
    cells, is_real = cells_of(rows, is_on, TILE)
    tl.debug_barrier()
    tl.store(users + cells, user - (rate / tl.sqrt(square))[:, None] * gradient, is_real)
    tl.store(squares + rows, square, is_on)


@triton.jit(do_not_specialize=["n_users"])
def fill_keys(n_users: int, data: Histories, keys: tl.tensor, TILE: tl.constexpr) -> None:
    """Give each row the key of its fold-in, which depends only on its items."""
    rows, is_on = own_slots(n_users, TILE)
    start, length = find_history(data, rows, is_on)
    key = length.to(tl.uint64)
    place, longest = 0, tl.max(length)
    while place < longest:
        item = tl.load(data.indices + start + place, place < length, 0)
        key = tl.where(place < length, random_bits(key, item), key)
        place += 1
    tl.store(keys + rows, key.to(tl.int64), is_on)


@triton.jit(do_not_specialize=["n_users"])
def walk_step(
    n_users: int,
    data: Histories,
    items: tl.tensor,
    users: tl.tensor,
    sums: "tl.tensor | None",
    unit: float,
    TILE: tl.constexpr,
) -> None:
    """Set each user to the mean of their items, and add it to those items' ``sums``, if given."""
    rows, is_on = own_slots(n_users, TILE)
    start, length = find_history(data, rows, is_on)
    own_cells, is_own = cells_of(rows, is_on, TILE)
    mean = tl.zeros(own_cells.shape, tl.float32)
    for is_adding in tl.static_range(1 if sums is None else 2):
        done = 0
        while done < tl.max(length):
            places = done + tl.arange(0, TILE.rows)[None, :]
            is_real = places < length[:, None]
            history = tl.load(data.indices + start[:, None] + places, is_real, 0)
            cells, is_cell = cells_of(history, is_real, TILE)
            if is_adding:
                add_whole(
                    sums + cells, tl.broadcast_to(unit * mean[:, None, :], cells.shape), is_cell
                )
            else:
                mean += tl.sum(tl.load(items + cells, is_cell, 0.0), 1)
            done += TILE.rows
        if not is_adding:
            mean /= tl.maximum(length, 1)[:, None]
    tl.store(users + own_cells, mean, is_own)
